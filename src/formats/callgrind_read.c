/* Callgrind files: ours, Valgrind's, Cachegrind's, and those of the tools that copy the format. */
#include "formats/callgrind_names.h"
#include "formats/metadata.h"
#include "formats/readers.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_POSITIONS = 3, MAX_ARCS = 1 << 23, MAX_DESCRIPTION_BYTES = 4096 };

struct callgrind_reader {
    struct ts_input *input;
    struct ts_profile *profile;
    struct ts_callgrind_names names;

    bool ends_with_totals, has_totals;
    struct ts_metadata metadata;
    unsigned skipped_lines, first_skipped;

    uint32_t column_count, metrics[TS_MAX_METRICS]; /* Of the latest events line. */
    uint64_t costs[TS_MAX_METRICS];                 /* Of the line in hand, by column. */
    uint64_t totals[TS_MAX_METRICS];                /* By metric, as is the next. */
    bool is_bad[TS_MAX_METRICS];
    uint64_t stated_total, summary; /* Of the first event. */

    struct ts_thread_table threads;
    struct ts_thread_key task;
    uint32_t thread; /* That of `task`, or TS_NONE until it is needed. */
    unsigned position_count;
    int address_column, line_column; /* Or -1. */
    uint64_t positions[MAX_POSITIONS];

    uint32_t module, callee_module;
    bool has_callee_module;
    const char *function_file, *file, *callee_file; /* The last is NULL unless it was given. */
    struct ts_callgrind_function caller, callee;

    /* Between a calls line and the cost line that it is about. */
    struct ts_arc arc;
    bool in_arc, uncounted, is_recursive;

    /* Likewise for a jump. */
    struct ts_jump jump;
    bool in_jump;
    const char *jump_file;
    struct ts_callgrind_function jump_function;
};

static bool parse_number(const char **text, uint64_t *out)
{
    if ((*text)[0] != '0' || (*text)[1] != 'x')
        return ts_parse_count(text, out);
    const char *digits = *text += 2;
    for (*out = 0; g_ascii_isxdigit(**text); ++*text)
        *out = *out << 4 | (unsigned)g_ascii_xdigit_value(**text);
    return *text > digits && *text - digits <= 16;
}

/* Each is a number, or "+N", "-N" or "*" from the one before. */
static bool parse_positions(const struct callgrind_reader *reader, const char **text, uint64_t *out)
{
    for (unsigned i = 0; i < reader->position_count; i++) {
        char sign = *(*text = ts_skip_spaces(*text));
        bool relative = sign == '+' || sign == '-' || sign == '*';
        uint64_t number = 0;
        *text += relative;
        if (!sign && i)
            relative = true;
        else if (sign != '*' && !parse_number(text, &number))
            return false;
        out[i] = !relative     ? number
                 : sign == '-' ? reader->positions[i] - number
                               : reader->positions[i] + number;
    }
    return true;
}

/* "." is 0, and a fraction is rounded. One that is negative or too large becomes UINT64_MAX. */
static bool parse_cost(const char **text, uint64_t *out)
{
    const char *start = *text;
    if (parse_number(text, out) && (!**text || g_ascii_isspace(**text)))
        return true;
    char *end;
    double value = g_ascii_strtod(start, &end);
    *text = end + (end == start && *start == '.');
    *out = value >= 0 && value < (double)TS_MAX_TOTAL ? (uint64_t)round(value) : UINT64_MAX;
    return *text != start && (!**text || g_ascii_isspace(**text));
}

/* Fills `costs`, and gives how many there are. Those that are left out are 0. */
static bool parse_costs(struct callgrind_reader *reader, const char *text, uint32_t *count)
{
    reader->costs[0] = 0;
    for (*count = 0; *(text = ts_skip_spaces(text)) && *count < reader->column_count; ++*count)
        if (!parse_cost(&text, &reader->costs[*count]))
            return false;
    while (*count && !reader->costs[*count - 1])
        --*count;
    return true;
}

static uint32_t location_at(struct callgrind_reader *reader, struct ts_callgrind_function owner,
                            const char *file, const uint64_t *positions)
{
    struct ts_profile *profile = reader->profile;
    uint32_t line = reader->line_column < 0 ? 0 : (uint32_t)positions[reader->line_column];
    struct ts_location location = {reader->address_column < 0 ? 0
                                                              : positions[reader->address_column],
                                   profile->functions.items[owner.function].module, owner.kind,
                                   ts_profile_frame(profile, TS_NONE, owner.function, file, line)};
    if (profile->locations.count >= TS_MAX_LOCATIONS ||
        profile->arcs.count + profile->jumps.count >= MAX_ARCS)
        ts_input_fail(reader->input,
                      "there are more instructions or arcs than the limit of 8 million");
    return ts_intern(&profile->locations, &location, frame);
}

