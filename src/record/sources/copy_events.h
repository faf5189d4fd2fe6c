/* The perf events that copy stacks: on the threads that we follow, whose children inherit them, or
 * for -a and --cgroup on the CPUs. */
#pragma once

#include "record/recorder.h"
#include "record/rings.h"

/* The most that a record has room for. The kernel takes the other fields' size off it. */
enum { TS_COPY_SIZE = 65528 };

/* An event's tag in the rings is its place in the recorder's list. */
enum { TS_NEWS_TAG = TS_MAX_EVENTS };

struct ts_copy_events {
    struct ts_recorder *recorder;
    struct ts_rings *rings;
    struct perf_event_attr form; /* Of the records. */
    bool news_apart;             /* The news has events of its own, and so more descriptors. */
    bool keeps_periods;          /* See ts_copy_events_anchor. */
};

/* 0 if we may sample this event, in the `kernel` too or not, or else the errno. */
int ts_copy_events_probe(const struct ts_sampled_event *event, bool kernel);

/* `threads` is how many are to be covered. */
bool ts_copy_events_init(struct ts_copy_events *events, struct ts_recorder *recorder,
                         unsigned threads, GError **error);
void ts_copy_events_deinit(struct ts_copy_events *events);

/* Samples a thread, now or once it has called exec, and all that it goes on to start. With a `tid`
 * of -1 it samples the recorder's cgroup or machine. On failure errno is kept. */
bool ts_copy_events_cover(struct ts_copy_events *events, pid_t tid, bool from_exec, GError **error);

/* At a switch from a parent to its child, the kernel swaps their inherited events. What is left of
 * the parent's period then ends with the child, and a parent that starts many gets no samples. One
 * event that is not inherited stops that. Returns its descriptor, or -1 if none is needed. */
int ts_copy_events_anchor(const struct ts_copy_events *events, pid_t tid);
