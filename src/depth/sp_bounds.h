/* How far below the entry's sp a value can be, where dataflow knows no exact distance: after the
 * stack is realigned, inside a loop that probes it, and on a stack that the code sets up itself. */
#pragma once

#include "core/flow/nodes.h"

#include <glib.h>

struct ts_sp_bounds {
    const struct ts_machine *machine;
    bool never_returns;         /* So it may take another stack for good. */
    GHashTable *limits;         /* A term -> what it is at most so far below. */
    uint64_t stack_top;         /* A constant that sp is set to, or 0. */
    struct ts_value before_top; /* sp until then. */
    uint64_t low_half_at;       /* The instruction that may complete that constant. */
};

void ts_sp_bounds_init(struct ts_sp_bounds *bounds, const struct ts_machine *machine,
                       bool never_returns);
void ts_sp_bounds_deinit(struct ts_sp_bounds *bounds);

/* Takes in an instruction, with the states before and after its operations. */
void ts_sp_bounds_learn(struct ts_sp_bounds *bounds, const struct ts_flow_node *node,
                        const struct ts_state *before, const struct ts_state *after);

/* Ask once all instructions are taken in. False if there is no bound. */
bool ts_depth_of(const struct ts_sp_bounds *bounds, struct ts_value value, int64_t *depth);
