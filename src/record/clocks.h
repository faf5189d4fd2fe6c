/* The recorder's clocks, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define TS_NS_PER_US UINT64_C(1000)
#define TS_NS_PER_MS UINT64_C(1000000)
#define TS_NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t ts_clock_ns(clockid_t clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * TS_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

/* The clock of every sample. */
static inline uint64_t ts_now(void)
{
    return ts_clock_ns(CLOCK_MONOTONIC);
}

/* The calling thread's CPU time, by which chores are kept to a share of ours whatever the load. */
static inline uint64_t ts_own_time(void)
{
    return ts_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* `a` less `b`, or 0. */
static inline uint64_t ts_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}
