/* What a return address leads back to: a call, or something that was planted on the stack. */
#pragma once

#include "core/values/code.h"

/* Whether a call ends at `place`. `callee` is its destination, or address 0 if it is indirect. */
bool ts_call_before(struct ts_code *code, struct ts_place place, struct ts_place *callee);

/* If the code at `place` ends a signal handler, gives the rule for the interrupted registers. With
 * `inside`, `place` may be any instruction of it, not only the first. */
bool ts_signal_rule(struct ts_code *code, struct ts_place place, bool inside,
                    struct ts_rule_buffer *out);

/* While the kernel runs the trampoline's system call, the thread's pc is just past that. */
bool ts_signal_rule_past_end(struct ts_code *code, struct ts_place place,
                             struct ts_rule_buffer *out);

/* Whether `place` is where a coroutine's body would return to. After a call, only makecontext's
 * trampoline counts: a thread's root also makes a call and exits. */
bool ts_ends_coroutine(struct ts_code *code, struct ts_place place, bool follows_call);
