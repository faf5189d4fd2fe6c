/* A profile's bytes or lines, inflated if it is gzipped. */
#pragma once

#include "formats/options.h"

#include <zlib.h>

enum {
    TS_MAX_RECORD_BYTES = 1 << 28, /* One line, or one pprof sample. */
    TS_MAX_LINES = 1 << 27,
};
#define TS_MAX_INFLATED_BYTES (UINT64_C(4) << 30)

struct ts_input {
    const char *path;
    const struct ts_read_options *options;
    char *at, *end;                      /* The bytes in hand. Readers move `at`. */
    unsigned line;                       /* The number of the latest line, or 0. */
    bool starts_with_tab, follows_blank; /* Of the latest line. */
    GError *error; /* The first failure. After one, the file seems to have ended. */

    /* Private. */
    gzFile file;
    char *buffer, *task;
    size_t capacity;
    uint64_t size, inflated;
    bool ended;
};

/* Takes a descriptor that can seek. */
void ts_input_init(struct ts_input *input, int descriptor, const char *path,
                   const struct ts_read_options *options);
void ts_input_deinit(struct ts_input *input);
void ts_input_rewind(struct ts_input *input);

/* Has at least `size` bytes in hand, if there are so many. Returns how many are. */
size_t ts_input_fill(struct ts_input *input, size_t size);

/* The next line that is not blank, with no white space at its ends, or NULL. The caller may change
 * it. It lasts until the next call. */
char *ts_input_line(struct ts_input *input);

/* Counts a name that the file only refers to towards its inflated size, as if it were spelled out
 * there. Returns `name`, or "" once that is over the limit. */
const char *ts_input_spell(struct ts_input *input, const char *name);

/* Records a failure, after the file's name and the line's number. Always false. */
bool ts_input_fail(struct ts_input *input, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline const char *ts_skip_spaces(const char *text)
{
    while (g_ascii_isspace(*text))
        text++;
    return text;
}

/* Reads a decimal number of at most TS_MAX_TOTAL, and moves `*text` past it. */
bool ts_parse_count(const char **text, uint64_t *out);

struct ts_reader_format {
    /* Whether the bytes in hand begin a file of this format. */
    bool (*recognize)(const char *head, size_t size);
    /* Sets input->error if it fails. */
    void (*read)(struct ts_input *input, struct ts_profile *profile);
};
