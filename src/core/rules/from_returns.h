/* The return analysis: a rule from following the code at a pc to its returns. It needs no function
 * start.
 */
#pragma once

#include "core/values/code.h"

struct ts_returns_request {
    struct ts_place place;
    bool past_calls;        /* If no path without calls returns, try those with. */
    bool is_return;         /* A call has just returned there. */
    struct ts_range bounds; /* As in ts_walk_request. */
    uint64_t tail_jump;     /* As in ts_walked. */
};

enum ts_returns_result { TS_RETURNS_FOUND, TS_RETURNS_NONE, TS_RETURNS_AMBIGUOUS };

enum ts_returns_result ts_rule_from_returns(struct ts_code *code,
                                            const struct ts_returns_request *from,
                                            struct ts_rule_buffer *out);
