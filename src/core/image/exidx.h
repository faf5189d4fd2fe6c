/* .ARM.exidx and .ARM.extab: the unwind tables of ARM's exception handling ABI.
 *
 * An entry describes a function's body only, so its rule is wrong in prologues and epilogues. */
#pragma once

#include "core/image/image.h"
#include "core/image/vector_slots.h"

struct ts_exidx_entry {
    /* It starts where a function or an input section does, and runs to the next entry. Linkers
     * merge equal entries, so it may cover many functions. */
    struct ts_range range;
    uint64_t exception_table; /* The address of its LSDA, or 0. */
    /* False for EXIDX_CANTUNWIND. That is no rule, and no root: linkers give it to all code that
     * came without tables, starting at the end of the code before. */
    bool can_unwind;
};

size_t ts_exidx_count(const struct ts_image *image);

/* Entries are in address order. `index` must be below the count. */
struct ts_exidx_entry ts_exidx_entry(const struct ts_image *image, size_t index);

/* The index of the entry that covers `address`. */
bool ts_exidx_find(const struct ts_image *image, uint64_t address, size_t *index);

/* False if the entry cannot unwind, refuses to, or is damaged. */
bool ts_exidx_rule(const struct ts_image *image, size_t index, struct ts_rule_buffer *out);
bool ts_exidx_extras(const struct ts_image *image, size_t index, struct ts_table_extras *out);
