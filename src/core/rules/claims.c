#include "core/rules/claims.h"

#include "core/image/tables.h"

enum { BYTES_FOR_A_UNIT = 32 };

static void copy(const struct ts_rule_buffer *from, struct ts_rule_buffer *to)
{
    __builtin_memcpy(to->saved, from->saved, from->rule.saved_count * sizeof *from->saved);
    to->rule = from->rule;
    to->rule.saved = to->saved;
    to->row = from->row;
}

bool ts_claimed_rule(struct ts_code *code, uint64_t address, struct ts_rule_buffer *out)
{
    if (code->latest_row && ts_range_holds(code->latest_row->row, address)) {
        copy(code->latest_row, out);
        return true;
    }
    if (!ts_spend(code, 0) ||
        !ts_tables_open(code->image, code->cache, code->scratch, &code->tables) ||
        !ts_tables_rule(code->tables, address, out))
        return false;
    if (out->rule.source != TS_FROM_CFI)
        return true;
    ts_spend(code, out->bytes_read / BYTES_FOR_A_UNIT);
    if (code->latest_row || (code->latest_row = ts_arena_take(code->cache, 1, sizeof *out)))
        copy(out, code->latest_row);
    return true;
}
