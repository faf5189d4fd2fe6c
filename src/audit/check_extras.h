/* What a table says of vector registers, and of a signed return address. */
#pragma once

#include "audit/finding.h"
#include "audit/saves.h"

/* For a table that is otherwise right. Adds one finding at most. */
void ts_check_extras(const struct ts_saves *saves, enum ts_rule_source table, GArray *findings);
