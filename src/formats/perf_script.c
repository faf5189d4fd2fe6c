/* The text that `perf script` prints. A sample is a heading, and its frames, leaf first:
 *
 *     cc1 4711/4712 [003] 1234.567890:    1001001 cpu-clock:u:
 *             7f3a1c2b4d10 malloc+0x20 (/usr/lib/libc.so.6)
 *
 * Any field of the heading may be left out. With no call graph, the one frame ends the heading. */
#include "formats/readers.h"
#include "profile/time_log.h"

enum { MAX_WORDS = 24, MAX_EVENT_BYTES = 256, MAX_COMMAND_BYTES = 256, ADDRESS_DIGITS = 16 };

struct heading_word {
    const char *text;
    size_t length;
};

struct heading {
    struct heading_word name, event;
    uint32_t pid, tid;
    uint64_t time_ns, period; /* TS_NO_TIME and 0 if they are left out. */
    const char *rest;
};

static const struct heading no_heading = {{"", 0}, {"", 0}, .time_ns = TS_NO_TIME, .rest = ""};

struct script_reader {
    struct ts_input *input;
    struct ts_profile *profile;
    struct ts_stack_adder adder;
    struct ts_frame_texts frames;
    struct ts_thread_table threads;
    uint64_t first_ns, last_ns;
    bool has_heading; /* With none, blank lines part the samples. */

    /* The sample in hand. Its metric is TS_NONE if there is none. */
    uint32_t thread, metric;
    uint64_t time_ns, amount;
    ts_read_stack stack;
    uint64_t address;   /* Of its latest frame. */
    unsigned inlined;   /* How many of its latest frames wait for the one that holds them. */
    uint32_t own_frame; /* The one in its heading, or TS_NONE. */
};

static bool consists_of(struct heading_word word, const char *characters)
{
    return word.length && strspn(word.text, characters) >= word.length;
}

static bool is_ids(struct heading_word word)
{
    return consists_of(word, G_CSET_DIGITS "/-") && g_ascii_isdigit(word.text[word.length - 1]);
}

static bool is_cpu(struct heading_word word)
{
    return word.text[0] == '[' && consists_of(word, G_CSET_DIGITS "[]-");
}

static bool is_time(struct heading_word word)
{
    return g_ascii_isdigit(word.text[0]) && word.text[word.length - 1] == ':' &&
           memchr(word.text, '.', word.length) && consists_of(word, G_CSET_DIGITS ".:");
}

static uint64_t parse_time(const char *text)
{
    uint64_t seconds, time_ns = 0;
    if (!ts_parse_count(&text, &seconds) || seconds > UINT32_MAX)
        return TS_NO_TIME;
    for (uint64_t unit = 100 * 1000 * 1000; g_ascii_isdigit(*++text); unit /= 10)
        time_ns += unit * (unsigned)(*text - '0');
    return seconds * 1000 * 1000 * 1000 + time_ns;
}

static size_t split_heading(const char *line, struct heading_word *words)
{
    size_t count = 0;
    for (; *line && count < MAX_WORDS; count++) {
        words[count] = (struct heading_word){line, strcspn(line, " \t")};
        line = ts_skip_spaces(line + words[count].length);
    }
    return count;
}

/* perf prints -1 for one that it does not know. */
static uint32_t parse_id(const char *text, char **end)
{
    long id = strtol(text, end, 10);
    return id < 0 ? 0 : (uint32_t)id;
}

/* The words before the time, or before the period. One id alone is the thread's. */
static void parse_task(const struct heading_word *words, size_t count, struct heading *heading)
{
    if (count > 2 && consists_of(words[count - 1], "KUHGgDMES") &&
        (is_cpu(words[count - 2]) || is_ids(words[count - 2])))
        count--;
    if (count && is_cpu(words[count - 1]))
        count--;
    if (count && is_ids(words[count - 1])) {
        char *end;
        heading->tid = parse_id(words[--count].text, &end);
        if (*end == '/') {
            heading->pid = heading->tid;
            heading->tid = parse_id(end + 1, NULL);
        }
    }
    if (count)
        heading->name.length =
            (size_t)(words[count - 1].text - words->text) + words[count - 1].length;
}

