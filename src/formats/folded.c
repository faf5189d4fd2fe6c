/* Folded stacks: "main;work 42", a line for each stack. */
#include "base/progress.h"
#include "formats/readers.h"
#include "formats/writers.h"
#include "profile/outline.h"
#include "profile/units.h"

#include <inttypes.h>
#include <math.h>

static const char *const marks[TS_LABEL_THREAD + 1] = {
    [TS_LOCATION_KERNEL] = "_[k]",
    [TS_LOCATION_JIT] = "_[j]",
    [TS_LOCATION_TAIL] = "_[t]",
    [TS_LOCATION_INLINED] = "_[i]",
};

static char *folded_name(const char *name)
{
    return g_strdelimit(ts_printable(*name ? name : "[unknown]"), ";", ':');
}

/* Weights that were read with fractions are written so again. */
static void put_count(FILE *out, uint64_t count, uint64_t scale)
{
    fprintf(out, " %" PRIu64, count / scale);
    if (count % scale)
        fputc('.', out);
    while (count %= scale)
        fputc((int)('0' + count / (scale /= 10)), out);
}

static void write_stacks(const struct ts_profile *profile, struct ts_outline_options options,
                         FILE *out)
{
    g_auto(ts_outline) outline = ts_outline_of(profile, options);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t i = 0; i < outline.labels.count; i++) {
        g_autofree char *name = folded_name(outline.labels.items[i].name);
        g_ptr_array_add(names, g_strconcat(name, marks[outline.labels.items[i].kind], NULL));
    }
    ts_progress_clear();
    uint64_t scale = ts_fraction_scale(ts_shown_metric(profile));
    g_autoptr(GString) line = g_string_new(NULL);
    g_autofree size_t *lengths = g_new0(size_t, outline.max_depth + 2);
    for (const struct ts_row *row = outline.rows; row < outline.rows + outline.count; row++) {
        g_string_truncate(line, lengths[row->depth]);
        if (row->depth)
            g_string_append_c(line, ';');
        g_string_append(line, names->pdata[row->label]);
        lengths[row->depth + 1] = line->len;
        if (!row->self)
            continue;
        uint64_t old = outline.baseline ? outline.baseline[row - outline.rows].self : 0;
        fwrite(line->str, 1, line->len, out);
        if (outline.baseline)
            put_count(out, old, scale);
        put_count(out, row->self - old, scale);
        fputc('\n', out);
    }
}

bool ts_write_folded(const struct ts_profile *profile, const struct ts_write_options *options,
                     FILE *out, GError **error G_GNUC_UNUSED)
{
    write_stacks(profile,
                 (struct ts_outline_options){.threads = options->threads,
                                             .by_name = true,
                                             .without_kinds = !options->marks},
                 out);
    return true;
}

/* Two counts a line, as flamegraph.pl takes them. */
void ts_write_folded_difference(const struct ts_comparison *comparison,
                                double min_percent G_GNUC_UNUSED, FILE *out)
{
    write_stacks(comparison->both, (struct ts_outline_options){.baseline = true}, out);
}

struct folded_reader {
    struct ts_input *input;
    struct ts_profile *profile;
    struct ts_frame_texts frames;
    ts_read_stack stack;
    GString *latest;    /* The text that `stack` was made from. */
    ts_read_stack ends; /* Where each of its frames ends in that. */
    uint64_t scale;     /* What the file's counts are multiplied by. 0 until a fraction is met. */
    double fraction;    /* What rounding has left over. */
};

struct folded_count {
    uint64_t whole;
    double fraction;
};

static uint32_t new_location(struct folded_reader *reader, const char *text, size_t length)
{
    g_autofree char *name = g_strstrip(g_strndup(text, length));
    enum ts_location_kind kind = TS_LOCATION_NATIVE;
    for (enum ts_location_kind marked = 0; marked < TS_LOCATION_KINDS; marked++)
        if (marks[marked] && g_str_has_suffix(name, marks[marked]))
            kind = marked;
    if (marks[kind])
        name[strlen(name) - strlen(marks[kind])] = '\0';
    return ts_profile_named_location(reader->profile, TS_NONE, 0, ts_kind_of_name(name, kind),
                                     name);
}

/* Sorted lines mostly start as the one before does. Returns the text after the frames that stay. */
static const char *keep_common_frames(struct folded_reader *reader, const char *text)
{
    const uint32_t *ends = reader->ends.items;
    size_t length = strlen(text), kept = 0, at = 0;
    for (; kept < reader->ends.count && ends[kept] < length && text[ends[kept]] == ';' &&
           !memcmp(text + at, reader->latest->str + at, ends[kept] - at);
         kept++)
        at = ends[kept];
    reader->stack.count = reader->ends.count = kept;
    g_string_append_len(g_string_truncate(reader->latest, at), text + at, (gssize)(length - at));
    return text + at;
}

static bool parse_frames(struct folded_reader *reader, const char *line)
{
    const char *text = keep_common_frames(reader, line);
    for (const char *end; *text && !reader->input->error; text = end + (*end == ';')) {
        end = strchrnul(text, ';');
        if (end == text)
            continue;
        size_t length = (size_t)(end - text);
        uint32_t *location = ts_frame_of_text(&reader->frames, reader->input, text, length);
        if (*location == TS_NONE)
            *location = new_location(reader, text, length);
        ts_input_push_frame(reader->input, &reader->stack, *location);
        ts_input_push_frame(reader->input, &reader->ends, (uint32_t)(end - line));
    }
    return !reader->input->error;
}

