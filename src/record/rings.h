/* The perf events that copy stacks, and the ring on each CPU that they all write to. */
#pragma once

#include "record/event.h"
#include "samples/perf_record.h"

/* The most that a record has room for. The kernel takes the other fields' size off it. */
enum { TS_COPY_SIZE = 65528 };

struct ts_rings;

/* 0 if we may sample this event, in the `kernel` too or not, or else the errno. */
int ts_rings_probe(const struct ts_sampled_event *event, bool kernel);

struct ts_rings *ts_rings_create(const struct ts_sampled_event *event, bool kernel, GError **error);
void ts_rings_destroy(struct ts_rings *rings);

enum ts_cover {
    TS_COVER_FROM_EXEC,
    TS_COVER_NOW,
    TS_COVER_AGAIN, /* It may have inherited events already, so its time is not counted. */
};

/* Samples a thread, and all the threads and processes that it goes on to start. Keeps errno. */
bool ts_rings_cover(struct ts_rings *rings, pid_t tid, enum ts_cover how);

/* No more samples are taken, but those in the rings can still be read. */
void ts_rings_disable(struct ts_rings *rings);

/* Readable when some ring is filling up. */
int ts_rings_descriptor(const struct ts_rings *rings);

struct ts_ring_origin {
    unsigned cpu;
    uint64_t event_id; /* Of a sample's event, or of the one that it was inherited from. */
};

typedef void ts_record_reader(void *context, const struct ts_perf_record *record,
                              struct ts_ring_origin origin);

/* Shows `read` every record written so far, in time order. Times are of CLOCK_MONOTONIC. */
void ts_rings_drain(struct ts_rings *rings, ts_record_reader *read, void *context);

/* One more than the highest CPU in any origin. */
unsigned ts_rings_cpus(const struct ts_rings *rings);

/* As read(2) gives them for one event. */
struct ts_ring_totals {
    uint64_t events; /* Sampled or not. Nanoseconds, for a clock. */
    uint64_t lost;   /* Also the latest losses, which a ring reports only with its next record. */
};

struct ts_ring_totals ts_rings_totals(const struct ts_rings *rings);
