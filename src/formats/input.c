#include "formats/input.h"

#include "base/progress.h"
#include "profile/units.h"

#include <errno.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 17, LEAST_REPEATED_FRAMES = 16 };

void ts_input_init(struct ts_input *input, int descriptor, const char *path,
                   const struct ts_read_options *options)
{
    *input = (struct ts_input){.path = path, .options = options, .capacity = CHUNK_BYTES};
    input->size = (uint64_t)lseek(descriptor, 0, SEEK_END);
    lseek(descriptor, 0, SEEK_SET);
    input->file = gzdopen(descriptor, "rb");
    gzbuffer(input->file, CHUNK_BYTES / 2);
    input->at = input->end = input->buffer = g_malloc(input->capacity + 1);
    input->task = g_strconcat("Reading ", path, NULL);
}

void ts_input_deinit(struct ts_input *input)
{
    gzclose(input->file);
    g_free(input->buffer);
    g_free(input->task);
    g_clear_error(&input->error);
}

void ts_input_rewind(struct ts_input *input)
{
    gzrewind(input->file);
    input->at = input->end = input->buffer;
    input->inflated = input->line = 0;
    input->ended = input->error;
}

bool ts_input_fail(struct ts_input *input, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    input->ended = true;
    input->at = input->end;
    if (input->error)
        return false;
    if (input->line)
        return ts_fail(&input->error, "%s, line %u: %s", input->path, input->line, message);
    return ts_fail(&input->error, "%s: %s", input->path, message);
}

static bool count_inflated(struct ts_input *input, size_t size)
{
    input->inflated += size;
    return input->inflated <= TS_MAX_INFLATED_BYTES + input->size ||
           ts_input_fail(input, "it inflates to more than the limit of 4 GiB");
}

const char *ts_input_spell(struct ts_input *input, const char *name)
{
    return !input->error && count_inflated(input, strlen(name)) ? name : "";
}

/* The buffer grows with what has really been read, never with what a file says is to come. */
static void read_more(struct ts_input *input)
{
    size_t held = (size_t)(input->end - input->at);
    if (input->at != input->buffer)
        memmove(input->buffer, input->at, held);
    if (held == input->capacity) {
        input->capacity *= 2;
        input->buffer = g_realloc(input->buffer, input->capacity + 1);
    }
    int got = gzread(input->file, input->buffer + held, (unsigned)(input->capacity - held));
    input->at = input->buffer;
    input->end = input->buffer + held + MAX(got, 0);

    input->ended = got <= 0;
    int status;
    gzerror(input->file, &status);
    if (status == Z_ERRNO)
        ts_input_fail(input, "cannot read it: %s", g_strerror(errno));
    else if (status != Z_OK)
        ts_input_fail(input, "its gzip data is %s; copy the file again",
                      status == Z_BUF_ERROR ? "cut short" : "damaged");
    else
        count_inflated(input, (size_t)got);
    ts_progress(input->task, (uint64_t)gzoffset(input->file), input->size);
}

size_t ts_input_fill(struct ts_input *input, size_t size)
{
    while ((size_t)(input->end - input->at) < size && !input->ended)
        read_more(input);
    return (size_t)(input->end - input->at);
}

/* The length of the line in hand. The byte after its end is in hand too, if there is one. */
static size_t line_length(struct ts_input *input)
{
    for (size_t length = 0;;) {
        size_t held = ts_input_fill(input, length + 2);
        if (input->error)
            return 0;
        *input->end = '\0';
        length += strcspn(input->at + length, "\r\n");
        if (length < held && !input->at[length])
            ts_input_fail(input, "it holds a zero byte, so it is damaged or is not UTF-8 text");
        else if (length + 1 < held || input->ended)
            return length;
        else if (length + 2 > TS_MAX_RECORD_BYTES)
            ts_input_fail(input, "the line is longer than the limit of 256 MiB");
    }
}

char *ts_input_line(struct ts_input *input)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    for (input->follows_blank = false; ts_input_fill(input, 1); input->follows_blank = true) {
        if (++input->line > TS_MAX_LINES)
            ts_input_fail(input, "there are more lines than the limit");
        size_t length = line_length(input);
        if (input->error)
            break;
        char *start = input->at, *end = start + length;
        input->at = end + (end < input->end) + (end[0] == '\r' && end[1] == '\n');
        input->starts_with_tab = *start == '\t';
        while (end > start && g_ascii_isspace(end[-1]))
            end--;
        *end = '\0';

        if (*start == *byte_order_mark && g_str_has_prefix(start, byte_order_mark))
            start += strlen(byte_order_mark);
        while (g_ascii_isspace(*start))
            start++;
        if (*start)
            return start;
    }
    return NULL;
}

