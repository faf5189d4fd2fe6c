/* What a jump to a known place, and an exit from the function, do to the dataflow. */
#pragma once

#include "core/flow/nodes.h"

/* Whether going to `place` with no frame leaves for another function, and not for a shared
 * epilogue. */
bool ts_flow_leaves_for(const struct ts_flow *flow, struct ts_place place);

void ts_step_set_destination(struct ts_flow_node *node, enum ts_step_kind kind,
                             struct ts_place place);

/* Notes that control leaves the function here, for `destination`. */
void ts_flow_exit(struct ts_flow *flow, struct ts_flow_node *node, const struct ts_state *state,
                  struct ts_value destination);

/* `callee` is all zeroes if it is not known. With `certain`, the step confirms the entry. */
void ts_flow_tail_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                       struct ts_place callee, bool certain);

/* Whether sp and the return address are as on entry. If so, the step gets TS_STEP_FRAMELESS. */
bool ts_flow_mark_if_frameless(struct ts_flow *flow, struct ts_flow_node *node,
                               const struct ts_state *state);

/* A jump to a known place: an edge, or else a tail call. */
void ts_flow_jump(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                  struct ts_place to);
