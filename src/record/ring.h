/* One perf ring, and the records that have been copied out of it but not yet used. */
#pragma once

#include "samples/perf_record.h"

#include <glib.h>

struct ts_ring {
    int owner; /* An idle event of our own, so that the ring outlives any thread of the program. */

    /* Private. */
    size_t size;
    struct perf_event_mmap_page *control;
    uint8_t *data;
    GMutex lock;
    GQueue copies;
    size_t copied_bytes;
};

/* For g_free. A sample has only the filled part of its stack. */
struct ts_record_copy {
    GList link;
    const struct ts_ring *ring;
    size_t size;
    _Alignas(uint64_t) uint8_t bytes[];
};

/* `owner` is readable each time that another quarter has filled. Returns 0, or the errno. */
int ts_ring_open(struct ts_ring *ring, int cpu, size_t size);
void ts_ring_close(struct ts_ring *ring);

/* Copies the records out and gives their room back to the kernel, until `most_bytes` of copies are
 * waiting. Several threads may do so at once, and one that is preempted holds up no other. */
void ts_ring_empty(struct ts_ring *ring, const struct ts_perf_layout *layout, size_t most_bytes);

/* Hands over the copies, oldest first. */
GQueue ts_ring_take_copies(struct ts_ring *ring);
