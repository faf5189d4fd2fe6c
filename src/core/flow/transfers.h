/* What a jump, call or return really is, judged by where control and the stack go. */
#pragma once

#include "core/flow/nodes.h"

/* Runs a node that transfers control, as taken. True if `state` then goes on to the next node. */
bool ts_flow_transfer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state);
