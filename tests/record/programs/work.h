/* Ways for a test program to spend its time. */
#pragma once

#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noinline, used))

/* More than a stack copy holds. */
enum { DEEP_BYTES = 100 << 10, FRAME_BYTES = 1 << 10 };

static inline double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Uses this much of the thread's CPU time, nearly all in user mode. */
static KEEP void burn(double seconds)
{
    double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int i = 0; i < 200000; i++)
            __asm__ volatile("");
}

static KEEP void descend(int levels, double seconds)
{
    volatile char frame[FRAME_BYTES];
    frame[0] = 0;
    if (levels)
        descend(levels - 1, seconds);
    else
        burn(seconds);
    frame[1] = frame[0];
}

static inline void burn_deep(double seconds)
{
    descend(DEEP_BYTES / FRAME_BYTES, seconds);
}

static inline double argument(int count, char **arguments, int index, double otherwise)
{
    return index < count ? strtod(arguments[index], NULL) : otherwise;
}
