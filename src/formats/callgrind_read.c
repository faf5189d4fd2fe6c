/* Callgrind files: ours, Valgrind's, Cachegrind's, and those of the tools that copy the format. */
#include "formats/input.h"
#include "formats/metadata.h"

#include <inttypes.h>

enum { MAX_POSITIONS = 3, MAX_NAMES = 1 << 22, MAX_ARCS = 1 << 23 };

/* What "(NUMBER)" stands for. */
struct name {
    uint64_t number;

    const char *text;   /* Interned. "" if the file says ???, and NULL until it is defined. */
    const char *detail; /* From our comments: a module's build-id, or a function's kind. */
};
typedef TS_INTERNED(struct name) name_table;

struct party {
    uint32_t function, kind;
    bool is_inner; /* Valgrind's NAME'2: an activation inside another of the same function. */
};

struct callgrind_reader {
    struct ts_input *input;
    struct ts_profile *profile;
    name_table modules, files, functions;
    size_t name_bytes;

    bool is_ours, ends_with_totals, has_totals;
    int event_column; /* -1 before the events line. */
    unsigned position_count;
    int address_column, line_column; /* Or -1. */
    uint64_t positions[MAX_POSITIONS];
    uint64_t total, stated_total;

    uint32_t module, callee_module;
    bool has_callee_module;
    const char *function_file, *file, *callee_file; /* The last is NULL unless it was given. */
    struct party caller, callee;

    /* Between a calls line and the cost line that it is about. */
    struct ts_arc arc;
    bool in_arc, uncounted;
};

static const char *skip_spaces(const char *text)
{
    while (g_ascii_isspace(*text))
        text++;
    return text;
}

static struct name *numbered(struct callgrind_reader *reader, name_table *table, uint64_t number)
{
    uint32_t index = ts_intern(table, (&(struct name){.number = number, .detail = ""}), number);
    if (index >= MAX_NAMES)
        ts_input_fail(reader->input, "there are more names than the limit of 4 million");
    return &table->items[index];
}

static const char *intern_name(struct callgrind_reader *reader, const char *text)
{
    reader->name_bytes += strlen(text);
    return ts_profile_string(reader->profile, g_str_equal(text, "???") ? "" : text);
}

/* "(12) text" defines a number, "(12)" uses one, and anything else is the name itself. */
static struct name parse_name(struct callgrind_reader *reader, name_table *table, const char *text)
{
    const char *rest = text + 1;
    uint64_t number;
    if (*text != '(' || !ts_parse_count(&rest, &number) || *rest != ')')
        return (struct name){.text = intern_name(reader, text), .detail = ""};
    struct name *name = numbered(reader, table, number);
    if (rest[1] || !name->text) {
        if (!rest[1])
            ts_input_fail(reader->input, "%s was never given a name", text);
        name->text = intern_name(reader, skip_spaces(rest + 1));
    }
    return (struct name){number, ts_input_spell(reader->input, name->text),
                         ts_input_spell(reader->input, name->detail)};
}

static uint32_t parse_module(struct callgrind_reader *reader, const char *text)
{
    struct name name = parse_name(reader, &reader->modules, text);
    return *name.text ? ts_profile_module(reader->profile, name.text, name.detail) : TS_NONE;
}

static struct party parse_function(struct callgrind_reader *reader, const char *text,
                                   uint32_t module, const char *file)
{
    struct name name = parse_name(reader, &reader->functions, text);
    g_autofree char *plain = g_strdup(*name.text ? name.text : "[unknown]");
    char *quote = reader->is_ours ? NULL : strrchr(plain, '\'');
    bool is_inner =
        quote && quote > plain && quote[1] && !quote[1 + strspn(quote + 1, G_CSET_DIGITS)];
    if (is_inner)
        *quote = '\0';
    if (reader->profile->functions.count > MAX_NAMES)
        ts_input_fail(reader->input, "there are more functions than the limit of 4 million");
    return (struct party){
        ts_profile_function(reader->profile, module, plain, ts_input_spell(reader->input, file), 0),
        ts_kind_of_name(plain, ts_kind_called(name.detail)), is_inner};
}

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
        char sign = *(*text = skip_spaces(*text));
        bool relative = sign == '+' || sign == '-' || sign == '*';
        uint64_t number = 0;
        *text += relative;
        if (sign != '*' && !parse_number(text, &number))
            return false;
        out[i] = !relative     ? number
                 : sign == '-' ? reader->positions[i] - number
                               : reader->positions[i] + number;
    }
    return true;
}

/* Costs that are left out, or are ".", are 0. */
static bool parse_cost(const struct callgrind_reader *reader, const char *text, uint64_t *out)
{
    for (int column = 0; column <= reader->event_column; column++) {
        *out = 0;
        text = skip_spaces(text);
        if (*text == '.')
            text++;
        else if (*text && !parse_number(&text, out))
            return false;
        if (!*text && column < reader->event_column) {
            *out = 0;
            break;
        }
    }
    return *out <= TS_MAX_TOTAL && (!*text || g_ascii_isspace(*text));
}

