/* The way out: a rule from following the code at a pc to its returns. It needs no function start.
 */
#pragma once

#include "core/analysis/code.h"

enum ts_way_out { TS_WAY_OUT_FOUND, TS_WAY_OUT_NONE, TS_WAY_OUT_AMBIGUOUS };

/* `bounds` is as in ts_walk_request. `tail_jump` is 0, or as in struct ts_walked. */
enum ts_way_out ts_way_out(struct ts_code *code, struct ts_place place, struct ts_range bounds,
                           uint64_t tail_jump, struct ts_rule_buffer *out);
