/* ts_walk, for those in this folder who also want the state at each instruction. */
#pragma once

#include "core/flow/flow.h"
#include "core/flow/walk.h"

/* `flow` is the solved flow, for replaying. */
bool ts_walk_keeping_flow(struct ts_code *code, const struct ts_walk_request *request,
                          struct ts_walk *out, struct ts_flow **flow);
