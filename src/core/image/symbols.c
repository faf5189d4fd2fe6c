#include "core/image/symbols.h"

#include "core/base/sort.h"
#include "core/base/text.h"
#include "core/isa/linkage.h"

#include <elf.h>

/* NAME.cold or NAME.cold.N from gcc, and NAME.__part.N or NAME.eh from clang's block sections.
 * clang's own NAME.cold.N is an outlined function, which the search for its parent finds out. */
size_t ts_part_owner_length(const char *name)
{
    for (const char *start = name; *name; name++) {
        if (*name != '.')
            continue;
        const char *rest = ts_text_after(name, ".cold");
        if ((rest && (!*rest || *rest == '.')) || ts_text_after(name, ".__part.") ||
            ts_text_equal(name, ".eh"))
            return (size_t)(name - start);
    }
    return 0;
}

/* __f_from_thumb, __f_veneer, __ThumbV7PILongThunk_f, 00000017.plt_call.f, __glink */
static bool names_stub(const char *name)
{
    static const char *const ends[] = {"_from_thumb", "_from_arm", "_veneer"};
    static const char *const marks[] = {".plt_", ".long_branch", "Thunk_"};
    bool is_reserved = ts_text_after(name, "__");
    if (!is_reserved && (*name < '0' || *name > '9'))
        return false;
    if (ts_text_after(name, "__glink") || ts_text_after(name, "__plt_") ||
        ts_text_after(name, "__long_branch_"))
        return true;
    for (; *name; name++)
        for (size_t i = 0; i < TS_COUNT(ends); i++)
            if (ts_text_equal(name, ends[i]) || ts_text_after(name, marks[i]))
                return true;
    return false;
}

static bool read_mapping_symbol(const char *name, struct ts_symbol *out)
{
    if (name[0] != '$' || !name[1] || (name[2] && name[2] != '.' && name[1] != 'x'))
        return false;
    out->kind = name[1] == 'd' ? TS_SYMBOL_DATA : TS_SYMBOL_CODE;
    out->mode = name[1] == 't' ? TS_MODE_POINTER_BIT : 0;
    return true;
}

static bool read_function(const struct ts_image *image, const struct ts_elf_symbol *symbol,
                          struct ts_symbol *out)
{
    struct ts_place place;
    if (!ts_image_function_pointer(image, symbol->value, &place))
        return false;
    out->address = place.address;
    out->mode = place.mode;
    out->kind = ts_part_owner_length(symbol->name) ? TS_SYMBOL_COLD_PART : TS_SYMBOL_FUNCTION;
    out->local_entry = ts_linkage_local_entry(&image->abi->linkage, symbol->other);
    return true;
}

bool ts_symbol_in_code(const struct ts_image *image, const struct ts_elf_symbol *symbol,
                       struct ts_symbol *out)
{
    struct ts_code_range range;
    if (symbol->section == SHN_UNDEF || symbol->section == SHN_COMMON || !*symbol->name)
        return false;
    *out = (struct ts_symbol){.address = symbol->value,
                              .size = symbol->size,
                              .name = symbol->name,
                              .mode = image->abi->has_modes ? TS_MODE_UNKNOWN : 0,
                              .kind = symbol->type == STT_OBJECT ? TS_SYMBOL_DATA : TS_SYMBOL_LABEL,
                              .global = symbol->binding != STB_LOCAL,
                              .stub = symbol->binding == STB_LOCAL && names_stub(symbol->name)};
    if (symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC)
        return read_function(image, symbol, out);
    if ((symbol->type != STT_NOTYPE && symbol->type != STT_OBJECT) || symbol->section == SHN_ABS ||
        !ts_image_code_range(image, symbol->value, &range))
        return false;
    if (image->abi->linkage.mapping_symbols && read_mapping_symbol(symbol->name, out))
        return true;
    if (symbol->type == STT_NOTYPE && symbol->size && ts_part_owner_length(symbol->name)) {
        out->kind = TS_SYMBOL_COLD_PART;
        out->is_block_section = true;
    }
    return !ts_text_after(symbol->name, ".L");
}

static unsigned leading_underscores(const char *name)
{
    unsigned count = 0;
    while (name[count] == '_')
        count++;
    return count;
}

/* Among aliases, the name that a programmer would have written: `malloc`, not `__libc_malloc`. */
static bool is_better(const struct ts_symbol *a, const struct ts_symbol *b)
{
    if (a->kind != b->kind)
        return a->kind < b->kind;
    if (!a->size != !b->size)
        return a->size;
    if (a->global != b->global)
        return a->global;
    if (leading_underscores(a->name) != leading_underscores(b->name))
        return leading_underscores(a->name) < leading_underscores(b->name);
    int order = 0;
    const char *left = a->name, *right = b->name;
    for (; *left && *left != '@' && *right && *right != '@'; left++, right++)
        order = order ? order : *left - *right;
    bool left_ended = !*left || *left == '@', right_ended = !*right || *right == '@';
    return left_ended != right_ended ? left_ended : order < 0;
}

bool ts_symbols_sort(struct ts_symbol *symbols, size_t count, struct ts_arena *scratch)
{
    if (!ts_sort(symbols, count, sizeof *symbols, scratch))
        return false;
    for (size_t first = 0, i = 1; i < count; i++) {
        if (symbols[i].address != symbols[first].address) {
            first = i;
        } else if (is_better(&symbols[i], &symbols[first])) {
            struct ts_symbol best = symbols[i];
            symbols[i] = symbols[first];
            symbols[first] = best;
        }
    }
    return true;
}

bool ts_image_set_symbols(struct ts_image *image, const struct ts_symbol_table *tables,
                          size_t table_count, struct ts_arena *arena)
{
    size_t room = 0, count = 0, mark = arena->used;
    for (size_t i = 0; i < table_count; i++)
        room += tables[i].count;
    struct ts_symbol *symbols = ts_arena_take(arena, room, sizeof *symbols);
    if (!symbols)
        return false;
    for (size_t i = 0; i < table_count; i++) {
        for (size_t j = 0; j < tables[i].count; j++) {
            struct ts_elf_symbol symbol = ts_elf_symbol(image->abi, &tables[i], j);
            count += ts_symbol_in_code(image, &symbol, &symbols[count]);
        }
    }
    arena->used = mark;
    ts_arena_take(arena, count, sizeof *symbols);
    if (!ts_symbols_sort(symbols, count, arena))
        return false;
    image->symbols = symbols;
    image->symbol_count = count;
    return true;
}