static uint32_t current_thread(struct callgrind_reader *reader)
{
    if (reader->thread == TS_NONE && (reader->task.pid || reader->task.tid))
        reader->thread =
            ts_input_thread(reader->input, &reader->threads, reader->profile, reader->task);
    return reader->thread;
}

static void add_self_costs(struct callgrind_reader *reader, uint32_t location, uint32_t count)
{
    uint32_t row = ts_profile_cost(reader->profile, current_thread(reader), location);
    for (uint32_t column = 0; column < count; column++) {
        uint32_t metric = reader->metrics[column];
        uint64_t cost = reader->costs[column];
        reader->is_bad[metric] |= cost > TS_MAX_TOTAL - reader->totals[metric];
        if (reader->is_bad[metric])
            continue;
        reader->totals[metric] += cost;
        ts_column_add(&reader->profile->metrics.items[metric].costs, row, cost);
    }
}

static void add_arc(struct callgrind_reader *reader, uint32_t site, uint32_t count)
{
    struct ts_arc arc = reader->arc;
    arc.thread = current_thread(reader);
    arc.site = site;
    arc.calls = reader->uncounted ? 0 : MIN(arc.calls, TS_MAX_TOTAL);
    uint32_t row = ts_profile_arc(reader->profile, arc);
    bool is_inner = reader->callee.is_inner || reader->is_recursive;
    for (uint32_t column = 0; column < count && !is_inner; column++) {
        struct ts_column *arcs = &reader->profile->metrics.items[reader->metrics[column]].arcs;
        reader->is_bad[reader->metrics[column]] |= reader->costs[column] == UINT64_MAX;
        ts_column_add(arcs, row,
                      MIN(reader->costs[column], TS_MAX_TOTAL - ts_column_at(arcs, row)));
    }
    reader->in_arc = reader->uncounted = reader->is_recursive = false;
    reader->arc.is_tail = false;
}

static void skip_line(struct callgrind_reader *reader)
{
    if (!reader->skipped_lines++)
        reader->first_skipped = reader->input->line;
}

static void read_cost(struct callgrind_reader *reader, const char *line)
{
    uint64_t positions[MAX_POSITIONS] = {0};
    uint32_t count;
    if (!reader->column_count || !parse_positions(reader, &line, positions) ||
        !parse_costs(reader, line, &count)) {
        skip_line(reader);
        return;
    }
    memcpy(reader->positions, positions, sizeof positions);
    if (!count && !reader->in_arc && !reader->in_jump)
        return;
    uint32_t location = location_at(reader, reader->caller, reader->file, positions);
    if (reader->in_jump) {
        reader->jump.thread = current_thread(reader);
        reader->jump.site = location;
        ts_profile_add_jump(reader->profile, reader->jump);
        reader->in_jump = false;
    }
    if (!ts_input_check_amounts(reader->input, reader->profile))
        return;
    if (reader->in_arc)
        add_arc(reader, location, count);
    else if (count)
        add_self_costs(reader, location, count);
}

static void on_calls(struct callgrind_reader *reader, const char *text)
{
    uint64_t target[MAX_POSITIONS] = {0};
    if (!parse_number(&text, &reader->arc.calls)) {
        skip_line(reader);
        return;
    }
    parse_positions(reader, &text, target); /* Some tools leave the target out. */
    struct ts_profile_function *callee = &reader->profile->functions.items[reader->callee.function];
    if (!callee->line && reader->line_column >= 0)
        callee->line = (uint32_t)target[reader->line_column];
    reader->arc.target = location_at(reader, reader->callee, callee->file, target);
    reader->in_arc = true;
}

/* Callgrind's forerunner, Calltree, wrote these for the inner calls of a recursion. */
static void on_recursive_calls(struct callgrind_reader *reader, const char *text)
{
    on_calls(reader, text);
    reader->is_recursive = reader->in_arc;
}

static void begin_jump(struct callgrind_reader *reader, struct ts_jump jump, const char *text)
{
    uint64_t target[MAX_POSITIONS] = {0};
    reader->in_jump = parse_positions(reader, &text, target) && jump.executed <= TS_MAX_TOTAL &&
                      jump.taken <= TS_MAX_TOTAL;
    jump.target = location_at(
        reader, reader->jump_function.function == TS_NONE ? reader->caller : reader->jump_function,
        reader->jump_file ? reader->jump_file : reader->file, target);
    reader->jump = jump;
    reader->jump_file = NULL;
    reader->jump_function.function = TS_NONE;
}

