#include "core/analysis/extents.h"

#include "core/base/sort.h"
#include "core/image/tables.h"

/* The nearest function symbol at or before `address`. */
static const struct ts_symbol *symbol_before(const struct ts_image *image, uint64_t address)
{
    size_t count =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
    while (count--) {
        const struct ts_symbol *symbol = &image->symbols[count];
        if (symbol->kind <= TS_SYMBOL_COLD_PART &&
            (!count || symbol[-1].address != symbol->address))
            return symbol;
    }
    return NULL;
}

static bool in_entry_state(const struct ts_code *code, uint64_t address)
{
    struct ts_rule_buffer buffer;
    const struct ts_abi *abi = code->image->abi;
    struct ts_expression cfa = ts_expression_sum(abi->sp, (int32_t)ts_abi_pushed_by_call(abi));
    return ts_tables_rule(code->tables, address, &buffer) && !buffer.rule.saved_count &&
           ts_expression_equal(&buffer.rule.cfa, &cfa);
}

bool ts_function_at(struct ts_code *code, uint64_t address, struct ts_function *out)
{
    struct ts_table_entry entry;
    const struct ts_symbol *symbol = symbol_before(code->image, address);
    if (symbol && address - symbol->address < symbol->size) {
        struct ts_range range = {symbol->address, symbol->address + symbol->size};
        *out = (struct ts_function){{symbol->address, symbol->mode},
                                    range,
                                    range,
                                    TS_FROM_SYMBOL,
                                    symbol->kind == TS_SYMBOL_FUNCTION};
        return true;
    }
    if (!ts_tables_open(code->image, code->cache, code->scratch, &code->tables) ||
        !ts_tables_entry(code->tables, address, &entry))
        return false;
    *out = (struct ts_function){{entry.range.start, 0},
                                entry.range,
                                entry.range,
                                TS_FROM_TABLES,
                                in_entry_state(code, entry.range.start)};
    return true;
}

bool ts_function_starts_at(struct ts_code *code, uint64_t address)
{
    struct ts_function function;
    return ts_function_at(code, address, &function) && function.certain &&
           function.entry.address == address;
}