bool ts_parse_count(const char **text, uint64_t *out)
{
    const char *at = *text;
    for (*out = 0; g_ascii_isdigit(*at); at++) {
        if (*out > TS_MAX_TOTAL / 10)
            return false;
        *out = *out * 10 + (unsigned)(*at - '0');
    }
    bool found = at != *text && *out <= TS_MAX_TOTAL;
    *text = at;
    return found;
}

uint32_t ts_input_add_metric(struct ts_input *input, struct ts_profile *profile, const char *name,
                             const char *unit, uint64_t period)
{
    uint32_t fresh = profile->metrics.count;
    if (fresh == TS_MAX_METRICS) {
        ts_input_fail(input, "it has more than the limit of 1,024 events");
        return TS_NONE;
    }
    for (unsigned number = fresh + 1; profile->metrics.count == fresh; number++) {
        g_autofree char *numbered = g_strdup_printf("%s-%u", name, number);
        if (ts_profile_metric(profile, name, unit, period) != fresh)
            ts_profile_metric(profile, numbered, unit, period);
    }
    return fresh;
}

void ts_input_drop_metrics(struct ts_input *input, struct ts_profile *profile, const bool *is_bad)
{
    uint32_t wanted =
        input->options->event ? ts_find_metric(profile, input->options->event) : profile->shown;
    input->line = 0;
    if (wanted < profile->metrics.count && is_bad[wanted])
        ts_input_fail(input,
                      "%s has negative values, or a total over the limit of 2^62. If it is a "
                      "difference, give the two profiles to \"truestack diff\"",
                      profile->metrics.items[wanted].name);
    for (uint32_t i = profile->metrics.count; i--;) {
        if (!is_bad[i])
            continue;
        ts_profile_note(profile, "The event %s is left out, since it has negative or huge values.",
                        profile->metrics.items[i].name);
        ts_profile_remove_metric(profile, i);
    }
}

bool ts_input_check_amounts(struct ts_input *input, const struct ts_profile *profile)
{
    uint64_t rows = (uint64_t)profile->nodes.count + profile->costs.count + profile->arcs.count;
    return rows * profile->metrics.count <= TS_MAX_AMOUNTS ||
           ts_input_fail(input, "its frames or instructions, times its events, are more than the "
                                "limit of 134 million");
}

uint32_t ts_input_thread(struct ts_input *input, struct ts_thread_table *table,
                         struct ts_profile *profile, struct ts_thread_key key)
{
    uint32_t thread = ts_intern(&table->known, &key, tid);
    if (thread == profile->threads->len) {
        ts_profile_add_thread(profile, key.pid, key.tid, key.name, key.process_name);
        ts_profile_thread(profile, thread)->command = ts_profile_string(profile, key.command);
    }
    if (thread >= TS_MAX_THREADS)
        ts_input_fail(input, "it has more than the limit of 4 million threads");
    return thread;
}

/* Most of a file is texts that were seen before, so they are hashed a word at a time. */
uint32_t *ts_frame_of_text(struct ts_frame_texts *texts, struct ts_input *input, const char *text,
                           size_t length)
{
    struct ts_frame_text wanted = {.hash = length, .length = length, .location = TS_NONE};
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        wanted.hash = ts_hash(wanted.hash, word);
    }
    for (; at < length; at++)
        word = word << 8 | (uint8_t)text[at];
    for (wanted.hash = ts_hash(wanted.hash, word);; wanted.hash++) {
        uint32_t index = ts_intern(&texts->known, &wanted, hash);
        struct ts_frame_text *known = &texts->known.items[index];
        if (!known->text) {
            if (!texts->strings)
                texts->strings = g_string_chunk_new(1 << 16);
            known->text = g_string_chunk_insert_len(texts->strings, text, (gssize)length);
            texts->bytes += length;
            if (texts->bytes > TS_MAX_NAME_BYTES || index > TS_MAX_LOCATIONS / 2)
                ts_input_fail(input, "there are more names than the limit of 4 million or 512 MiB");
        }
        if (known->length == length && !memcmp(known->text, text, length))
            return &known->location;
    }
}