static void on_jump(struct callgrind_reader *reader, const char *text)
{
    uint64_t count;
    if (parse_number(&text, &count))
        begin_jump(reader, (struct ts_jump){.executed = count, .taken = count}, text);
}

/* Valgrind writes TAKEN/EXECUTED, though its manual has EXECUTED TAKEN. */
static void on_conditional_jump(struct callgrind_reader *reader, const char *text)
{
    uint64_t first, second;
    if (!parse_number(&text, &first) || !*text)
        return;
    text = ts_skip_spaces(text + 1);
    if (parse_number(&text, &second))
        begin_jump(reader,
                   (struct ts_jump){.is_conditional = true,
                                    .executed = MAX(first, second),
                                    .taken = MIN(first, second)},
                   text);
}

static void on_module(struct callgrind_reader *reader, const char *text)
{
    reader->module = ts_callgrind_module(&reader->names, text);
}

static void on_callee_module(struct callgrind_reader *reader, const char *text)
{
    reader->callee_module = ts_callgrind_module(&reader->names, text);
    reader->has_callee_module = true;
}

static void on_inner_file(struct callgrind_reader *reader, const char *text)
{
    reader->file = ts_callgrind_file(&reader->names, text);
}

static void on_function_file(struct callgrind_reader *reader, const char *text)
{
    on_inner_file(reader, text);
    reader->function_file = reader->file;
}

static void on_callee_file(struct callgrind_reader *reader, const char *text)
{
    reader->callee_file = ts_callgrind_file(&reader->names, text);
}

static void on_function(struct callgrind_reader *reader, const char *text)
{
    reader->file = reader->function_file;
    reader->caller = ts_callgrind_function(&reader->names, text, reader->module, reader->file);
}

static void on_callee(struct callgrind_reader *reader, const char *text)
{
    reader->callee = ts_callgrind_function(
        &reader->names, text, reader->has_callee_module ? reader->callee_module : reader->module,
        reader->callee_file ? reader->callee_file : reader->file);
    reader->has_callee_module = false;
    reader->callee_file = NULL;
}

static void on_jump_file(struct callgrind_reader *reader, const char *text)
{
    reader->jump_file = ts_callgrind_file(&reader->names, text);
}

static void on_jump_function(struct callgrind_reader *reader, const char *text)
{
    reader->jump_function =
        ts_callgrind_function(&reader->names, text, reader->module,
                              reader->jump_file ? reader->jump_file : reader->function_file);
}

static char **split_words(const char *text)
{
    enum { MAX_LENGTH = 1 << 16 };
    g_autofree char *head = g_strndup(text, MAX_LENGTH);
    return g_regex_split_simple("\\s+", head, G_REGEX_RAW, 0);
}

/* Each part of a file has an events line, and they need not be the same. */
static void on_events(struct callgrind_reader *reader, const char *text)
{
    struct ts_profile *profile = reader->profile;
    g_auto(GStrv) events = split_words(text);
    uint32_t known = profile->metrics.count, count = 0;
    for (; events[count] && *events[count] && count < TS_MAX_METRICS; count++) {
        struct ts_described_column column = reader->metadata.columns[count];
        const char *name = column.name ? column.name : events[count];
        uint32_t metric = 0;
        while (metric < known && !g_str_equal(profile->metrics.items[metric].name, name))
            metric++;
        if (metric == known)
            metric = ts_input_add_metric(reader->input, profile, name, column.unit, column.period);
        if (metric == TS_NONE)
            break;
        reader->metrics[count] = metric;
    }
    reader->column_count = count;
}

static void on_positions(struct callgrind_reader *reader, const char *text)
{
    g_auto(GStrv) words = split_words(text);
    reader->position_count = MIN(g_strv_length(words), MAX_POSITIONS);
    reader->address_column = reader->line_column = -1;
    for (int i = 0; i < (int)reader->position_count; i++) {
        if (g_str_equal(words[i], "instr") || g_str_equal(words[i], "addr"))
            reader->address_column = i;
        else if (g_str_equal(words[i], "line"))
            reader->line_column = i;
    }
}

static void on_command(struct callgrind_reader *reader, const char *text)
{
    g_autofree char *program = g_strndup(text, strcspn(text, " "));
    const char *slash = strrchr(program, '/');
    reader->profile->run.command = reader->task.command = ts_callgrind_text(&reader->names, text);
    reader->task.name = reader->task.process_name =
        ts_callgrind_text(&reader->names, slash ? slash + 1 : program);
    reader->thread = TS_NONE;
}

