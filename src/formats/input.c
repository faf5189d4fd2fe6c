#include "formats/input.h"

#include "base/progress.h"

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
    while (ts_input_fill(input, 1)) {
        if (++input->line > TS_MAX_LINES)
            ts_input_fail(input, "there are more lines than the limit");
        size_t length = line_length(input);
        if (input->error)
            break;
        char *start = input->at, *end = start + length;
        input->at = end + (end < input->end) + (end[0] == '\r' && end[1] == '\n');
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

void ts_stack_adder_init(struct ts_stack_adder *adder, struct ts_profile *profile,
                         struct ts_input *input)
{
    *adder = (struct ts_stack_adder){profile, input,
                                     .path = g_array_new(FALSE, FALSE, sizeof(uint32_t))};
}

void ts_stack_adder_deinit(struct ts_stack_adder *adder)
{
    g_array_unref(adder->path);
}

bool ts_add_stack(struct ts_stack_adder *adder, uint32_t thread, const uint32_t *locations,
                  size_t count, uint64_t weight)
{
    struct ts_profile *profile = adder->profile;
    if (!count) {
        uint32_t unknown =
            ts_profile_named_location(profile, TS_NONE, 0, TS_LOCATION_NATIVE, "[unknown]");
        return ts_add_stack(adder, thread, &unknown, 1, weight);
    }
    if (weight > TS_MAX_TOTAL - adder->total)
        return ts_input_fail(adder->input, "the counts add up to more than the limit of 2^62");
    adder->total += weight;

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
        if (adder->frames > TS_MAX_TREE_FRAMES)
            return ts_input_fail(adder->input,
                                 "the merged stacks have more than the limit of 30 million frames");
    }
    if (profile->nodes.items[path[count]].weight || !weight)
        adder->repeated_frames += MAX(count, LEAST_REPEATED_FRAMES);
    ts_profile_add_weight(profile, path[count], weight);
    return adder->repeated_frames <= TS_MAX_REPEATED_FRAMES ||
           ts_input_fail(adder->input,
                         "its repeated stacks have more than the limit of 200 million "
                         "frames; add up equal stacks first");
}

enum ts_location_kind ts_kind_of_name(const char *name, enum ts_location_kind otherwise)
{
    static const char *const markers[] = {"[coroutine]", "[tail call]", "[other]", "[waiting]",
                                          NULL};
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
