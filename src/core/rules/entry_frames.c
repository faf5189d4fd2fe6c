#include "core/rules/entry_frames.h"

#include "core/base/sort.h"
#include "core/base/text.h"

void ts_saved_registers_rule(const struct ts_abi *abi, const struct ts_register_layout *layout,
                             struct ts_expression base, struct ts_rule_buffer *out)
{
    ts_rule_begin(out, TS_RULE_INTERRUPTED, TS_FROM_RETURNS);
    for (unsigned i = 0; i < TS_MAX_REGISTERS + 2U; i++) {
        unsigned wanted = i < TS_MAX_REGISTERS    ? i
                          : i == TS_MAX_REGISTERS ? TS_SLOT_PC
                                                  : TS_SLOT_STATUS;
        unsigned slot = 0;
        while (slot < layout->count && layout->slots[slot] != wanted)
            slot++;
        if (slot == layout->count)
            continue;
        struct ts_expression where = base;
        where.offsets[where.loads++] += (int32_t)(slot * abi->word_size);
        if (wanted == TS_SLOT_PC)
            out->rule.return_address = where;
        else if (wanted == abi->sp)
            out->rule.cfa = where;
        else if (wanted != TS_SLOT_STATUS || abi->has_modes)
            ts_rule_save(out, wanted, where);
    }
}

static size_t symbols_up_to(const struct ts_image *image, uint64_t address)
{
    return ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
}

bool ts_is_entry_code(const struct ts_image *image, uint64_t address)
{
    enum { MOST_ENTRY_SYMBOLS = 1024 };
    const struct ts_environment *environment = ts_environment_of(image);
    size_t count = environment->entry_code_start ? symbols_up_to(image, address) : 0;
    for (size_t back = 1; back <= count && back <= MOST_ENTRY_SYMBOLS; back++) {
        const char *name = image->symbols[count - back].name;
        if (ts_text_equal(name, environment->entry_code_end))
            return false;
        if (ts_text_equal(name, environment->entry_code_start))
            return true;
    }
    return false;
}

bool ts_is_named_root(const struct ts_image *image, uint64_t address)
{
    const char *const *roots = ts_environment_of(image)->roots;
    size_t count = roots ? symbols_up_to(image, address) : 0;
    for (size_t i = count; i-- && image->symbols[i].address == image->symbols[count - 1].address;)
        for (const char *const *root = roots; *root; root++)
            if (ts_text_equal(image->symbols[i].name, *root))
                return true;
    return false;
}
