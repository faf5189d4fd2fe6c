/* The way out: a rule from following the code at a pc to its returns. It needs no function start.
 */
#pragma once

#include "core/values/code.h"

struct ts_way_out_request {
    struct ts_place place;
    bool past_calls;        /* If no path without calls returns, try those with. */
    bool is_return;         /* A call has just returned there. */
    struct ts_range bounds; /* As in ts_walk_request. */
    uint64_t tail_jump;     /* As in ts_walked. */
};

enum ts_way_out { TS_WAY_OUT_FOUND, TS_WAY_OUT_NONE, TS_WAY_OUT_AMBIGUOUS };

enum ts_way_out ts_way_out(struct ts_code *code, const struct ts_way_out_request *from,
                           struct ts_rule_buffer *out);
