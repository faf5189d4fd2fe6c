/* What one function does with the stack: its own frame, and what it calls at which depth. */
#pragma once

#include "depth/target.h"
#include "depth/walked_file.h"

struct ts_stack_call {
    struct ts_call_target target;
    uint64_t from;
    uint64_t depth; /* What the callee's use adds to. */
    bool through_pointer;
};

/* Sizes count from the caller's sp, so they include a return address that a call pushes. */
struct ts_stack_usage {
    uint64_t frame;
    GArray *calls;         /* struct ts_stack_call */
    GArray *taken;         /* struct ts_call_target: what may be code whose address it uses. */
    const char *unbounded; /* Why its own frame has no bound, or NULL. */
    uint64_t unbounded_at;
};

/* `parts` holds the struct ts_range of each part if `entry` starts a function, and is otherwise
 * NULL. */
void ts_stack_usage_init(struct ts_stack_usage *usage, struct ts_walked_file *file,
                         struct ts_place entry, const GArray *parts);
void ts_stack_usage_deinit(struct ts_stack_usage *usage);
