/* Perf events, and the rings on each CPU that they write to.
 *
 * A sample takes 64 KB of a ring, however little of that is filled. So the news of threads and
 * mappings has rings of its own, where samples cannot crowd it out. */
#pragma once

#include "record/events.h"
#include "samples/perf_record.h"

struct ts_rings;

enum ts_ring_kind { TS_RING_NEWS, TS_RING_SAMPLES };

/* `attr` gives the form of the records. Each ring is as large as asked or, if we may not lock that
 * much, smaller. With a `sample_size` of 0, or with very little room, there is one for both kinds.
 * It starts a thread, so block the signals that end a recording first. */
struct ts_rings *ts_rings_create(const struct ts_cpus *cpus, const struct perf_event_attr *attr,
                                 size_t news_size, size_t sample_size, GError **error);
void ts_rings_destroy(struct ts_rings *rings);

/* For a crowd of busy threads, among which each reader has only one thread's share of a CPU.
 * Whichever runs first empties a ring. Calling it again does nothing. */
void ts_rings_add_readers(struct ts_rings *rings);

/* Has an event, which is on the CPU at `cpu` in the list, write to a ring. Takes over `descriptor`,
 * even on failure. Its records come back with `tag`. Keeps errno. */
bool ts_rings_add(struct ts_rings *rings, int descriptor, unsigned cpu, enum ts_ring_kind kind,
                  unsigned tag);

/* No more records are written, but those in the rings can still be read. */
void ts_rings_disable(struct ts_rings *rings);

/* Readable when many records are waiting. */
int ts_rings_descriptor(const struct ts_rings *rings);

/* Puts in time order the records that have been written by now. */
void ts_rings_gather(struct ts_rings *rings);

/* The next of those, if it is no later than `until`. It lasts until the next call. */
bool ts_rings_next(struct ts_rings *rings, uint64_t until, struct ts_perf_record *out);

/* The tag of the event that wrote a record. */
unsigned ts_rings_tag(const struct ts_rings *rings, const struct ts_perf_record *record);

/* Whether a LOST record may stand for news. */
bool ts_rings_lost_news(const struct ts_rings *rings);

/* As read(2) gives them, added up over the events with one tag. */
struct ts_ring_totals {
    uint64_t events; /* Sampled or not. */
    uint64_t lost;   /* Samples. 0 before Linux 6.0. */
};

struct ts_ring_totals ts_rings_totals(const struct ts_rings *rings, unsigned tag);
