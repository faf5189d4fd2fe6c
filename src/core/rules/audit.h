/* Judges a table's rules by the values that the entry analysis tracks. */
#pragma once

#include "core/flow/walk.h"
#include "core/functions/extents.h"

enum ts_agreement { TS_AGREE, TS_DISAGREE, TS_INCOMPARABLE };

/* Whether `claim`, a rule from a table, gives the right CFA and return address at each step of a
 * function, judged by the values that the entry analysis tracks, not by the form of the rule. */
struct ts_verdict {
    uint8_t cfa, return_address; /* enum ts_agreement */
    uint64_t wrong_registers;    /* Preserved registers that the claim recovers wrongly. */
};

/* Calls `judged` for each instruction of `function` that the entry analysis reaches and for which
 * `claim` gives a rule, in no set order. False if the walk fails or the code contradicts the entry.
 */
struct ts_audit {
    void *context;
    bool (*claim)(void *context, uint64_t address, struct ts_rule_buffer *out);
    void (*judged)(void *context, const struct ts_step *step, const struct ts_rule *claim,
                   struct ts_verdict verdict);
};
bool ts_audit_function(struct ts_code *code, const struct ts_function *function,
                       const struct ts_audit *audit);

/* The same for a flow that is solved, with rules. A claim is asked for once in each `row`. */
struct ts_flow;
bool ts_audit_flow(struct ts_flow *flow, const struct ts_audit *audit);
