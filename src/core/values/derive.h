/* From what a state holds to a frame rule. */
#pragma once

#include "core/values/execute.h"

/* For the entry analysis: where the entry's sp, return address and `wanted` registers are now.
 * Among registers, those in `lasting` are preferred. */
bool ts_derive_from_entry(const struct ts_machine *machine, const struct ts_state *state,
                          uint64_t wanted, uint64_t lasting, struct ts_rule_buffer *out);

/* Whether the entry's sp can be had from the registers and slots. */
bool ts_finds_frame(const struct ts_machine *machine, const struct ts_state *state);

/* For the return analysis: what the state at a return is, in terms of the registers at the start.
 */
bool ts_derive_from_return(const struct ts_machine *machine, const struct ts_state *state,
                           struct ts_value cfa, struct ts_value return_address,
                           struct ts_rule_buffer *out);

/* Keeps in `rule` only the registers on which `other` agrees. */
void ts_rule_keep_common(struct ts_rule_buffer *rule, const struct ts_rule *other);

/* A bit for each register that a rule reads. */
uint64_t ts_rule_inputs(const struct ts_rule *rule);

/* The one copy of a rule in code->cache, or NULL if that is full. */
const struct ts_rule *ts_rule_intern(struct ts_code *code, const struct ts_rule *rule);

/* The other way round: the value of an expression in a state of the entry analysis. */
struct ts_value ts_evaluate(struct ts_machine *machine, const struct ts_state *state,
                            const struct ts_expression *expression, struct ts_value cfa);

uint64_t ts_rule_hash(const struct ts_rule *rule);
