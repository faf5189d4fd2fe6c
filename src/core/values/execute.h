/* What an instruction, a condition or a callee does to a state. */
#pragma once

#include "core/values/state.h"

/* Runs an instruction's operations, whatever its condition. `link` says whether to run those that
 * leave a return address. */
void ts_state_run(struct ts_machine *machine, struct ts_state *state,
                  const struct ts_instruction *instruction, bool link);

/* Learns from the fact that `condition` holds of a flag set. */
void ts_state_assume(struct ts_machine *machine, struct ts_state *state, unsigned flag_set,
                     enum ts_condition condition);

/* The effect of a callee that has returned. */
void ts_state_after_call(struct ts_machine *machine, struct ts_state *state,
                         struct ts_summary callee);

/* The word at `address`. Blurred if it is not known. */
struct ts_value ts_state_word(struct ts_machine *machine, const struct ts_state *state,
                              struct ts_value address);

/* Where a function entered in this state would return to. */
struct ts_value ts_state_link(struct ts_machine *machine, const struct ts_state *state);

/* Whether sp and the return address are as they were on entry. */
bool ts_state_is_frameless(struct ts_machine *machine, const struct ts_state *state);
