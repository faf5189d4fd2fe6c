/* What is counted between one sample and the next. */
#pragma once

#include "record/cpus.h"
#include "record/options.h"

#include <linux/perf_event.h>

enum { TS_MAX_EVENTS = 16, TS_EVENT_NAME_SIZE = 128 };

struct ts_sampled_event {
    char name[TS_EVENT_NAME_SIZE];
    uint32_t type;
    uint64_t config;
    uint64_t period; /* In nanoseconds, for a clock. */
    bool is_clock;
};

/* An event's place here is also its metric's in the profile. */
struct ts_sampled_events {
    struct ts_sampled_event items[TS_MAX_EVENTS];
    unsigned count;
    int clock; /* The place of CPU time, or -1. */
};

bool ts_sampled_events_init(struct ts_sampled_events *events,
                            const struct ts_record_options *options, GError **error);

/* Attributes that sample it, with nothing in the samples. `cpu` is NULL for any CPU. */
struct perf_event_attr ts_sampled_event_attr(const struct ts_sampled_event *event,
                                             const struct ts_cpu *cpu);

/* An event that counts nothing. */
struct perf_event_attr ts_dummy_attr(void);

/* perf_event_open(2), closed on exec. */
int ts_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, unsigned long flags);

/* 0 if such an event may be opened on a thread of ours, or else the errno. It is quick. */
int ts_perf_probe(const struct perf_event_attr *attr);

/* Why the kernel gave this errno for the event, and what to do about it. */
char *ts_perf_refusal(const struct ts_sampled_event *event, int cause);

/* The same as an error. Always false. */
bool ts_fail_perf(GError **error, const struct ts_sampled_event *event, int cause);