static uint32_t location_at(struct callgrind_reader *reader, struct party party, const char *file,
                            const uint64_t *positions)
{
    struct ts_profile *profile = reader->profile;
    uint32_t line = reader->line_column < 0 ? 0 : (uint32_t)positions[reader->line_column];
    struct ts_location location = {reader->address_column < 0 ? 0
                                                              : positions[reader->address_column],
                                   profile->functions.items[party.function].module, party.kind,
                                   ts_profile_frame(profile, TS_NONE, party.function, file, line)};
    if (profile->locations.count >= TS_MAX_LOCATIONS || profile->arcs.count >= MAX_ARCS)
        ts_input_fail(reader->input,
                      "there are more instructions or arcs than the limit of 8 million");
    return ts_intern(&profile->locations, &location, frame);
}

static bool read_cost(struct callgrind_reader *reader, const char *line)
{
    uint64_t cost = 0;
    if (reader->event_column < 0 || reader->caller.function == TS_NONE)
        return ts_input_fail(reader->input, "a cost comes before the events: and fn= lines");
    if (!parse_positions(reader, &line, reader->positions) || !parse_cost(reader, line, &cost))
        return ts_input_fail(reader->input, "the line is not positions followed by whole costs");
    if (!cost && !reader->in_arc)
        return true;
    uint32_t location = location_at(reader, reader->caller, reader->file, reader->positions);
    if (reader->in_arc) {
        ts_profile_add_arc(reader->profile, location, reader->arc.target, reader->arc.is_tail,
                           reader->uncounted ? 0 : reader->arc.calls,
                           reader->callee.is_inner ? 0 : cost);
        reader->in_arc = reader->uncounted = false;
        reader->arc.is_tail = false;
        return true;
    }
    ts_profile_add_cost(reader->profile, location, cost);
    reader->total += cost;
    return reader->total <= TS_MAX_TOTAL ||
           ts_input_fail(reader->input, "the costs add up to more than the limit of 2^62");
}

static void on_calls(struct callgrind_reader *reader, const char *text)
{
    uint64_t target[MAX_POSITIONS] = {0};
    if (reader->callee.function == TS_NONE || !parse_number(&text, &reader->arc.calls)) {
        ts_input_fail(reader->input, "calls= needs a count, and a cfn= line before it");
        return;
    }
    parse_positions(reader, &text, target); /* Some tools leave the target out. */
    struct ts_profile_function *callee = &reader->profile->functions.items[reader->callee.function];
    if (!callee->line && reader->line_column >= 0)
        callee->line = (uint32_t)target[reader->line_column];
    reader->arc.target = location_at(reader, reader->callee, callee->file, target);
    reader->in_arc = true;
}

static void on_module(struct callgrind_reader *reader, const char *text)
{
    reader->module = parse_module(reader, text);
}

static void on_callee_module(struct callgrind_reader *reader, const char *text)
{
    reader->callee_module = parse_module(reader, text);
    reader->has_callee_module = true;
}

static void on_inner_file(struct callgrind_reader *reader, const char *text)
{
    reader->file = parse_name(reader, &reader->files, text).text;
}

static void on_function_file(struct callgrind_reader *reader, const char *text)
{
    on_inner_file(reader, text);
    reader->function_file = reader->file;
}

static void on_callee_file(struct callgrind_reader *reader, const char *text)
{
    reader->callee_file = parse_name(reader, &reader->files, text).text;
}

static void on_function(struct callgrind_reader *reader, const char *text)
{
    reader->file = reader->function_file;
    reader->caller = parse_function(reader, text, reader->module, reader->file);
}

static void on_callee(struct callgrind_reader *reader, const char *text)
{
    reader->callee = parse_function(
        reader, text, reader->has_callee_module ? reader->callee_module : reader->module,
        reader->callee_file ? reader->callee_file : reader->file);
    reader->has_callee_module = false;
    reader->callee_file = NULL;
}

/* Jumps are not kept, but their lines may define names. */
static void on_jump_file(struct callgrind_reader *reader, const char *text)
{
    parse_name(reader, &reader->files, text);
}

static void on_jump_function(struct callgrind_reader *reader, const char *text)
{
    parse_name(reader, &reader->functions, text);
}

static char **split_words(const char *text)
{
    enum { MAX_LENGTH = 4096 };
    g_autofree char *head = g_strndup(text, MAX_LENGTH);
    return g_regex_split_simple("\\s+", head, G_REGEX_RAW, 0);
}

static void on_events(struct callgrind_reader *reader, const char *text)
{
    g_auto(GStrv) events = split_words(text);
    const char *wanted = reader->input->options->event;
    int column = 0;
    while (wanted && events[column] && !g_str_equal(events[column], wanted))
        column++;
    if (!events[column])
        ts_input_fail(reader->input, "there is no event \"%s\", only: %.200s", wanted ? wanted : "",
                      text);
    else if (!reader->is_ours)
        reader->profile->run.unit = ts_profile_string(
            reader->profile, g_str_equal(events[column], "Ir") ? "instructions" : events[column]);
    reader->event_column = column;
}

