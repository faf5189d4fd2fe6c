/* What the unwind tables say. */
#pragma once

#include "core/values/code.h"

/* As ts_tables_rule, but quick for neighbouring addresses. */
bool ts_claimed_rule(struct ts_code *code, uint64_t address, struct ts_rule_buffer *out);