/* A file of several parts has no one number. */
static uint32_t read_number(const struct callgrind_reader *reader, const char *text,
                            uint64_t *of_run)
{
    uint64_t number;
    ts_parse_count(&text, &number);
    *of_run = reader->column_count && *of_run != number ? 0 : number;
    return (uint32_t)number;
}

static void on_pid(struct callgrind_reader *reader, const char *text)
{
    reader->task.pid = read_number(reader, text, &reader->profile->run.pid);
    reader->thread = TS_NONE;
}

static void on_thread(struct callgrind_reader *reader, const char *text)
{
    reader->task.tid = read_number(reader, text, &reader->profile->run.thread);
    reader->thread = TS_NONE;
}

static void on_part(struct callgrind_reader *reader, const char *text)
{
    read_number(reader, text, &reader->profile->run.part);
}

/* PID, TID, the thread's name, the process's and its command line, with tabs between. */
static void on_task(struct callgrind_reader *reader, const char *text)
{
    enum { FIELDS = 5 };
    g_auto(GStrv) given = g_strsplit(text, "\t", FIELDS);
    const char *fields[FIELDS];
    for (unsigned i = 0; i < FIELDS; i++)
        fields[i] = ts_callgrind_text(&reader->names, i < g_strv_length(given) ? given[i] : "");
    reader->task = (struct ts_thread_key){fields[2], fields[3], fields[4],
                                          (uint32_t)strtoul(fields[0], NULL, 10),
                                          (uint32_t)strtoul(fields[1], NULL, 10)};
    reader->thread =
        ts_input_thread(reader->input, &reader->threads, reader->profile, reader->task);
}

static void on_trigger(struct callgrind_reader *reader, const char *text)
{
    reader->profile->run.trigger = ts_callgrind_text(&reader->names, text);
}

/* Those of the first part, but for its range of time. */
static void on_description(struct callgrind_reader *reader, const char *text)
{
    struct ts_run *run = &reader->profile->run;
    if (reader->column_count || g_str_has_prefix(text, "Timerange:") ||
        strlen(run->descriptions) + strlen(text) > MAX_DESCRIPTION_BYTES)
        return;
    g_autofree char *longer = g_strconcat(run->descriptions, text, "\n", NULL);
    run->descriptions = ts_callgrind_text(&reader->names, longer);
}

static void on_creator(struct callgrind_reader *reader, const char *text)
{
    reader->names.is_ours = g_str_has_prefix(text, "truestack");
    bool is_valgrinds = g_str_has_prefix(text, "callgrind-");
    reader->ends_with_totals = reader->names.is_ours || is_valgrinds;
    reader->profile->run.repeats_counted |= is_valgrinds;
}

static void on_totals(struct callgrind_reader *reader, const char *text)
{
    uint32_t count;
    reader->has_totals = reader->column_count && parse_costs(reader, text, &count);
    if (reader->has_totals && !reader->metrics[0])
        reader->stated_total += reader->costs[0];
}

static void on_summary(struct callgrind_reader *reader, const char *text)
{
    uint64_t total;
    if (parse_number(&text, &total))
        reader->summary += total;
}

static void on_build_id(struct callgrind_reader *reader, const char *text)
{
    ts_callgrind_describe(&reader->names, TS_MODULE_NAMES, text);
}

static void on_kind(struct callgrind_reader *reader, const char *text)
{
    ts_callgrind_describe(&reader->names, TS_FUNCTION_NAMES, text);
}

static void on_tail(struct callgrind_reader *reader, const char *text G_GNUC_UNUSED)
{
    reader->arc.is_tail = true;
}

static void on_uncounted(struct callgrind_reader *reader, const char *text G_GNUC_UNUSED)
{
    reader->uncounted = true;
}

static void on_metadata(struct callgrind_reader *reader, const char *text)
{
    ts_metadata_parse(&reader->metadata, reader->profile, ts_callgrind_text(&reader->names, text));
}