static void on_positions(struct callgrind_reader *reader, const char *text)
{
    g_auto(GStrv) words = split_words(text);
    reader->position_count = MIN(g_strv_length(words), MAX_POSITIONS);
    reader->address_column = reader->line_column = -1;
    for (int i = 0; i < (int)reader->position_count; i++) {
        if (g_str_equal(words[i], "instr"))
            reader->address_column = i;
        else if (g_str_equal(words[i], "line"))
            reader->line_column = i;
    }
}

static void on_command(struct callgrind_reader *reader, const char *text)
{
    reader->profile->run.command = intern_name(reader, text);
}

static void on_creator(struct callgrind_reader *reader, const char *text)
{
    reader->is_ours = g_str_has_prefix(text, "truestack");
    reader->ends_with_totals = reader->is_ours || g_str_has_prefix(text, "callgrind-");
}

static void on_totals(struct callgrind_reader *reader, const char *text)
{
    uint64_t total = 0;
    reader->has_totals = reader->event_column >= 0 && parse_cost(reader, text, &total);
    reader->stated_total += total;
}

static void describe_name(struct callgrind_reader *reader, name_table *table, const char *text)
{
    uint64_t number;
    if (ts_parse_count(&text, &number))
        numbered(reader, table, number)->detail = intern_name(reader, skip_spaces(text));
}

static void on_build_id(struct callgrind_reader *reader, const char *text)
{
    describe_name(reader, &reader->modules, text);
}

static void on_kind(struct callgrind_reader *reader, const char *text)
{
    describe_name(reader, &reader->functions, text);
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
    reader->name_bytes += strlen(text);
    ts_metadata_parse(reader->profile, text);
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
    {"jfi=", on_jump_file},
    {"jfn=", on_jump_function},
    {"events:", on_events},
    {"positions:", on_positions},
    {"cmd:", on_command},
    {"creator:", on_creator},
    {"totals:", on_totals},
    {"# truestack tail", on_tail},
    {"# truestack uncounted", on_uncounted},
    {"# truestack build-id:", on_build_id},
    {"# truestack kind:", on_kind},
    {"# truestack ", on_metadata},
};

static bool read_line(struct callgrind_reader *reader, const char *line)
{
    if (g_ascii_isdigit(*line) || strchr("+-*", *line))
        return read_cost(reader, line);
    if (reader->name_bytes > TS_MAX_NAME_BYTES)
        return ts_input_fail(reader->input, "the names take more than the limit of 512 MiB");
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++) {
        size_t length = strlen(keywords[i].prefix);
        if (*line == *keywords[i].prefix && !strncmp(line, keywords[i].prefix, length)) {
            keywords[i].read(reader, skip_spaces(line + length));
            return true;
        }
    }
    char after_word = line[strspn(line, G_CSET_a_2_z G_CSET_A_2_Z)];
    return *line == '#' || after_word == ':' || after_word == '=' ||
           ts_input_fail(reader->input, "\"%.40s\" is not a line of a Callgrind file", line);
}

static void read_callgrind(struct ts_input *input, struct ts_profile *profile)
{
    const char *unknown = ts_profile_string(profile, "");
    struct callgrind_reader reader = {
        input,
        profile,
        .event_column = -1,
        .position_count = 1,
        .address_column = -1,
        .module = TS_NONE,
        .function_file = unknown,
        .file = unknown,
        .caller.function = TS_NONE,
        .callee.function = TS_NONE,
    };
    for (const char *line; (line = ts_input_line(input));)
        read_line(&reader, line);
    if (reader.event_column < 0 || reader.in_arc || (reader.ends_with_totals && !reader.has_totals))
        ts_input_fail(input, "the Callgrind file is cut short; copy or make it again");
    if (!reader.is_ours && !profile->arcs.count) /* As from Cachegrind. */
        profile->run.calls_unknown = true;
    if (reader.has_totals && reader.stated_total != reader.total)
        ts_profile_note(profile,
                        "%s gives a total of %" PRIu64 ", but its costs add up to %" PRIu64 ".",
                        input->path, reader.stated_total, reader.total);
    ts_intern_deinit(&reader.modules.table);
    ts_intern_deinit(&reader.files.table);
    ts_intern_deinit(&reader.functions.table);
}

static bool recognize(const char *head, size_t size)
{
    g_autofree char *text = g_strndup(head, size);
    return g_regex_match_simple("^(\\xef\\xbb\\xbf)?[ \\t]*(# callgrind format|creator: "
                                "(callgrind|truestack)|events:[ \\t]*[A-Za-z_])",
                                text, G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF, 0);
}

const struct ts_reader_format ts_callgrind_reader = {recognize, read_callgrind};
