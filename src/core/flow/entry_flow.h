/* ts_walk, for those in this folder who also want the state at each instruction. */
#pragma once

#include "core/flow/flow.h"

/* `flow` is the solved flow, for replaying. */
bool ts_walk_keeping_flow(struct ts_code *code, const struct ts_walk_request *request,
                          struct ts_walk *out, struct ts_flow **flow);

/* A request that stops at the functions that are known to start. */
struct ts_walk_request ts_request_for(struct ts_code *code, struct ts_place entry,
                                      struct ts_range bounds);
