/* The entry analysis: dataflow from a function's entry over every instruction that it reaches. */
#pragma once

#include "core/flow/callees.h"
#include "core/flow/step.h"

enum { TS_MAX_FUNCTION_INSTRUCTIONS = 1 << 20 };

/* The step whose bytes hold `address`, or NULL. */
const struct ts_step *ts_walk_step_at(const struct ts_walk *walk, uint64_t address);

/* False if an arena is full or the function is over the limit. Takes from code->scratch, and leaves
 * releasing it to the caller. */
bool ts_walk(struct ts_code *code, const struct ts_walk_request *request, struct ts_walk *out);
