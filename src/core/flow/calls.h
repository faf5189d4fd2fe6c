/* What a call instruction does to the dataflow. It may turn out to be a jump, a switch or a way to
 * read the pc. */
#pragma once

#include "core/flow/nodes.h"

/* `callee` is all zeroes if it is not known. The operations that leave the return address have not
 * run on `state`. True if control goes on to the next instruction. */
bool ts_flow_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                  struct ts_place callee);
