/* How a function that was called comes, by tail calls, to be running another's code. */
#pragma once

#include "core/values/code.h"

enum { TS_MAX_HOPS = 6 };

struct ts_route {
    /* The entries of those certain to be on it, the called one first. */
    uint64_t hops[TS_MAX_HOPS];
    uint8_t hop_count;     /* 0 if the code is the called function's own. */
    bool found;            /* Some route is in the code. */
    bool possible;         /* If not, there is proof that there is none. */
    bool has_unnamed_hops; /* More functions certainly follow the last in `hops`. */
};

/* From `called` to the code at `address`, whose function's entry is `function`. Both are 0 for code
 * in another image. NULL if an arena is full. */
const struct ts_route *ts_route(struct ts_code *code, struct ts_place called, uint64_t function,
                                uint64_t address);
