/* Where an indirect jump can go, found by working out its destination for each value of its index.
 */
#pragma once

#include "core/values/values.h"

struct ts_jump_table {
    const struct ts_terms *terms;
    struct ts_value destination, index;
    uint32_t limit;   /* No index reaches this. */
    bool proved;      /* A comparison gave the limit, so every index below it has an entry. */
    bool of_pointers; /* The entries are plain code pointers, as in a table of functions. */
    /* Where the latest entry was read from. The size is 0 for a jump that only computes. */
    uint64_t entry_address;
    unsigned entry_size;
};

/* False unless `destination` depends on just one unknown, in a way that a table or a bound limits.
 */
bool ts_jump_table_open(const struct ts_terms *terms, struct ts_value destination,
                        struct ts_jump_table *out);

bool ts_jump_table_entry(struct ts_jump_table *table, uint32_t index, uint64_t *destination);

/* If `value` is the word at a constant address, gives that address. */
bool ts_value_slot(const struct ts_terms *terms, struct ts_value value, uint64_t *slot);
