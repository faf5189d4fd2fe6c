#include "core/functions/symbol_lookup.h"

#include "core/base/sort.h"

enum { MAX_PASSED = 4096 };

size_t ts_symbols_up_to(const struct ts_image *image, uint64_t address)
{
    return ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
}

const struct ts_symbol *ts_symbol_exactly_at(const struct ts_image *image, uint64_t address,
                                             uint64_t *next)
{
    size_t count = ts_symbols_up_to(image, address);
    *next = count < image->symbol_count ? image->symbols[count].address : UINT64_MAX;
    if (!count || image->symbols[count - 1].address != address)
        return NULL;
    return &image->symbols[address ? ts_symbols_up_to(image, address - 1) : 0];
}

uint64_t ts_declared_data_end(const struct ts_image *image, uint64_t address)
{
    uint64_t next;
    size_t count = ts_symbols_up_to(image, address);
    const struct ts_symbol *symbol =
        count ? ts_symbol_exactly_at(image, image->symbols[count - 1].address, &next) : NULL;
    if (!symbol || symbol->kind < TS_SYMBOL_LABEL)
        return address;
    for (; symbol < image->symbols + count; symbol++) {
        if (symbol->kind != TS_SYMBOL_DATA)
            continue;
        /* Only a mapping symbol is sure to be followed by another where the code resumes. */
        uint64_t end = symbol->name[0] == '$' ? next : symbol->address + symbol->size;
        if (end > address)
            return end;
    }
    return address;
}

uint16_t ts_declared_mode(const struct ts_image *image, uint64_t address)
{
    if (!image->abi->has_modes)
        return 0;
    size_t count = ts_symbols_up_to(image, address);
    for (size_t passed = 0; count-- && passed < MAX_PASSED; passed++) {
        const struct ts_symbol *symbol = &image->symbols[count];
        if (symbol->kind == TS_SYMBOL_CODE ||
            (symbol->kind <= TS_SYMBOL_COLD_PART && symbol->address == address))
            return symbol->mode;
        if (symbol->kind <= TS_SYMBOL_COLD_PART && ts_is_best_symbol(image, count))
            break;
    }
    return TS_MODE_UNKNOWN;
}

bool ts_names_every_function(const struct ts_image *image)
{
    enum { SAMPLED = 64 };
    for (size_t i = 0; i < image->symbol_count && i < SAMPLED; i++)
        if (!image->symbols[i].global)
            return true;
    return false;
}