static bool is_event(struct heading_word word)
{
    return word.length > 1 && word.text[word.length - 1] == ':';
}

static bool parse_heading(const char *line, struct heading *heading)
{
    struct heading_word words[MAX_WORDS];
    size_t count = split_heading(line, words), at = 0;
    *heading = no_heading;
    heading->name.text = line;
    while (at < count && !is_time(words[at]))
        at++;
    if (at < count) {
        parse_task(words, at, heading);
        heading->time_ns = parse_time(words[at++].text);
    } else {
        for (at = 1; at < count && !is_event(words[at]);)
            at++;
        if (count < 2 || !(is_ids(words[at - 1]) || is_cpu(words[at - 1])))
            return false;
        if (at > 2 && is_ids(words[at - 1]) && (is_ids(words[at - 2]) || is_cpu(words[at - 2])))
            at--;
        parse_task(words, at, heading);
    }
    if (at < count && consists_of(words[at], G_CSET_DIGITS) &&
        (at + 1 == count || is_event(words[at + 1]))) {
        const char *text = words[at++].text;
        ts_parse_count(&text, &heading->period);
    }
    if (at < count && is_event(words[at])) {
        heading->event = (struct heading_word){words[at].text, words[at].length - 1};
        at++;
    }
    if (at < count)
        heading->rest = words[at].text;
    return true;
}

/* Cuts " (MODULE)" from the end of `text`, which may also end in a function's parameters. */
static const char *cut_module(char *text)
{
    size_t length = strlen(text);
    if (!length || text[length - 1] != ')')
        return "";
    for (size_t at = length, depth = 0; at--;) {
        depth += (text[at] == ')') - (text[at] == '(');
        if (depth)
            continue;
        if (at && text[at - 1] != ' ')
            return "";
        text[at] = text[length - 1] = '\0';
        return text + at + 1;
    }
    return "";
}

static void cut_offset_and_version(char *name)
{
    char *offset = g_strrstr(g_strchomp(name), "+0x");
    if (offset && !offset[3 + strspn(offset + 3, G_CSET_DIGITS "abcdef")])
        *offset = '\0';
    char *version = strchr(name, '@');
    if (version && version > name && (version[1] == '@' || g_str_has_prefix(version, "@GLIBC")))
        *version = '\0';
}

static enum ts_location_kind kind_in(const char *module, bool is_high)
{
    if (is_high || g_str_has_prefix(module, "[kernel"))
        return TS_LOCATION_KERNEL;
    if (g_str_equal(module, "inlined"))
        return TS_LOCATION_INLINED;
    bool is_jit = strstr(module, "/jitted-") ||
                  (strstr(module, "/perf-") && g_str_has_suffix(module, ".map"));
    return is_jit ? TS_LOCATION_JIT : TS_LOCATION_NATIVE;
}

/* The addresses are left out: they are running ones or offsets, and the text does not say which. */
static uint32_t new_location(struct ts_profile *profile, const char *text, bool is_high)
{
    g_autofree char *name = g_strdup(text);
    const char *path = cut_module(name);
    cut_offset_and_version(name);
    enum ts_location_kind kind = kind_in(path, is_high);
    bool has_module = *path && !g_str_equal(path, "inlined") && !g_str_equal(path, "[unknown]");
    uint32_t module = has_module ? ts_profile_module(profile, path, NULL) : TS_NONE;
    if (*name && !g_str_equal(name, "[unknown]"))
        return ts_profile_named_location(profile, module, 0, kind, name);
    const char *file = has_module ? profile->modules.items[module].name : "unknown";
    g_autofree char *unknown = *file == '[' ? g_strdup(file) : g_strconcat("[", file, "]", NULL);
    return ts_profile_named_location(profile, module, 0, kind, unknown);
}

