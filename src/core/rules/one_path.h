/* The one-path check. Walking a large function for the sake of one pc is slow, and where a table
 * has a rule for that pc, one path from the entry is enough to see whether the code bears it out.
 * Most rows need no path of their own: they have the prologue's rule and leave the frame alone. */
#pragma once

#include "core/functions/extents.h"
#include "core/rules/site.h"

/* The labels that a program starts in lie this near to its entry point. */
enum { TS_ENTRY_CODE_SIZE = 128 };

/* Gives the rule of `table`, if the code bears all of it out. If not, the function must be walked.
 */
bool ts_one_path_rule(struct ts_code *code, const struct ts_function *function, struct ts_pc pc,
                      const struct ts_rule_buffer *table, struct ts_rule_buffer *out);
