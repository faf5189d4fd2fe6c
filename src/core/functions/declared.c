/* The pieces of code whose extents a symbol or an FDE states. */
#include "core/base/sort.h"
#include "core/functions/pieces.h"
#include "core/image/tables.h"
#include "core/isa/linkage.h"

/* How far back to look for a symbol that encloses others. */
enum { MAX_SIZED_PASSED = 8, MAX_PASSED = 4096 };

static size_t symbols_up_to(const struct ts_image *image, uint64_t address)
{
    return ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
}

static bool is_first_at_its_address(const struct ts_image *image, size_t index)
{
    return !index || image->symbols[index - 1].address != image->symbols[index].address;
}

const struct ts_symbol *ts_symbol_exactly_at(const struct ts_image *image, uint64_t address,
                                             uint64_t *next)
{
    size_t count = symbols_up_to(image, address);
    *next = count < image->symbol_count ? image->symbols[count].address : UINT64_MAX;
    if (!count || image->symbols[count - 1].address != address)
        return NULL;
    return &image->symbols[address ? symbols_up_to(image, address - 1) : 0];
}

uint64_t ts_declared_data_end(const struct ts_image *image, uint64_t address)
{
    uint64_t next;
    size_t count = symbols_up_to(image, address);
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
    size_t count = symbols_up_to(image, address);
    for (size_t passed = 0; count-- && passed < MAX_PASSED; passed++) {
        const struct ts_symbol *symbol = &image->symbols[count];
        if (symbol->kind == TS_SYMBOL_CODE ||
            (symbol->kind <= TS_SYMBOL_COLD_PART && symbol->address == address))
            return symbol->mode;
        if (symbol->kind <= TS_SYMBOL_COLD_PART && is_first_at_its_address(image, count))
            break;
    }
    return TS_MODE_UNKNOWN;
}

/* addis r2, r12, HIGH (or lis r2, HIGH); addi r2, r2, LOW */
unsigned ts_local_entry_offset(const struct ts_image *image, uint64_t address)
{
    const struct ts_abi *abi = image->abi;
    struct ts_instruction instruction;
    unsigned offset = 0;
    if (!abi->decode || abi->entry_pointer == TS_NO_REGISTER)
        return 0;
    for (unsigned i = 0; i < 2; i++, offset += instruction.length) {
        const struct ts_op *op = instruction.ops;
        if (!ts_image_decode(image, (struct ts_place){address + offset, 0}, &instruction) ||
            instruction.op_count != 1 || op->kind != TS_OP_ADD ||
            op->target != abi->table_pointer || (op->a == abi->table_pointer) != (i == 1))
            return 0;
    }
    return offset;
}

static bool states_extent(const struct ts_symbol *symbol)
{
    return symbol->size && symbol->kind <= TS_SYMBOL_LABEL;
}

/* The innermost symbol whose size covers `address`. Otherwise it narrows `gap` from below. */
static const struct ts_symbol *covering_symbol(const struct ts_image *image, uint64_t address,
                                               struct ts_range *gap)
{
    size_t count = symbols_up_to(image, address);
    for (size_t passed = 0, sized = 0; count-- && passed < MAX_PASSED && sized < MAX_SIZED_PASSED;
         passed++) {
        const struct ts_symbol *symbol = &image->symbols[count];
        if (!states_extent(symbol) || !is_first_at_its_address(image, count))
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
    for (size_t i = symbols_up_to(image, address);
         i < image->symbol_count && image->symbols[i].address < limit; i++)
        if (states_extent(&image->symbols[i]) && is_first_at_its_address(image, i))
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

/* Where every word is an instruction, nearly all start with the same condition, or are NEON. */
bool ts_looks_wide(const struct ts_image *image, struct ts_range range)
{
    enum { WORD = 4, ALWAYS = 0xe, FIRST_NEON = 0xf2, NEON_GROUPS = 3, SAMPLED = 6 };
    unsigned words = 0, usual = 0;
    for (uint64_t at = range.start, word;
         words < SAMPLED && at < range.end && ts_image_read(image, at, WORD, &word);
         at += WORD, words++) {
        bool is_usual = word >> 28 == ALWAYS || (word >> 24) - FIRST_NEON < NEON_GROUPS;
        if (!words && !is_usual)
            return false;
        usual += is_usual;
    }
    return range.start % WORD == 0 && usual * 2 > words;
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
                          ts_skip_filler(code, start, range.end) == range.end;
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
