/* What the parts of the perf.data reader share. The format is described in the Linux sources, in
 * tools/perf/Documentation/perf.data-file-format.txt. */
#pragma once

#include "formats/perf_data.h"
#include "samples/record_queue.h"
#include "samples/unwinders.h"

#include <zstd.h>

enum { TS_PERF_PIPE_HEADER_SIZE = 16, TS_PERF_MAX_EVENTS = 1 << 16 };

struct ts_perf_event {
    struct ts_perf_layout layout;
    char *name;         /* Or NULL. */
    uint64_t period_ns; /* 0 unless it counts CPU time. */
    uint32_t stack_size;
    uint64_t samples;
};

struct ts_perf_id {
    uint64_t id;
    struct ts_perf_event *event;
};

/* Bytes on their way to becoming records, from a pipe or the decompressor. */
struct ts_perf_stream {
    struct ts_perf_block *block;
    size_t taken, filled; /* Of the block. */
    uint64_t to_skip;     /* What is left of the data that follows some records. */
    bool is_inflated;
};

struct ts_perf_reader {
    const char *path;
    char *task;             /* For the line that shows progress. */
    const char *only_event; /* Or NULL for all. */
    bool big_endian;
    struct ts_profile *profile;
    struct ts_samples *samples;
    struct ts_unwinders *pool; /* From the first sample on. */

    GPtrArray *events; /* struct ts_perf_event */
    TS_INTERNED(struct ts_perf_id) ids;
    bool same_host; /* Its machine has the name of this one. */
    bool is_split;  /* Its samples are in other files beside it. */

    struct ts_record_queue *queue;
    size_t held_bytes;          /* In blocks. */
    uint64_t latest, round_end; /* The latest time so far, and as of the last round's end. */
    ZSTD_DCtx *decompressor;
    struct ts_perf_stream inflated;
    uint64_t compressed_bytes, inflated_records;

    uint64_t first_sample, last_sample; /* Times. */
    uint64_t lost_in_rings, lost_in_all, malformed;
    const char *damage; /* Why reading stopped early, or NULL. */
};

/* In perf_data_header.c. */

/* Reads the events and features of a whole file, and gives the part that holds its records. */
bool ts_perf_read_file_header(struct ts_perf_reader *reader, struct ts_reader file,
                              struct ts_reader *records, GError **error);

/* A pipe has records in place of the header. This ignores those of other types. */
void ts_perf_read_header_record(struct ts_perf_reader *reader, uint32_t type,
                                struct ts_reader record);

/* The event that wrote a record, or NULL if none is known yet. */
struct ts_perf_event *ts_perf_event_of(const struct ts_perf_reader *reader, uint32_t type,
                                       struct ts_reader body);

bool ts_perf_event_is_wanted(const struct ts_perf_reader *reader,
                             const struct ts_perf_event *event);

/* In perf_data_records.c. */

/* Takes in records whose bytes stay until ts_perf_finish_records. */
void ts_perf_read_records(struct ts_perf_reader *reader, struct ts_reader records);

/* Takes in the records in `head`, and those that follow on `descriptor`. */
bool ts_perf_read_pipe(struct ts_perf_reader *reader, struct ts_reader head, int descriptor,
                       GError **error);

/* Uses the records that are still waiting, and frees what held them. */
void ts_perf_finish_records(struct ts_perf_reader *reader);
