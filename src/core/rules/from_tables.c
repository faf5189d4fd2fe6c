#include "core/rules/from_tables.h"

#include "core/flow/callees.h"
#include "core/image/tables.h"

enum { BYTES_FOR_A_UNIT = 32 };

static void copy(const struct ts_rule_buffer *from, struct ts_rule_buffer *to)
{
    __builtin_memcpy(to->saved, from->saved, from->rule.saved_count * sizeof *from->saved);
    to->rule = from->rule;
    to->rule.saved = to->saved;
    to->row = from->row;
}

bool ts_rule_from_tables(struct ts_code *code, uint64_t address, struct ts_rule_buffer *out)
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

bool ts_row_misses_push(struct ts_code *code, struct ts_place place,
                        const struct ts_rule_buffer *claim)
{
    enum { LONGEST_PROLOGUE = 8 };
    unsigned sp = code->image->abi->sp;
    size_t mark = code->scratch->used;
    struct ts_instruction *next = ts_arena_take(code->scratch, 1, sizeof *next);
    bool lowers = false;
    bool goes_on = next && claim->rule.source == TS_FROM_CFI && claim->rule.cfa.base == sp;
    for (unsigned i = 0; i < LONGEST_PROLOGUE && goes_on && !lowers; i++) {
        goes_on = ts_image_decode(code->image, place, next) && next->transfer == TS_TRANSFER_NONE &&
                  ts_range_holds(claim->row, place.address + next->length);
        for (unsigned j = 0; goes_on && j < next->op_count; j++)
            lowers |= next->ops[j].kind == TS_OP_ADD && next->ops[j].target == sp &&
                      next->ops[j].a == sp && next->ops[j].immediate < 0;
        if (goes_on)
            place = ts_place_after(place, next);
    }
    code->scratch->used = mark;
    return lowers;
}
