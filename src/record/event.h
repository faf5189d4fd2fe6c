/* What is counted between one sample and the next. */
#pragma once

#include "record/record.h"

#include <linux/perf_event.h>
#include <time.h>

enum { TS_NS_PER_US = 1000, TS_NS_PER_SECOND = 1000000000 };

/* The calling thread's CPU time, by which we keep chores to a share of ours whatever the load. */
static inline int64_t ts_own_time_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (int64_t)time.tv_sec * G_USEC_PER_SEC + time.tv_nsec / TS_NS_PER_US;
}

struct ts_sampled_event {
    const char *name;
    uint32_t type;
    uint64_t config;
    uint64_t period; /* In nanoseconds, for a clock. */
    bool is_clock;
};

bool ts_sampled_event_init(struct ts_sampled_event *event, const struct ts_record_options *options,
                           GError **error);

/* Attributes that sample it, with nothing in the samples. */
struct perf_event_attr ts_sampled_event_attr(const struct ts_sampled_event *event);

/* perf_event_open(2), closed on exec. */
int ts_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu);

/* Why the kernel gave this errno for the event, and what to do about it. */
char *ts_perf_refusal(const struct ts_sampled_event *event, int cause);
