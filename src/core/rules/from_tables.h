/* What the unwind tables say. */
#pragma once

#include "core/values/code.h"

/* Whether the straight code from `place` lowers sp while a CFI row that counts from sp goes on. One
 * row covers all of LuaJIT's interpreter, the prologues of its entries too. */
bool ts_row_misses_push(struct ts_code *code, struct ts_place place,
                        const struct ts_rule_buffer *claim);

/* As ts_tables_rule, but quick for neighbouring addresses. */
bool ts_rule_from_tables(struct ts_code *code, uint64_t address, struct ts_rule_buffer *out);
