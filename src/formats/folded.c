/* Folded stacks: "main;work 42", a line for each stack. */
#include "base/progress.h"
#include "formats/input.h"
#include "formats/writers.h"
#include "profile/outline.h"

#include <inttypes.h>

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
            fprintf(out, " %" PRIu64, old);
        fprintf(out, " %" PRIu64 "\n", row->self - old);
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

/* A frame's text. Texts whose hashes collide take the next free hash. */
struct known_frame {
    uint64_t hash;

    const char *text;
    uint32_t length, location;
};

struct folded_reader {
    struct ts_input *input;
    struct ts_profile *profile;
    TS_INTERNED(struct known_frame) frames;
    GArray *stack;
    size_t name_bytes;
    double fraction; /* What rounding has left over. */
};

static uint32_t new_location(struct folded_reader *reader, const char *text)
{
    g_autofree char *name = g_strstrip(g_strdup(text));
    enum ts_location_kind kind = TS_LOCATION_NATIVE;
    for (enum ts_location_kind marked = 0; marked < TS_LOCATION_KINDS; marked++)
        if (marks[marked] && g_str_has_suffix(name, marks[marked]))
            kind = marked;
    if (marks[kind])
        name[strlen(name) - strlen(marks[kind])] = '\0';
    reader->name_bytes += strlen(text);
    if (reader->name_bytes > TS_MAX_NAME_BYTES ||
        reader->profile->locations.count > TS_MAX_LOCATIONS / 2)
        ts_input_fail(reader->input, "there are more names than the limit of 4 million or 512 MiB");
    return ts_profile_named_location(reader->profile, TS_NONE, 0, ts_kind_of_name(name, kind),
                                     name);
}

/* Most of a file is names that were seen before, so they are hashed a word at a time. */
static uint32_t location_of(struct folded_reader *reader, const char *text, size_t length)
{
    struct known_frame wanted = {.hash = length};
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        wanted.hash = ts_hash(wanted.hash, word);
    }
    for (; at < length; at++)
        word = word << 8 | (uint8_t)text[at];
    for (wanted.hash = ts_hash(wanted.hash, word);; wanted.hash++) {
        uint32_t index = ts_intern(&reader->frames, &wanted, hash);
        struct known_frame *known = &reader->frames.items[index];
        if (!known->text) {
            g_autofree char *copy = g_strndup(text, length);
            *known = (struct known_frame){wanted.hash, ts_profile_string(reader->profile, copy),
                                          length, new_location(reader, copy)};
        }
        if (known->length == length && !memcmp(known->text, text, length))
            return known->location;
    }
}

static bool parse_frames(struct folded_reader *reader, const char *text)
{
    g_array_set_size(reader->stack, 0);
    for (const char *end; *text && !reader->input->error; text = end + (*end == ';')) {
        end = strchrnul(text, ';');
        if (end == text)
            continue;
        uint32_t location = location_of(reader, text, (size_t)(end - text));
        g_array_append_val(reader->stack, location);
        if (reader->stack->len > TS_MAX_TREE_FRAMES)
            ts_input_fail(reader->input, "the stack has more than the limit of 30 million frames");
    }
    return !reader->input->error;
}

/* Some tools write times with a fraction. */
static bool parse_weight(struct folded_reader *reader, const char *text, uint64_t *out)
{
    if (!ts_parse_count(&text, out))
        return false;
    if (*text == '.' && !text[1 + strspn(text + 1, "0123456789")]) {
        double fraction = g_ascii_strtod(text, NULL);
        if (fraction > 0)
            ts_profile_note(reader->profile, "Counts with a fraction were rounded.");
        reader->fraction += fraction;
        if (reader->fraction >= 0.5) {
            reader->fraction--;
            ++*out;
        }
        return true;
    }
    return !*text;
}

static char *last_word(char *line)
{
    char *word = line + strlen(line);
    while (word > line && !g_ascii_isspace(word[-1]))
        word--;
    return word;
}

static void read_folded(struct ts_input *input, struct ts_profile *profile)
{

    g_autoptr(GArray) stack = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    struct folded_reader reader = {input, profile, .stack = stack};
    struct ts_stack_adder adder;
    ts_stack_adder_init(&adder, profile, input);
    profile->run.foreign = true;
    uint32_t thread = ts_profile_add_thread(profile, 0, 0, NULL, NULL);
    for (char *line; (line = ts_input_line(input));) {
        char *count = last_word(line);
        uint64_t weight;
        if (line[0] == '#' && (!line[1] || g_ascii_isspace(line[1])))
            continue;
        if (!parse_weight(&reader, count, &weight)) {
            ts_input_fail(input, "\"%.40s\" is no count; a folded stack is like \"main;work 42\"",
                          count);
            break;
        }
        *count = '\0';
        if (parse_frames(&reader, g_strchomp(line)))
            ts_add_stack(&adder, thread, (uint32_t *)stack->data, stack->len, weight);
    }
    ts_stack_adder_deinit(&adder);
    ts_intern_deinit(&reader.frames.table);
}

/* Some line ends in a count, or the first is too long to tell. Reading says what else is wrong. */
static bool recognize(const char *head, size_t size)
{
    if (memchr(head, '\0', size))
        return false;
    g_autofree char *text = g_strndup(head, size);
    return g_regex_match_simple("\\S[ \\t]+[0-9][0-9.]*[ \\t\\r]*$", text,
                                G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_NEWLINE_ANYCRLF, 0) ||
           (!strchr(g_strchug(text), '\n') && strchr(text, ';'));
}

const struct ts_reader_format ts_folded_reader = {recognize, read_folded};
