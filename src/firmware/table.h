/* The table that the target's walker follows. target/truestack_walker.h has its format. */
#pragma once

#include "firmware/firmware.h"

#include <stdio.h>

struct ts_walker_table {
    GArray *words;         /* uint32_t */
    uint64_t code_size;    /* Of the instructions and their pools. */
    uint64_t without_rule; /* The bytes of those at which a walk is cut. */
    /* It holds the address of a variable that linking it in will move, so the walker refuses it.
     * The table of that next link is the right one. */
    bool is_provisional;
};

bool ts_walker_table_init(struct ts_walker_table *table, struct ts_firmware *firmware,
                          GError **error);
void ts_walker_table_deinit(struct ts_walker_table *table);

/* As C that defines truestack_table. */
void ts_write_walker_table(const struct ts_walker_table *table, FILE *out);
