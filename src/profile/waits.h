/* Which of the program's own functions wait, and in what. */
#pragma once

#include "profile/profile.h"

struct ts_wait {
    /* The last one that is not the kernel's or a standard library's. TS_NONE in a kernel thread. */
    uint32_t function;
    uint32_t callee; /* What it called, or TS_NONE. */
    uint32_t is_runnable;

    uint64_t weight;
};

/* An array of struct ts_wait, the longest first, from the stacks that end in [waiting] or
 * [runnable]. */
GArray *ts_waits_of(const struct ts_profile *profile);
