/* Dataflow from one place over all the code that it reaches. The entry analysis and the return
 * analysis are both this. */
#pragma once

#include "core/flow/passes.h"

/* In code->scratch, like all that it makes. NULL if that is full. */
struct ts_flow *ts_flow_create(struct ts_code *code, const struct ts_walk_request *request,
                               bool mid_function, uint32_t node_limit);

/* A request that stops at the functions that are known to start. */
struct ts_walk_request ts_request_for(struct ts_code *code, struct ts_place entry,
                                      struct ts_range bounds);

/* Solves a flow from an entry, and fills in all of `walk` but its steps and references. Callees are
 * first taken as `first` says, and are summarised if the code does not check out. */
bool ts_flow_solve_from_entry(struct ts_flow *flow, enum ts_calls_policy first,
                              struct ts_walk *walk);
