/* What a function's unwind table should say at each instruction. */
#pragma once

#include "audit/subject.h"

enum { TS_VECTOR_COUNT = 32 };

/* One instruction's row. It is known only if `rule` is not NULL. */
struct ts_plan_row {
    const struct ts_rule *rule;
    uint32_t saved_vectors; /* A bit for each that is in its slot. */
    bool is_signed;         /* The return address has a signature. */
};

struct ts_plan {
    const struct ts_body *body;
    struct ts_plan_row *rows; /* One for each step. */
    /* Where preserved registers are first stored, from the CFA. 0 for one that is not. */
    int32_t register_slots[TS_MAX_REGISTERS], vector_slots[TS_VECTOR_COUNT];
    uint64_t changed_registers; /* A bit for each that one of its instructions writes. */
    bool uses_second_key;
    GPtrArray *rules; /* Those that the plan made. */
};

/* `body` must be proved, and outlive the plan. With `early_slots` a register is said to be in its
 * slot from the store on, which reads better but is not proved: check the result. */
void ts_plan_init(struct ts_plan *plan, const struct ts_subject *subject,
                  const struct ts_body *body, bool early_slots);
void ts_plan_deinit(struct ts_plan *plan);
typedef struct ts_plan ts_plan;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_plan, ts_plan_deinit)

/* Whether the step at `index` can share an FDE with the one before it. */
bool ts_plan_continues(const struct ts_plan *plan, struct ts_subject *subject, size_t index);

/* If an expression is just a word near the CFA, gives its offset. */
static inline bool ts_is_frame_slot(const struct ts_expression *where, int32_t *offset)
{
    *offset = where->offsets[0];
    return where->base == TS_CFA && !where->scale && where->loads == 1 && !where->offsets[1];
}

/* Whether it is a register plus a constant. */
static inline bool ts_is_register_sum(const struct ts_expression *where)
{
    return where->base < TS_MAX_REGISTERS && !where->scale && !where->loads;
}

/* Adds to `held` the scratch registers that the function needs its callees to leave alone, such as
 * one that has its return address. */
void ts_add_held_registers(const struct ts_abi *abi, const struct ts_body *body, uint64_t *held);
