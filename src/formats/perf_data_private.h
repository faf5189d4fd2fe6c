/* What the parts of the perf.data reader share. The format is described in the Linux sources, in
 * tools/perf/Documentation/perf.data-file-format.txt. */
#pragma once

#include "profile/profile.h"
#include "samples/record_queue.h"
#include "samples/source.h"

enum { TS_PERF_MAX_EVENTS = 1 << 16, TS_PERF_BLOCK_SIZE = 512 << 10 };

struct ts_perf_event {
    struct ts_perf_layout layout; /* It comes first, so a record's layout leads to its event. */
    char *name;                   /* Or NULL. */
    uint64_t type, config;
    uint64_t period; /* What each sample stands for, or 0 if that varies. */
    bool is_clock, inherits;
    uint32_t stack_size;

    uint32_t metric; /* TS_NONE until it has one. */
    uint64_t samples;
};

struct ts_perf_id {
    uint64_t id;
    struct ts_perf_event *event;
};

/* What a counter read at its last sample. */
struct ts_perf_counter {
    uint64_t id, tid;

    uint64_t value;
};

/* Records from a pipe or the decompressor. It is held by its stream, and by each of its records
 * until that has been used. */
struct ts_perf_block {
    size_t references;
    size_t *held_bytes;
    uint8_t bytes[TS_PERF_BLOCK_SIZE]; /* Several times the longest record. */
};

/* `block` may be NULL. */
static inline void ts_perf_block_release(struct ts_perf_block *block)
{
    if (block && !--block->references) {
        *block->held_bytes -= sizeof *block;
        g_free(block);
    }
}

struct ts_perf_reader {
    struct ts_source source;
    const char *path;
    bool big_endian;
    int64_t written_us; /* When the file was, since 1970. 0 for a pipe. */
    struct ts_profile *profile;

    /* From the header. */
    GPtrArray *events; /* struct ts_perf_event */
    TS_INTERNED(struct ts_perf_id) ids;
    bool same_host; /* Its machine has the name of this one. */
    bool is_split;  /* Its samples are in other files beside it. */

    /* Of the records. */
    GPtrArray *inputs;
    struct ts_record_queue *queue;
    size_t held_bytes;   /* In blocks. */
    uint64_t done, size; /* Bytes of all inputs. The size is 0 for a pipe. */
    uint64_t lost_in_rings, lost_in_all, malformed;
    const char *damage; /* Why reading stopped early, or NULL. */
    int read_error;     /* An errno. */

    /* Of the samples. */
    bool sampling;                          /* Some have been submitted. */
    uint64_t first_sample, last_sample;     /* Times. */
    uint64_t total;                         /* Of all amounts. */
    uint64_t cut_by_size, cut_elsewhere;    /* Samples whose copies lacked some memory. */
    uint64_t no_rule, no_rule_in_generated; /* Samples that were cut for want of one. */
    TS_INTERNED(struct ts_perf_counter) counters;
    GArray *amounts;      /* struct ts_amount, of the sample in hand */
    GHashTable *deferred; /* By thread. */
    size_t deferred_bytes;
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
struct ts_perf_event *ts_perf_event_with_id(const struct ts_perf_reader *reader, uint64_t id);

/* In perf_data_samples.c. */

void ts_perf_samples_init(struct ts_perf_reader *reader);
void ts_perf_samples_deinit(struct ts_perf_reader *reader);

/* Uses the next record in time order, and takes over a reference to its block. */
void ts_perf_use_record(struct ts_perf_reader *reader, const struct ts_perf_record *record,
                        struct ts_perf_block *block);

/* Submits the samples whose user chains never came. */
void ts_perf_end_samples(struct ts_perf_reader *reader);

/* In perf_data_records.c. */

/* Both keep the bytes or the descriptor until `inputs` is freed. `head` has the records, if any,
 * that were read from the pipe already. */
void ts_perf_add_file(struct ts_perf_reader *reader, GBytes *file, struct ts_reader records);
void ts_perf_add_pipe(struct ts_perf_reader *reader, struct ts_reader head, int descriptor);
void ts_perf_input_destroy(void *data);

/* Reads and uses some more records. False once all have been used. */
bool ts_perf_read_more(struct ts_perf_reader *reader);
