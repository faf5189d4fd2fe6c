/* Runs instructions one after another, from a node that has a state to the next join. */
#pragma once

#include "core/flow/nodes.h"

void ts_flow_run_block(struct ts_flow *flow, struct ts_flow_node *leader);

/* Whether only padding lies between a call and something that is no part of this function. */
bool ts_flow_call_ends_function(struct ts_flow *flow, struct ts_flow_node *node);