/* TS_NONE unless it starts with an address. */
static uint32_t parse_frame(struct script_reader *reader, const char *line)
{
    size_t digits = strspn(line, G_CSET_DIGITS "abcdef");
    if (!digits || (line[digits] && !g_ascii_isspace(line[digits])))
        return TS_NONE;
    const char *text = ts_skip_spaces(line + digits);
    uint32_t *location = ts_frame_of_text(&reader->frames, reader->input, text, strlen(text));
    if (*location == TS_NONE)
        *location = new_location(reader->profile, text,
                                 digits == ADDRESS_DIGITS && g_str_has_prefix(line, "ffff") &&
                                     !g_str_has_prefix(text, "[unknown] ([unknown])"));
    return *location;
}

/* Gives the latest inlined frames the module of `holder`. perf also calls a function inlined if its
 * debug name is not its symbol's, and then prints no holder: `holder` is TS_NONE. */
static void place_inlined(struct script_reader *reader, uint32_t holder)
{
    struct ts_profile *profile = reader->profile;
    uint32_t module = holder == TS_NONE ? TS_NONE : profile->locations.items[holder].module;
    for (; reader->inlined; reader->inlined--) {
        uint32_t *location = &reader->stack.items[reader->stack.count - reader->inlined];
        *location = ts_profile_named_location(
            profile, module, 0,
            holder == TS_NONE && reader->inlined == 1 ? TS_LOCATION_NATIVE : TS_LOCATION_INLINED,
            profile->functions.items[ts_location_function(profile, *location)].name);
    }
}

/* Inlined frames have the address of the frame that holds them. */
static void add_frame(struct script_reader *reader, const char *line, uint32_t location)
{
    bool is_inlined = reader->profile->locations.items[location].kind == TS_LOCATION_INLINED;
    uint64_t address = is_inlined || reader->inlined ? g_ascii_strtoull(line, NULL, 16) : 0;
    if (address != reader->address)
        place_inlined(reader, TS_NONE);
    else if (!is_inlined)
        place_inlined(reader, location);
    ts_input_push_frame(reader->input, &reader->stack, location);
    reader->address = address;
    reader->inlined += is_inlined;
}

/* Tracepoints are printed with no period, since each counts 1. */
static uint32_t metric_of(struct script_reader *reader, const struct heading *heading)
{
    struct ts_profile *profile = reader->profile;
    g_autofree char *name =
        heading->event.length
            ? g_strndup(heading->event.text, MIN(heading->event.length, MAX_EVENT_BYTES))
            : g_strdup(heading->period ? "events" : TS_SAMPLES);
    for (uint32_t i = 0; i < profile->metrics.count; i++)
        if (g_str_equal(profile->metrics.items[i].name, name))
            return i;
    g_autofree char *event = g_strndup(name, ts_event_length(name));
    bool is_clock = g_str_equal(event, "cpu-clock") || g_str_equal(event, "task-clock");
    if (!heading->period)
        return ts_input_add_metric(reader->input, profile, name,
                                   strchr(event, ':') ? NULL : TS_SAMPLES, 0);
    return ts_input_add_metric(reader->input, profile, name, is_clock ? TS_NANOSECONDS : NULL,
                               is_clock ? heading->period : 0);
}

static void begin_sample(struct script_reader *reader, const struct heading *heading)
{
    if (g_str_has_prefix(heading->event.length ? heading->event.text : heading->rest,
                         "PERF_RECORD_"))
        return;
    g_autofree char *given =
        g_strndup(heading->name.text, MIN(heading->name.length, MAX_COMMAND_BYTES));
    const char *name = ts_profile_string(reader->profile, given);
    reader->thread =
        ts_input_thread(reader->input, &reader->threads, reader->profile,
                        (struct ts_thread_key){name, name, NULL, heading->pid, heading->tid});
    reader->metric = metric_of(reader, heading);
    reader->amount = MAX(heading->period, 1);
    reader->time_ns = heading->time_ns;
    if (heading->time_ns != TS_NO_TIME) {
        reader->first_ns = MIN(reader->first_ns, heading->time_ns);
        reader->last_ns = MAX(reader->last_ns, heading->time_ns);
        reader->time_ns -= reader->first_ns;
    }
    reader->own_frame = parse_frame(reader, heading->rest);
}

