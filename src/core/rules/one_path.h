/* The one-path check. Walking a large function for the sake of one pc is slow, and where a table
 * has a rule for that pc, one path from the entry is enough to see whether the code bears it out.
 * That then holds for the rest of the table's row, if the row leaves the frame alone. */
#pragma once

#include "core/rules/rules.h"

/* Gives the rule of `table`, if the code bears all of it out. If not, the function must be walked.
 * That is also the answer once its searches have cost as much as a walk would. */
bool ts_one_path_rule(struct ts_code *code, const struct ts_function *function, struct ts_pc pc,
                      const struct ts_rule_buffer *table, struct ts_rule_buffer *out);
