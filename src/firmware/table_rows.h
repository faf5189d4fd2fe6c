/* The rule of each instruction of a firmware, in rows for the target's walker. */
#pragma once

#include "firmware/firmware.h"
#include "firmware/table_rules.h"

/* Instructions in a row that share a rule. */
struct ts_table_row {
    uint32_t start, end;
    uint32_t rule;   /* As truestack_walker.h has it, without TRUESTACK_RULE_CHECKED. */
    bool is_checked; /* Its last halfword is the same wherever the data lies. */
};

struct ts_table_rows {
    struct ts_rule_packer packer;
    GArray *rows;  /* struct ts_table_row, by address. What lies between them is not code. */
    GArray *exits; /* uint32_t: the functions that a task may have as its return address. */
};

void ts_table_rows_init(struct ts_table_rows *out, struct ts_firmware *firmware);
void ts_table_rows_deinit(struct ts_table_rows *rows);