void ts_frame_texts_deinit(struct ts_frame_texts *texts)
{
    ts_intern_deinit(&texts->known.table);
    g_clear_pointer(&texts->strings, g_string_chunk_free);
}

void ts_input_push_frame(struct ts_input *input, GArray *stack, uint32_t location)
{
    g_array_append_val(stack, location);
    if (stack->len > TS_MAX_TREE_FRAMES)
        ts_input_fail(input, "the stack has more than the limit of 30 million frames");
}

void ts_stack_adder_init(struct ts_stack_adder *adder, struct ts_profile *profile,
                         struct ts_input *input)
{
    *adder =
        (struct ts_stack_adder){profile, input, .path = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
                                .ended = g_array_new(FALSE, TRUE, sizeof(bool))};
}

void ts_stack_adder_deinit(struct ts_stack_adder *adder)
{
    g_array_unref(adder->path);
    g_array_unref(adder->ended);
    ts_column_clear(&adder->totals);
}

bool ts_count_amount(struct ts_stack_adder *adder, uint32_t metric, uint64_t amount)
{
    if (amount > TS_MAX_TOTAL - ts_column_at(&adder->totals, metric))
        return ts_input_fail(adder->input, "the counts add up to more than the limit of 2^62");
    ts_column_add(&adder->totals, metric, amount);
    return true;
}

static bool count_repeats(struct ts_stack_adder *adder, uint32_t node, size_t frames)
{
    if (node >= adder->ended->len)
        g_array_set_size(adder->ended, 2 * (node + 1));
    if (g_array_index(adder->ended, bool, node))
        adder->repeated_frames += MAX(frames, LEAST_REPEATED_FRAMES);
    g_array_index(adder->ended, bool, node) = true;
    return adder->repeated_frames <= TS_MAX_REPEATED_FRAMES ||
           ts_input_fail(adder->input,
                         "its repeated stacks have more than the limit of 200 million "
                         "frames; add up equal stacks first");
}

uint32_t ts_add_stack(struct ts_stack_adder *adder, uint32_t thread, const uint32_t *locations,
                      size_t count)
{
    struct ts_profile *profile = adder->profile;
    if (!count)
        return ts_add_stack(adder, thread, (uint32_t[]){ts_profile_unknown(profile)}, 1);
    size_t known = MIN(adder->path->len, count + 1), depth = 1;
    uint32_t *path = (uint32_t *)g_array_set_size(adder->path, count + 1)->data;
    if (known && path[0] == ts_profile_thread(profile, thread)->root)
        while (depth < known && profile->nodes.items[path[depth]].location == locations[depth - 1])
            depth++;
    path[0] = ts_profile_thread(profile, thread)->root;
    for (; depth <= count; depth++) {
        uint32_t before = profile->nodes.count, location = locations[depth - 1];
        path[depth] = ts_profile_child(profile, path[depth - 1], location);
        if (path[depth] != before)
            continue;
        bool raw = profile->locations.items[location].frame == TS_NONE;
        adder->frames += raw ? 1 : 1 + ts_location_frame(profile, location)->depth;
        if (adder->frames > TS_MAX_TREE_FRAMES) {
            ts_input_fail(adder->input,
                          "the merged stacks have more than the limit of 30 million frames");
            g_array_set_size(adder->path, 0);
            return TS_NONE;
        }
    }
    bool fits = ts_input_check_amounts(adder->input, profile) &&
                (adder->expects_repeats || count_repeats(adder, path[count], count));
    return fits ? path[count] : TS_NONE;
}

enum ts_location_kind ts_kind_of_name(const char *name, enum ts_location_kind otherwise)
{
    static const char *const markers[] = {TS_COROUTINE,   TS_TAIL_CALL, TS_WAITING, TS_RUNNABLE,
                                          TS_NOT_SAMPLED, TS_FOLDED,    TS_OTHER,   NULL};
    if (*name != '[')
        return otherwise;
    g_autofree char *reason = ts_cut_reason(name);
    if (reason)
        return TS_LOCATION_CUT;
    return g_strv_contains(markers, name) ? TS_LOCATION_MARKER : otherwise;
}

enum ts_location_kind ts_kind_called(const char *word)
{
    for (enum ts_location_kind kind = 0; kind < TS_LOCATION_KINDS; kind++)
        if (g_str_equal(word, ts_location_kind_names[kind]))
            return kind;
    return TS_LOCATION_NATIVE;
}