/* Some tools write times, such as 0.25 or 2.5e-05. */
static bool parse_count(const char *text, struct folded_count *out)
{
    const char *at = text;
    *out = (struct folded_count){0};
    if (ts_parse_count(&at, &out->whole) && !*at)
        return true;
    char *end;
    double whole, value = g_ascii_strtod(text, &end);
    if (!strchr(G_CSET_DIGITS ".", *text) || text[strspn(text, G_CSET_DIGITS ".eE+-")] ||
        end == text || *end || value >= (double)TS_MAX_TOTAL)
        return false;
    out->fraction = modf(value, &whole);
    out->whole = (uint64_t)whole;
    return true;
}

static char *last_word(char *line)
{
    char *word = line + strlen(line);
    while (word > line && !g_ascii_isspace(word[-1]))
        word--;
    return word;
}

/* Cuts a count from the end of a line. */
static bool cut_count(struct ts_input *input, char *line, struct folded_count *out)
{
    char *word = last_word(line);
    if (input->options->column && !parse_count(word, out))
        return ts_input_fail(
            input, "diff takes two profiles, or one file of folded stacks with two counts");
    if (!parse_count(word, out))
        return ts_input_fail(
            input, "\"%.40s\" is no count; a folded stack is like \"main;work 42\"", word);
    while (word > line && g_ascii_isspace(word[-1]))
        word--;
    *word = '\0';
    return true;
}

/* The next line's frames, or NULL. */
static char *next_stack(struct ts_input *input, struct folded_count *chosen)
{
    char *line = ts_input_line(input);
    while (line && line[0] == '#' && (!line[1] || g_ascii_isspace(line[1])))
        line = ts_input_line(input);
    unsigned column = input->options->column;
    struct folded_count other;
    return line && cut_count(input, line, column == 1 ? &other : chosen) &&
                   (!column || cut_count(input, line, column == 1 ? chosen : &other))
               ? line
               : NULL;
}

/* The first unit in which all counts are whole, or in which the total is a billion or more. */
static unsigned choose_unit(struct ts_input *input)
{
    static const double enough = 1e9, tolerance = 1e-4;
    double total = 0;
    unsigned needed = 0, unit = 0;
    for (struct folded_count count; next_stack(input, &count);) {
        total += (double)count.whole + count.fraction;
        for (double scaled = count.fraction * pow(1000, needed);
             needed + 1 < TS_FRACTION_UNITS &&
             fabs(scaled - round(scaled)) > MIN(tolerance, scaled * tolerance);
             scaled *= 1000)
            needed++;
    }
    while (unit < needed && total * pow(1000, unit) < enough)
        unit++;
    return unit;
}

static uint64_t scale_count(struct folded_reader *reader, struct folded_count count)
{
    uint64_t scale = MAX(reader->scale, 1);
    if (count.whole > TS_MAX_TOTAL / scale)
        return UINT64_MAX;
    double exact = reader->fraction + count.fraction * (double)scale,
           rounded = MAX(round(exact), 0);
    reader->fraction = exact - rounded;
    return count.whole * scale + (uint64_t)rounded;
}

/* Returns false at the first fraction, if there is no scale yet. */
static bool read_stacks(struct folded_reader *reader)
{
    struct ts_input *input = reader->input;
    struct ts_stack_adder adder;
    ts_stack_adder_init(&adder, reader->profile, input);
    struct folded_count count, other;
    bool has_stacks = false, all_have_two = !input->options->column;
    char *line;
    while ((line = next_stack(input, &count)) && (reader->scale || count.fraction <= 0)) {
        has_stacks = true;
        all_have_two =
            all_have_two && last_word(line) != line && parse_count(last_word(line), &other);
        uint64_t weight = scale_count(reader, count);
        uint32_t node = parse_frames(reader, line) && ts_count_amount(&adder, 0, weight)
                            ? ts_add_stack(&adder, 0, reader->stack.items, reader->stack.count)
                            : TS_NONE;
        if (node != TS_NONE)
            ts_column_add(&reader->profile->metrics.items->weights, node, weight);
    }
    ts_stack_adder_deinit(&adder);
    input->line = 0;
    if (!line && has_stacks && all_have_two)
        ts_input_fail(
            input,
            "each line has two counts, so it is a comparison; \"truestack diff FILE\" shows it");
    return !line;
}

static void read_folded(struct ts_input *input, struct ts_profile *profile)
{
    g_autoptr(GString) latest = g_string_new(NULL);
    struct folded_reader reader = {input, profile, .latest = latest};
    profile->run.foreign = true;
    ts_profile_add_thread(profile, 0, 0, NULL, NULL);
    ts_profile_metric(profile, TS_SAMPLES, NULL, 0);
    if (!read_stacks(&reader)) {
        ts_input_rewind(input);
        profile->metrics.items->unit = ts_fraction_units[choose_unit(input)];
        reader.scale = ts_fraction_scale(profile->metrics.items);
        ts_input_rewind(input);
        ts_profile_clear_stacks(profile);
        read_stacks(&reader);
    }
    ts_frame_texts_deinit(&reader.frames);
    g_free(reader.stack.items);
    g_free(reader.ends.items);
}

/* Some line ends in a count, or the first is too long to tell. Reading says what else is wrong. */
static bool recognize(const char *head, size_t size)
{
    if (memchr(head, '\0', size))
        return false;
    g_autofree char *text = g_strndup(head, size);
    return g_regex_match_simple("\\S[ \\t]+[0-9.][0-9.eE+-]*[ \\t\\r]*$", text,
                                G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF, 0) ||
           (!strchr(g_strchug(text), '\n') && strchr(text, ';'));
}

const struct ts_reader_format ts_folded_reader = {recognize, read_folded};
