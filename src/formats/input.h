/* What the readers share: a file's bytes or lines, inflated if it is gzipped, and the limits. */
#pragma once

#include "formats/formats.h"

#include <zlib.h>

enum {
    TS_MAX_RECORD_BYTES = 1 << 28, /* One line, or one pprof sample. */
    TS_MAX_LINES = 1 << 27,
    TS_MAX_TREE_FRAMES = 30 * 1000 * 1000, /* In the merged stacks, inlined ones included. */
    /* In stacks that were seen before, as a decompression bomb's are. Each counts as at least 16.
     */
    TS_MAX_REPEATED_FRAMES = 200 * 1000 * 1000,
    TS_MAX_LOCATIONS = 8 * 1000 * 1000,
    TS_MAX_NAME_BYTES = 1 << 29, /* Of all distinct names together. */
};
#define TS_MAX_INFLATED_BYTES (UINT64_C(4) << 30)

struct ts_input {
    const char *path;
    const struct ts_read_options *options;
    char *at, *end; /* The bytes in hand. Readers move `at`. */
    unsigned line;  /* The number of the latest line, or 0. */
    GError *error;  /* The first failure. After one, the file seems to have ended. */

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

/* Reads a decimal number of at most TS_MAX_TOTAL, and moves `*text` past it. */
bool ts_parse_count(const char **text, uint64_t *out);

/* Adds stacks to a profile within the limits. A stack shares work with the one before it. */
struct ts_stack_adder {
    struct ts_profile *profile;
    struct ts_input *input;

    /* Private. */
    GArray *path; /* The nodes of the latest stack, from its thread's root. */
    uint64_t frames, repeated_frames, total;
};

void ts_stack_adder_init(struct ts_stack_adder *adder, struct ts_profile *profile,
                         struct ts_input *input);
void ts_stack_adder_deinit(struct ts_stack_adder *adder);

/* `locations` are root first. An empty stack becomes [unknown]. */
bool ts_add_stack(struct ts_stack_adder *adder, uint32_t thread, const uint32_t *locations,
                  size_t count, uint64_t weight);

/* The kind of frame that a name such as [cut: REASON] or [coroutine] stands for, else `otherwise`.
 */
enum ts_location_kind ts_kind_of_name(const char *name, enum ts_location_kind otherwise);

/* The kind that ts_location_kind_names calls `word`. One from a later version is native. */
enum ts_location_kind ts_kind_called(const char *word);

struct ts_reader_format {
    /* Whether the bytes in hand begin a file of this format. */
    bool (*recognize)(const char *head, size_t size);
    /* Sets input->error if it fails. */
    void (*read)(struct ts_input *input, struct ts_profile *profile);
};

extern const struct ts_reader_format ts_pprof_reader, ts_callgrind_reader, ts_folded_reader;

/* Takes the descriptor, which can seek. `format` may be NULL, to tell it by the content. Locations
 * that the file does not name are left raw. */
struct ts_profile *ts_read_descriptor(int descriptor, const char *path,
                                      const struct ts_reader_format *format,
                                      const struct ts_read_options *options, GError **error);
