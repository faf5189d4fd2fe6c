/* Compares unwound stacks with the true ones, and counts the outcomes. There is one in a process.
 */
#pragma once

#include "lockstep/shadow.h"
#include "space/walked_stack.h"

#include <stdio.h>

struct judged_thread;

struct judged_thread *judge_add_thread(const struct ts_abi *abi);

/* `stack` is what was unwound before the instruction of `now`. */
void judge_instruction(struct judged_thread *thread, const struct shadow_moment *now,
                       const struct ts_walked_stack *stack);

/* Writes a line for each outcome: its count, then "right", "switch", or "cut" or "wrong" and where.
 * "switch" is a stack that became the true one when a switch of stacks was complete. */
void judge_finish(FILE *out);
