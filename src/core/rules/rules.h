/* The frame rule at an address: the sources, weighed. */
#pragma once

#include "core/flow/walk.h"
#include "core/functions/extents.h"

/* A code address as a stack holds it. A return address stands for the call before it. */
struct ts_pc {
    uint64_t address;
    bool is_return;
};

/* An address inside the instruction that `pc` stands for: the one to look up names and rules by. */
static inline uint64_t ts_pc_inside(struct ts_pc pc)
{
    return pc.address - pc.is_return;
}

/* All that the unwinder needs to know of one pc. */
struct ts_site {
    const struct ts_rule *rule; /* NULL if no source gives one. */
    uint64_t function;          /* The entry of its function, or 0 if that is not known. */
    uint64_t callee;            /* For a return address after a direct call, its destination. */
    uint16_t callee_mode;
    bool follows_call;  /* For a return address: the instruction before is a call. */
    bool needs_proof;   /* The rule holds only if the caller is seen to call `function`. */
    bool certain, stub; /* As in ts_function. */
    bool confirmed; /* The entry analysis from `function` gave the rule, and the function's returns
                       fit. */
    bool switches;  /* `function` may leave on another stack. */
    bool starts_coroutine;  /* For a return address: it was planted under a coroutine. */
    bool may_be_new_thread; /* Just after `clone`: in the child, the rule does not hold. */
    bool disputed;          /* There is no rule because the sources disagree. */
};

/* Whether the code at a site resumes something that was interrupted. `site` may be NULL. */
static inline bool ts_site_is_signal(const struct ts_site *site)
{
    return site && site->rule && site->rule->kind == TS_RULE_INTERRUPTED;
}

/* `mode` may be TS_MODE_UNKNOWN. The result is in code->cache. NULL if an arena is full. */
const struct ts_site *ts_site_at(struct ts_code *code, struct ts_pc pc, uint16_t mode);

/* Walks a function, with rules, as ts_site_at does. The caller releases code->scratch. */
bool ts_walk_function(struct ts_code *code, const struct ts_function *function,
                      struct ts_walk *out);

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
