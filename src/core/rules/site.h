/* What is known of one pc. */
#pragma once

#include "core/image/rule.h"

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
    uint8_t decided_by; /* The case that chose the rule: see ts_rule_case_name. */
    bool follows_call;  /* For a return address: the instruction before is a call. */
    bool needs_proof;   /* The rule holds only if the caller is seen to call `function`. */
    /* Whatever the rule finds is the return address, so even a made-up one can mark the root. */
    bool sure;
    bool certain, stub; /* As in ts_function. */
    /* The entry analysis from `function` gave the rule, and the function's returns fit. */
    bool confirmed;
    bool starts_coroutine;  /* For a return address: it was planted under a coroutine. */
    bool may_be_new_thread; /* Just after `clone`: in the child, the rule does not hold. */
    bool past_end;          /* The pc is just past the signal trampoline that is running. */
    bool disputed;          /* There is no rule because the sources disagree. */
};

/* Whether the code at a site resumes something that was interrupted. `site` may be NULL. */
static inline bool ts_site_is_signal(const struct ts_site *site)
{
    return site && site->rule && site->rule->kind == TS_RULE_INTERRUPTED;
}
