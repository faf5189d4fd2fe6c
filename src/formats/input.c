#include "formats/input.h"

#include "base/progress.h"

#include <errno.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 17 };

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
