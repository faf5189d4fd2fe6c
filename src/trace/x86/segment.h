/* Memory that we share with a traced program. It is a System V segment, which the program attaches
 * with one system call and no descriptor, and which vanishes with its last user. */
#pragma once

#include "base/error.h"
#include "core/base/bits.h"

struct ts_shared_segment {
    int id;
    size_t size;
    uint8_t *local;
    uint64_t remote; /* 0 until the program has attached it. */
};

static inline size_t ts_whole_pages(size_t size)
{
    enum { PAGE = 4096 };
    return (size + PAGE - 1) & -(size_t)PAGE;
}

bool ts_segment_init(struct ts_shared_segment *segment, size_t size, GError **error);
void ts_segment_deinit(struct ts_shared_segment *segment);

/* False for a thread in another IPC namespace. */
bool ts_shares_our_segments(pid_t tid);

/* Moves what it holds to a memfd that the program has made, for one that cannot see our segments.
 * `path` leads to that. The segment stays at the same address here. */
bool ts_segment_move(struct ts_shared_segment *segment, const char *path);

/* Copies only the pages that are in memory, to where there are zeroes. */
void ts_copy_used_pages(uint8_t *to, const uint8_t *from, size_t size);

static inline uint64_t ts_remote(const struct ts_shared_segment *segment, const void *local)
{
    return segment->remote + ((const uint8_t *)local - segment->local);
}
