/* What is kept of the walk of a function: its rules and its exits. */
#pragma once

#include "core/flow/walk.h"
#include "core/functions/extents.h"

/* Consecutive instructions with one rule. */
struct ts_rule_row {
    uint64_t start;
    const struct ts_rule *rule; /* Or NULL. */
    uint32_t size;
    uint16_t mode;
    uint16_t flags; /* Those of the steps that bear on the rule. */
};

struct ts_walked {
    const struct ts_rule_row *rows; /* By address. None if the walk failed. */
    const struct ts_place *tail_callees;
    uint32_t row_count, tail_callee_count;
    /* The rule that all its calls and lost jumps share, and so that of its landing pads and of the
     * cases that were not found. Or NULL. */
    const struct ts_rule *body_rule;
    uint64_t tail_jump;  /* A tail call with sp above the entry's, as in the lazy resolver, or 0. */
    uint64_t falls_into; /* The entry of a function that it runs on into, or 0. */
    bool confirmed, contradicted, assumes_pops; /* As in ts_walk. */
    bool returns_itself;                        /* It has a return, not only tail calls. */
    bool jumps_away;                            /* It has a jump whose destination is not known. */
    bool may_miss_cases;                        /* It has a table of unproved length. */
    bool switches;                              /* It leaves on another stack. */
    bool is_entry_code;                         /* An exception leads to it, and no call. */
    bool only_unwinds;  /* It builds no frame, and leaves only on another sp: `_restgpr_31_x`. */
    bool starts_thread; /* After `clone`, it calls through a pointer. */
};

/* Walks a function, with rules, as ts_site_at does. The caller releases code->scratch. */
bool ts_walk_function(struct ts_code *code, const struct ts_function *function,
                      struct ts_walk *out);

/* Walks the function once. NULL if an arena is full. */
const struct ts_walked *ts_walked(struct ts_code *code, const struct ts_function *function);

/* As ts_walked, for a caller that has run ts_walk_function itself. `walk` is NULL if that failed.
 */
const struct ts_walked *ts_walked_keep(struct ts_code *code, const struct ts_function *function,
                                       const struct ts_walk *walk);

/* NULL unless it has been walked. */
const struct ts_walked *ts_walked_already(struct ts_code *code, const struct ts_function *function);

/* The row that holds `address`, or NULL. */
const struct ts_rule_row *ts_walked_row(const struct ts_walked *walked, uint64_t address);