static void end_sample(struct script_reader *reader)
{
    ts_read_stack *stack = &reader->stack;
    place_inlined(reader, TS_NONE);
    if (!stack->count && reader->own_frame != TS_NONE)
        ts_input_push_frame(reader->input, stack, reader->own_frame);
    uint32_t *locations = stack->items;
    for (unsigned i = 0; i < stack->count / 2; i++) {
        uint32_t leaf = locations[i];
        locations[i] = locations[stack->count - 1 - i];
        locations[stack->count - 1 - i] = leaf;
    }
    if (reader->metric != TS_NONE) {
        uint32_t node = ts_add_stack(&reader->adder, reader->thread, locations, stack->count);
        if (node != TS_NONE && ts_count_amount(&reader->adder, reader->metric, reader->amount))
            ts_profile_add_sample(reader->profile, node, reader->metric, reader->time_ns,
                                  reader->amount);
    }
    stack->count = 0;
    reader->metric = reader->own_frame = TS_NONE;
}

/* A heading has only the thread's name. A process goes by that of its first thread. */
static void name_processes(struct ts_profile *profile)
{
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        if (thread->pid && thread->pid == thread->tid)
            g_hash_table_insert(names, GUINT_TO_POINTER(thread->pid), (void *)thread->name);
    }
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        if (thread->pid != thread->tid)
            ts_profile_rename_thread(profile, i, NULL,
                                     g_hash_table_lookup(names, GUINT_TO_POINTER(thread->pid)));
    }
}

static void read_script(struct ts_input *input, struct ts_profile *profile)
{
    struct script_reader reader = {input, profile, .first_ns = TS_NO_TIME, .metric = TS_NONE,

                                   .own_frame = TS_NONE};
    ts_stack_adder_init(&reader.adder, profile, input);
    reader.adder.expects_repeats = true;
    profile->run.foreign = true;
    for (const char *line; (line = ts_input_line(input));) {
        struct heading heading;
        uint32_t location;
        if (*line == '#')
            continue;
        if (!input->starts_with_tab && parse_heading(line, &heading)) {
            end_sample(&reader);
            begin_sample(&reader, &heading);
            reader.has_heading = true;
        } else if ((location = parse_frame(&reader, line)) != TS_NONE) {
            if ((input->follows_blank && reader.stack.count && !reader.has_heading) ||
                !profile->metrics.count) {
                end_sample(&reader);
                begin_sample(&reader, &no_heading);
            }
            add_frame(&reader, line, location);
        }
    }
    end_sample(&reader);
    name_processes(profile);
    if (reader.first_ns <= reader.last_ns)
        profile->run.duration_ns = reader.last_ns - reader.first_ns;
    if (!profile->metrics.count)
        ts_input_fail(input, "it is the text of perf script, but has no samples");
    ts_stack_adder_deinit(&reader.adder);
    ts_frame_texts_deinit(&reader.frames);
    g_free(reader.stack.items);
    ts_intern_deinit(&reader.threads.known.table);
}

/* A heading with a time, an indented frame, or the start of --header. */
static bool recognize(const char *head, size_t size)
{
    g_autofree char *text = g_strndup(head, size);
    return g_regex_match_simple(
        "^[^;\\r\\n]{0,80}[0-9\\]] +[0-9]+\\.[0-9]{6,9}:\\s|"
        "^[ \\t]++[0-9a-f]++ [^\\r\\n]{1,2000} \\([^\\r\\n]{1,500}\\)[ \\t]*$|"
        "^\\t[ 0-9a-f]{15}[0-9a-f]\\s|^# captured on *: ",
        text, G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF, 0);
}

const struct ts_reader_format ts_perf_script_reader = {recognize, read_script};
