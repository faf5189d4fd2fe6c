/* A function's instructions, with what the entry analysis finds at each. */
#pragma once

#include "audit/subject.h"

/* The instructions that a function's entry reaches, less those that belong to another. */
struct ts_body {
    struct ts_subject *subject;
    const struct ts_function *function;
    GArray *steps;    /* struct ts_step, by address. */
    GArray *visited;  /* Likewise, those that it reaches in other functions. */
    int32_t deepest;  /* The greatest known depth. */
    bool proved;      /* The entry is one, so the steps' rules are right. */
    bool may_be_data; /* No symbol or table covers it, and it does not behave as a function. */
    bool switches;    /* It may leave on another stack. */
    bool incomplete;  /* A jump was not followed, so code between the steps may run too. */
    bool must_wait;   /* It runs code that it may have to adopt, and the subject defers that. */

    /* All that the entry reaches, in the subject's scratch arena. `flow` is NULL if it is too much.
     */
    struct ts_walk walk;
    struct ts_flow *flow;
    size_t scratch_mark;
};

/* Bodies must be released in the opposite order. With `check_callees` as in ts_walk_request; the
 * unwinder's own walks are without it. */
void ts_body_init(struct ts_body *body, struct ts_subject *subject,
                  const struct ts_function *function, bool check_callees);
void ts_body_deinit(struct ts_body *body);
typedef struct ts_body ts_body;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_body, ts_body_deinit)

/* The unwinder's rule at a place, if it holds whoever the caller is and no table gave it. */
const struct ts_rule *ts_rule_from_code(struct ts_subject *subject, struct ts_place place);

/* Adds the instructions between the steps, with what rules the unwinder proves for them. Their
 * kinds say only whether they go straight on. */
void ts_body_add_unreached(struct ts_body *body);

static inline const struct ts_step *ts_body_step(const struct ts_body *body, size_t index)
{
    return &g_array_index(body->steps, struct ts_step, index);
}

/* The index in body->walk of the step at `address`, or SIZE_MAX. */
size_t ts_body_find_walked(const struct ts_body *body, uint64_t address);

/* The index of the step at `address`, or SIZE_MAX. */
size_t ts_body_find(const struct ts_body *body, uint64_t address);

/* Whether the instruction after it can be the next to run. */
bool ts_step_goes_on(const struct ts_step *step);
