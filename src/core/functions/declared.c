#include "core/functions/declared.h"

#include "core/functions/jump_search.h"
#include "core/functions/linear.h"
#include "core/functions/padding.h"
#include "core/functions/stubs.h"
#include "core/functions/symbol_lookup.h"
#include "core/image/tables.h"
#include "core/isa/linkage.h"

/* How far back to look for a symbol that encloses others. */
enum { MAX_SIZED_PASSED = 8, MAX_PASSED = 4096 };

static bool states_extent(const struct ts_symbol *symbol)
{
    return symbol->size && symbol->kind <= TS_SYMBOL_LABEL;
}

/* The innermost symbol whose size covers `address`. Otherwise it narrows `gap` from below. */
static const struct ts_symbol *covering_symbol(const struct ts_image *image, uint64_t address,
                                               struct ts_range *gap)
{
    size_t count = ts_symbols_up_to(image, address);
    for (size_t passed = 0, sized = 0; count-- && passed < MAX_PASSED && sized < MAX_SIZED_PASSED;
         passed++) {
        const struct ts_symbol *symbol = &image->symbols[count];
        if (!states_extent(symbol) || !ts_is_best_symbol(image, count))
            continue;
        if (address - symbol->address < symbol->size)
            return symbol;
        if (symbol->address + symbol->size > gap->start)
            gap->start = symbol->address + symbol->size;
        sized++;
    }
    return NULL;
}

/* Where the next piece that a symbol declares starts, or else `limit`. */
static uint64_t next_sized_symbol(const struct ts_image *image, uint64_t address, uint64_t limit)
{
    for (size_t i = ts_symbols_up_to(image, address);
         i < image->symbol_count && image->symbols[i].address < limit; i++)
        if (states_extent(&image->symbols[i]) && ts_is_best_symbol(image, i))
            return image->symbols[i].address;
    return limit;
}

/* A landing pad cannot be at offset 0, so gcc may start a cold part with a nop that has no rule. */
static bool starts_in_entry_state(const struct ts_code *code, const struct ts_piece *piece)
{
    const struct ts_abi *abi = code->image->abi;
    struct ts_instruction first;
    uint64_t address = piece->range.start;
    if (ts_image_decode(code->image, (struct ts_place){address, piece->mode}, &first) &&
        first.flags & TS_PADDING && address + first.length < piece->range.end)
        address += first.length;
    size_t mark = code->scratch->used;
    struct ts_rule_buffer *buffer = ts_arena_take(code->scratch, 1, sizeof *buffer);
    struct ts_expression cfa = ts_expression_sum(abi->sp, (int32_t)ts_abi_pushed_by_call(abi));
    bool is_entry = buffer && ts_tables_rule(code->tables, address, buffer) &&
                    buffer->rule.kind == TS_RULE_CALLED && !buffer->rule.saved_count &&
                    ts_expression_equal(&buffer->rule.cfa, &cfa) &&
                    buffer->rule.return_address.loads == (ts_call_pushes_return(abi));
    code->scratch->used = mark;
    return is_entry;
}

/* The cold part of a function with no frame looks like a function. But its FDE follows its parent's
 * though its code lies elsewhere, and the parent branches to it. */
static bool is_frameless_cold_part(struct ts_code *code, struct ts_range range)
{
    enum { WIDEST_PADDING = 64 };
    struct ts_table_entry parent;
    return ts_tables_entry_written_before(code->tables, range.start, &parent) &&
           range.start - parent.range.end >= WIDEST_PADDING &&
           ts_jump_from(
               code, &(struct ts_jump_query){.into = range, .except = range, .conditional = true},
               parent.range);
}

static void describe_symbol(const struct ts_code *code, const struct ts_symbol *symbol,
                            struct ts_piece *piece)
{
    piece->source = TS_FROM_SYMBOL;
    piece->certain = symbol->kind != TS_SYMBOL_COLD_PART;
    piece->kind = piece->certain ? TS_PIECE_FUNCTION : TS_PIECE_FRAGMENT;
    piece->local_entry = symbol->local_entry;
    piece->mode = symbol->mode;
    if (piece->mode == TS_MODE_UNKNOWN)
        piece->mode = ts_declared_mode(code->image, symbol->address) == TS_MODE_POINTER_BIT;
}

static void describe_fde(struct ts_code *code, struct ts_piece *piece)
{
    const struct ts_image *image = code->image;
    uint64_t start = piece->range.start, next;
    const struct ts_symbol *symbol = ts_symbol_exactly_at(image, start, &next);
    if (symbol && symbol->kind <= TS_SYMBOL_COLD_PART) {
        describe_symbol(code, symbol, piece);
        return;
    }
    piece->source = TS_FROM_TABLES;
    piece->mode = ts_declared_mode(image, start);
    if (piece->mode == TS_MODE_UNKNOWN)
        piece->mode = !ts_looks_wide(image, piece->range);
    piece->local_entry = (uint8_t)ts_local_entry_offset(image, start);
    piece->certain = start == image->entry.address ||
                     (image->abi->decode && starts_in_entry_state(code, piece) &&
                      !is_frameless_cold_part(code, piece->range));
    piece->kind = piece->certain ? TS_PIECE_FUNCTION : TS_PIECE_FRAGMENT;
}

static struct ts_piece *piece_for(struct ts_code *code, struct ts_range range,
                                  const struct ts_symbol *symbol)
{
    struct ts_map *declared = &code->extents->declared;
    struct ts_piece *piece = (void *)ts_map_get(declared, range.start);
    if (piece)
        return piece;
    if (!(piece = TS_NEW(code->cache, struct ts_piece, 1)))
        return NULL;
    piece->range = range;
    if (symbol)
        describe_symbol(code, symbol, piece);
    else
        describe_fde(code, piece);
    return ts_map_put(declared, code->cache, range.start, (uintptr_t)piece) ? piece : NULL;
}

static struct ts_range overlap(struct ts_range a, struct ts_range b)
{
    return (struct ts_range){a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end};
}

struct ts_piece *ts_declared_at(struct ts_code *code, uint64_t address, struct ts_range *gap)
{
    const struct ts_image *image = code->image;
    struct ts_code_range section;
    struct ts_table_entry entry;
    *gap = code->extents->gap;
    if (ts_range_holds(*gap, address))
        return NULL;
    *gap = (struct ts_range){0};
    if (!ts_image_code_range(image, address, &section))
        return NULL;
    struct ts_range free = {section.start, section.end};
    const struct ts_symbol *symbol = covering_symbol(image, address, &free);
    if (symbol) {
        uint64_t room = section.end - symbol->address;
        uint64_t end = symbol->address + (symbol->size < room ? symbol->size : room);
        return piece_for(code, (struct ts_range){symbol->address, end}, symbol);
    }
    /* One FDE covers all of a PLT. */
    if (!section.stubs && ts_tables_entry(code->tables, address, &entry) &&
        entry.source == TS_FROM_CFI) {
        struct ts_range range = overlap(entry.range, free);
        range.end = next_sized_symbol(image, address, range.end);
        struct ts_place start = {range.start, image->abi->has_modes};
        /* An FDE may go on over the padding after its symbol's end. */
        bool is_padding = range.start != entry.range.start && image->abi->decode &&
                          ts_skip_padding(code, start, range.end) == range.end;
        if (!is_padding && !ts_is_stub_among_code(code, start))
            return piece_for(code, range, NULL);
        free = range;
    } else if (!section.stubs) {
        free = overlap(free, ts_tables_gap(code->tables, address));
    }
    free.end = next_sized_symbol(image, address, free.end);
    *gap = code->extents->gap = free;
    return NULL;
}
