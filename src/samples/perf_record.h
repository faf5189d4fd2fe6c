/* The records that perf events write, in a live ring or in a perf.data file. */
#pragma once

#include <linux/perf_event.h>

#include "core/base/reader.h"

/* Linux 6.19 added these. A chain that ends with the marker and a cookie has its user part in a
 * later record with the same cookie. */
#define TS_PERF_CONTEXT_USER_DEFERRED ((uint64_t)-640)
enum { TS_PERF_RECORD_CALLCHAIN_DEFERRED = 22 };

/* What an event's attributes say about the form of its records. */
struct ts_perf_layout {
    uint64_t sample_type, read_format, branch_sample_type;
    uint64_t user_registers; /* sample_regs_user */
    uint64_t period;         /* Of samples that do not hold their own. */
    bool sample_id_all;
    bool no_user_chain; /* exclude_callchain_user */
    bool big_endian;
};

/* For an event of this machine. */
struct ts_perf_layout ts_perf_layout_of(const struct perf_event_attr *attr);

struct ts_perf_sample {
    uint64_t pc, period;
    struct ts_reader counts;    /* The values of PERF_SAMPLE_READ: see ts_perf_next_count. */
    struct ts_reader raw;       /* A tracepoint's fields, or a BPF program's output. */
    struct ts_reader chain;     /* 8-byte words, leaf first, among PERF_CONTEXT_* markers. */
    struct ts_reader registers; /* An 8-byte word for each bit of the layout's mask, or empty. */
    struct ts_reader stack;     /* The part of the copy that the kernel filled. */
    uint8_t word_size;          /* Of the thread, or 0 if it has no user registers. */
};

struct ts_perf_mapping {
    uint64_t start, size, offset;
    uint64_t inode; /* 0 if it is not known. */
    uint32_t major, minor;
    const char *path;
    struct ts_reader build_id; /* Empty if it is not known. */
    bool executable;
};

/* It points into the bytes that it was parsed from. */
struct ts_perf_record {
    const struct ts_perf_layout *layout;
    uint32_t type; /* enum perf_event_type */
    uint16_t misc;
    int32_t pid, tid; /* -1 where the record does not say. */
    uint64_t time;    /* 0 where the record does not say. */
    uint64_t id;      /* Of the event. Likewise. */
    uint32_t cpu;     /* Likewise. */
    union {
        struct ts_perf_sample sample;   /* SAMPLE */
        struct ts_perf_mapping mapping; /* MMAP and MMAP2 */
        const char *name;               /* COMM */
        struct {
            int32_t pid, tid;
        } parent; /* FORK and EXIT */
        struct {
            uint64_t cookie;
            struct ts_reader chain;
        } deferred;    /* CALLCHAIN_DEFERRED */
        uint64_t lost; /* LOST and LOST_SAMPLES */
    };
};

/* `bytes` holds a whole record, header first, at any alignment. False if it is malformed. */
bool ts_perf_record_parse(const struct ts_perf_layout *layout, const void *bytes, size_t size,
                          struct ts_perf_record *out);

struct ts_perf_count {
    uint64_t value, id;
};

/* Steps through a sample's `counts`, one event of its group at a time. */
bool ts_perf_next_count(const struct ts_perf_layout *layout, struct ts_reader *counts,
                        struct ts_perf_count *out);

/* Whether a sample's user chain comes later, and if so with which cookie. */
bool ts_perf_sample_is_deferred(const struct ts_perf_sample *sample, uint64_t *cookie);

static inline bool ts_perf_record_in_kernel(const struct ts_perf_record *record)
{
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    return mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;
}
