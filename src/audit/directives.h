/* The directives that describe one function, and the addresses at which they are needed. */
#pragma once

#include "audit/placement.h"
#include "audit/repair.h"

struct ts_directive_list {
    const struct ts_source_map *map;
    GArray *needs;
    void *owner; /* For the needs that are added next. */
};

/* `held` is as ts_repairs_held_registers gives it. */
void ts_need_cfi(struct ts_directive_list *list, const struct ts_frame_plan *plan, uint64_t held,
                 bool with_brackets);

struct ts_exidx_request {
    struct ts_range range;
    const GArray *directives; /* NULL for .cantunwind. */
    bool with_brackets;
    bool all_at_end;    /* The directives need not follow their instructions. */
    bool ends_coverage; /* The code after it has no entry, and must not be taken for part of it. */
};
void ts_need_exidx(struct ts_directive_list *list, struct ts_exidx_request request);

/* For its best name and each exported alias. Takes out those of their own that are wrong. */
void ts_need_symbols(struct ts_directive_list *list, const struct ts_repair *repair,
                     bool with_types, GArray *edits);
