/* What happens where paths meet: their states merge, or one of them is shown to be false. */
#pragma once

#include "core/flow/nodes.h"

/* Lets `state` flow from a node to a place. */
void ts_flow_edge(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_place to);

/* As ts_flow_edge. `from` is NULL at the start. */
void ts_flow_into(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_flow_node *node);

/* The latest call on the paths to both of two calls, or 0. All three are nodes' numbers. */
uint32_t ts_flow_common_call(const struct ts_flow *flow, uint32_t a, uint32_t b);

/* Takes a call not to return. If its false return `has_spread`, the pass must start again. */
void ts_flow_mark_no_return(struct ts_flow *flow, struct ts_flow_node *call, bool has_spread);

/* Where sp is found one word too low: infers that the latest call of unseen code was
 * of a function that returns a structure. False if there is none. */
bool ts_flow_infer_pop(struct ts_flow *flow, const struct ts_state *state);