/* The first that matches counts. */
static const struct {
    const char *prefix;
    void (*read)(struct callgrind_reader *reader, const char *rest);
} keywords[] = {
    {"calls=", on_calls},
    {"cfn=", on_callee},
    {"cfi=", on_callee_file},
    {"cfl=", on_callee_file},
    {"cob=", on_callee_module},
    {"fn=", on_function},
    {"fi=", on_inner_file},
    {"fe=", on_inner_file},
    {"fl=", on_function_file},
    {"ob=", on_module},
    {"jump=", on_jump},
    {"jcnd=", on_conditional_jump},
    {"rcalls=", on_recursive_calls},
    {"jfi=", on_jump_file},
    {"jfn=", on_jump_function},
    {"events:", on_events},
    {"positions:", on_positions},
    {"cmd:", on_command},
    {"creator:", on_creator},
    {"totals:", on_totals},
    {"summary:", on_summary},
    {"pid:", on_pid},
    {"thread:", on_thread},
    {"part:", on_part},
    {"desc: Trigger:", on_trigger},
    {"desc:", on_description},
    {"# truestack task:", on_task},
    {"# truestack tail", on_tail},
    {"# truestack uncounted", on_uncounted},
    {"# truestack build-id:", on_build_id},
    {"# truestack kind:", on_kind},
    {"# truestack ", on_metadata},
};

static void read_line(struct callgrind_reader *reader, const char *line)
{
    if (g_ascii_isdigit(*line) || strchr("+-*", *line)) {
        read_cost(reader, line);
        return;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++) {
        if (*line == *keywords[i].prefix && g_str_has_prefix(line, keywords[i].prefix)) {
            keywords[i].read(reader, ts_skip_spaces(line + strlen(keywords[i].prefix)));
            return;
        }
    }
    char after_word = line[strspn(line, G_CSET_a_2_z G_CSET_A_2_Z)];
    if (*line != '#' && after_word != ':' && after_word != '=')
        skip_line(reader);
}

/* callgrind_annotate reads what it can of a damaged file. So do we, but we mark it as partial. */
static void check_ending(const struct callgrind_reader *reader)
{
    struct ts_input *input = reader->input;
    struct ts_profile *profile = reader->profile;
    bool adds_up =
        reader->summary ? reader->summary == reader->totals[0] : !reader->ends_with_totals;
    bool is_cut = reader->in_arc || (reader->ends_with_totals && !reader->has_totals &&
                                     (reader->names.is_ours || !adds_up));
    g_autofree char *partial = NULL;
    if (!reader->column_count || (is_cut && reader->names.is_ours))
        ts_input_fail(input, "the Callgrind file is cut short; copy or make it again");
    else if (is_cut)
        partial = g_strdup_printf("%s is cut short; copy or make it again.", input->path);
    else if (reader->skipped_lines &&
             (reader->has_totals ? reader->stated_total != reader->totals[0] : !adds_up))
        partial = g_strdup_printf("%s is damaged; copy or make it again.", input->path);
    if (partial)
        profile->run.partial = ts_profile_string(profile, partial);
    if (reader->skipped_lines)
        ts_profile_note(profile, "Malformed lines of %s were skipped: %u, from line %u.",
                        input->path, reader->skipped_lines, reader->first_skipped);
    if (reader->has_totals && reader->stated_total != reader->totals[0])
        ts_profile_note(profile,
                        "%s gives a total of %" PRIu64 ", but its costs add up to %" PRIu64 ".",
                        input->path, reader->stated_total, reader->totals[0]);
}

static void read_callgrind(struct ts_input *input, struct ts_profile *profile)
{
    const char *unknown = ts_profile_string(profile, "");
    struct callgrind_reader reader = {
        input,
        profile,
        .thread = TS_NONE,
        .position_count = 1,
        .address_column = -1,
        .module = TS_NONE,
        .function_file = unknown,
        .file = unknown,
        .jump_function.function = TS_NONE,
    };
    ts_callgrind_names_init(&reader.names, input, profile);
    reader.caller = reader.callee = ts_callgrind_function(&reader.names, "", TS_NONE, unknown);
    for (const char *line; (line = ts_input_line(input));)
        read_line(&reader, line);
    check_ending(&reader);
    if (!reader.names.is_ours && !profile->arcs.count) /* As from Cachegrind. */
        profile->run.calls_unknown = true;
    ts_input_drop_metrics(input, profile, reader.is_bad);
    ts_metadata_upgrade(&reader.metadata, profile);
    ts_intern_deinit(&reader.threads.known.table);
    ts_callgrind_names_deinit(&reader.names);
}

static bool recognize(const char *head, size_t size)
{
    g_autofree char *text = g_strndup(head, size);
    return g_regex_match_simple("^(\\xef\\xbb\\xbf)?[ \\t]*(# callgrind format|creator: "
                                "(callgrind|truestack)|events:[ \\t]*[^ \\t\\r\\n0-9])",
                                text, G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF, 0);
}

const struct ts_reader_format ts_callgrind_reader = {recognize, read_callgrind};
