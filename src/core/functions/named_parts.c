#include "core/functions/named_parts.h"

#include "core/base/text.h"
#include "core/functions/symbol_lookup.h"
#include "core/image/symbols.h"

enum { SEVERAL = 1 }; /* In place of a symbol. */

static uint64_t hash_name(const char *name, size_t length)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < length && name[i]; i++)
        hash = ts_hash(hash, (uint8_t)name[i]);
    return hash;
}

static void index_names(struct ts_code *code)
{
    const struct ts_image *image = code->image;
    struct ts_map *by_name = &code->extents->by_name;
    for (const struct ts_symbol *symbol = image->symbols;
         symbol && symbol < image->symbols + image->symbol_count; symbol++) {
        if (symbol->kind != TS_SYMBOL_FUNCTION)
            continue;
        uint64_t key = hash_name(symbol->name, SIZE_MAX);
        uintptr_t known = ts_map_get(by_name, key);
        bool is_first = !known || (known != SEVERAL &&
                                   ((const struct ts_symbol *)known)->address == symbol->address);
        ts_map_put(by_name, code->cache, key, is_first ? (uintptr_t)symbol : SEVERAL);
    }
}

const struct ts_symbol *ts_owner_by_name(struct ts_code *code, uint64_t part)
{
    uint64_t next;
    const struct ts_symbol *symbol = ts_symbol_exactly_at(code->image, part, &next);
    if (!symbol || !symbol->is_block_section)
        return NULL;
    if (!code->extents->by_name.count)
        index_names(code);
    uintptr_t found = ts_map_get(&code->extents->by_name,
                                 hash_name(symbol->name, ts_part_owner_length(symbol->name)));
    const struct ts_symbol *owner = found == SEVERAL ? NULL : (const struct ts_symbol *)found;
    return owner && ts_text_after(symbol->name, owner->name) ? owner : NULL;
}
