/* What a function's unwind table should say, row by row. */
#pragma once

#include "audit/saves.h"

struct ts_plan_row {
    struct ts_range range;
    bool continues; /* It can share an FDE with the row before. */
    bool is_signed; /* The return address has a signature. */
    struct ts_rule rule;
    struct ts_vector_slots vectors;
};

/* It does not depend on the analysis once it is made. */
struct ts_frame_plan {
    GArray *rows;               /* By address. Code whose frame is not proved has none. */
    uint64_t changed_registers; /* A bit for each that one of its instructions writes. */
    /* The scratch registers that it needs its callees to leave alone, such as one that has its
     * return address. */
    uint64_t held_registers;
    bool uses_second_key;
};

/* Each step that has a rule gets a row. */
void ts_plan_init(struct ts_frame_plan *plan, const struct ts_saves *saves);
void ts_plan_deinit(struct ts_frame_plan *plan);

static inline const struct ts_plan_row *ts_plan_row(const struct ts_frame_plan *plan, size_t index)
{
    return &g_array_index(plan->rows, struct ts_plan_row, index);
}

/* The row that holds `address`, or NULL. */
const struct ts_plan_row *ts_plan_row_at(const struct ts_frame_plan *plan, uint64_t address);

/* The index after the rows that share an FDE with the one at `first`. */
size_t ts_plan_fde_end(const struct ts_frame_plan *plan, size_t first);

/* Whether some row has some of `range`. */
bool ts_plan_overlaps(const struct ts_frame_plan *plan, struct ts_range range);

/* Leaves `range` undescribed. */
void ts_plan_cut(struct ts_frame_plan *plan, struct ts_range range);

/* Adds what `other` says of the code in `range` that has no row yet. Where both have a row and they
 * find different callers, adds that code to `conflicts`, an array of struct ts_range. */
void ts_plan_merge(struct ts_frame_plan *plan, const struct ts_frame_plan *other,
                   struct ts_range range, GArray *conflicts);
