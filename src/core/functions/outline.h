/* Where a function ends, from a walk that knows nothing of extents.
 *
 * The walk follows every jump that it cannot tell is a tail call. So a function is the run of steps
 * from its entry up to the first place that only a tail call could have led past. */
#pragma once

#include "core/functions/shape.h"

struct ts_function_bounds {
    uint64_t end;
    uint32_t instructions;
    uint8_t shape;     /* enum ts_shape */
    uint8_t last_kind; /* enum ts_step_kind */
    bool gave_up, has_leading_nop, changes_mode;
    bool returns, confirmed, jumps_indirectly, is_system_call_stub;
    bool ends_in_pool; /* Nothing of a function follows its last literals. */
    bool rejoins;      /* It jumps into the middle of the function before. */
    bool jumps_inside; /* As in ts_piece. */
    bool loses_track;  /* It has a frame and jumps to an unknown destination. */
};

/* The code that starts at `start`, as far as `limit` at most. `before` is the function that it
 * follows, or is empty. */
struct ts_function_bounds ts_outline(struct ts_code *code, struct ts_place start, uint64_t limit,
                                     struct ts_range before);
