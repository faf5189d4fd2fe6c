/* What `fix` finds wrong with each function, and the tables that would be right. All three kinds of
 * output are made from these. */
#pragma once

#include "audit/exidx_plan.h"

struct ts_repair {
    const struct ts_function *function;
    uint64_t end;   /* Where .size should say that it ends. */
    bool proved;    /* Its frame is known, if only from its returns or its users. */
    bool needs_cfi; /* It has none, or what it has is wrong or leaves code out. */
    bool has_wrong_exidx, has_wrong_symbol;

    struct ts_frame_plan plan;
    GArray *exidx; /* struct ts_exidx_directive. NULL where exidx is not used, or has no form. */
    const char *why_no_exidx;

    /* Private: what it says of the code of others that it jumps into, with a frame. */
    struct ts_frame_plan visited;
    GArray *visited_exidx;
    bool confirmed, is_by_returns;

    /* The first instruction at which each of these keeps perf from unwinding it, or 0. */
    uint64_t too_deep, below_sp, in_scratch;
    uint8_t scratch_register;
};

/* An array of struct ts_repair, by entry. Unless `plans_all`, only those that need CFI get plans.
 */
GPtrArray *ts_repairs_find(struct ts_subject *subject, bool plans_all);

/* The scratch registers that some function relies on its callees to leave alone. */
uint64_t ts_repairs_held_registers(const GPtrArray *repairs);

/* One of a file's own FDEs. */
struct ts_old_fde {
    struct ts_range range;
    bool is_fixed;    /* It cannot be taken out. */
    bool is_replaced; /* Set by ts_repairs_replace. */
};

/* Chooses the FDEs that must go, since a function that needs CFI has code in them, and sets
 * `needs_cfi` for the other functions in those. Clears it where a fixed FDE is in the way, and
 * returns those functions. */
GPtrArray *ts_repairs_replace(GPtrArray *repairs, struct ts_old_fde *fdes, size_t count);

/* Whether an exidx entry starts at a function, or in the padding before it. */
bool ts_repairs_has_exidx(const GPtrArray *repairs, size_t index, const struct ts_image *image);

/* Calls `note` for each thing that keeps perf from unwinding a function whose tables are right. */
void ts_repair_perf_notes(const struct ts_repair *repair, const struct ts_abi *abi,
                          void (*note)(void *context, uint64_t address, const char *text),
                          void *context);
