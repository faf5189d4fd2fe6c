/* QEMU shows a plugin no registers, only the addresses that instructions access. So this follows
 * values through a block, to learn how it changes sp and which access gives sp away. */
#include "trace/qemu/plugin/describe.h"

#include "core/isa/emit.h"
#include "core/isa/operations.h"

#include <glib.h>

/* A value that the block does not know, but can add constants to. */
struct symbol {
    uint8_t change;             /* enum ts_sp_change: what setting sp from it amounts to. */
    struct ts_sp_source source; /* Gives this value away, as it would sp. */
};

enum { CONSTANT, MAX_SYMBOLS = 2048 };

struct value {
    unsigned symbol;
    uint64_t offset;
    bool is_address; /* A constant that was worked out from the pc. */
};

struct tracker {
    const struct ts_abi *abi;
    struct ts_block_record *record;
    struct value values[TS_REGISTERS_AND_TEMPS];
    struct symbol symbols[MAX_SYMBOLS];
    unsigned symbol_count, entry_sp;
    int index; /* Of the instruction. */

    /* A step of sp that was made under a condition, which must turn out to be the transfer's. */
    int64_t pending_step;
    uint8_t pending_condition;
};

static struct value new_value(struct tracker *tracker, enum ts_sp_change change)
{
    /* The last is shared once the rest are used up, and never gets a source. */
    unsigned symbol =
        tracker->symbol_count < MAX_SYMBOLS ? tracker->symbol_count++ : MAX_SYMBOLS - 1;
    tracker->symbols[symbol] = (struct symbol){.change = (uint8_t)change, .source.instruction = -1};
    return (struct value){.symbol = symbol};
}

static struct value value_of(const struct tracker *tracker, unsigned reg)
{
    return reg == TS_NO_REGISTER ? (struct value){CONSTANT, 0, false} : tracker->values[reg];
}

static bool is_on_stack(const struct tracker *tracker, struct value value)
{
    return value.symbol == tracker->values[tracker->abi->sp].symbol;
}

/* The result of an arithmetic operation, or the address of an access. */
static struct value compute(struct tracker *tracker, const struct ts_op *op)
{
    struct value a = value_of(tracker, op->a), b = value_of(tracker, op->b);
    bool adds = op->kind == TS_OP_ADD || ts_op_is_access(op);
    if (b.symbol == CONSTANT && (adds || a.symbol == CONSTANT))
        return (struct value){a.symbol,
                              ts_op_compute(op, a.offset, b.offset, tracker->abi->word_size * 8U),
                              adds && (a.is_address || (op->flags & TS_OP_PC_RELATIVE))};
    /* Adding a variable may go up the stack, as the end of a throw does. */
    bool resizes = is_on_stack(tracker, a) && (op->kind == TS_OP_AND || op->scale < 0);
    return new_value(tracker, resizes ? TS_SP_RESIZED : TS_SP_LOADED);
}

/* An instruction's accesses, as far as they are plain words in a row, which QEMU makes in order. */
struct accesses {
    unsigned first_symbol; /* Those from here on are the instruction's own. */
    unsigned count;
    bool in_a_row;
    uint8_t kind;
    struct value lowest;
    struct {
        unsigned symbol;
        uint64_t offset;
    } loaded[TS_MAX_OPS];
    unsigned loaded_count;
};

static void note_access(struct tracker *tracker, const struct ts_op *op, struct accesses *accesses)
{
    struct value address = compute(tracker, op);
    if (!accesses->count++) {
        accesses->in_a_row = true;
        accesses->kind = op->kind;
        accesses->lowest = address;
    }
    accesses->in_a_row &= op->kind == accesses->kind && address.symbol == accesses->lowest.symbol &&
                          !op->vector && op->size && op->size <= tracker->abi->word_size;
    if ((int64_t)(address.offset - accesses->lowest.offset) < 0)
        accesses->lowest = address;
    /* PowerPC grows a frame by adding to sp and storing there at once: stdux r1, r1, r9. */
    if (op->kind == TS_OP_STORE && address.symbol >= accesses->first_symbol &&
        is_on_stack(tracker, address))
        tracker->symbols[address.symbol].change = TS_SP_RESIZED;
    if (ts_op_written(op) == TS_NO_REGISTER)
        return;
    tracker->values[op->target] = new_value(tracker, TS_SP_LOADED);
    if (op->size == tracker->abi->word_size) {
        accesses->loaded[accesses->loaded_count].symbol = tracker->values[op->target].symbol;
        accesses->loaded[accesses->loaded_count++].offset = address.offset;
    }
}

static void set_source(struct tracker *tracker, unsigned number, bool loads, uint64_t offset,
                       uint64_t bias)
{
    struct symbol *symbol = &tracker->symbols[number];
    if (symbol->source.instruction < 0 && number != MAX_SYMBOLS - 1 && offset <= UINT8_MAX)
        symbol->source =
            (struct ts_sp_source){(int32_t)bias, (int16_t)tracker->index, loads, (uint8_t)offset};
}

static void apply(struct tracker *tracker, const struct ts_instruction *instruction)
{
    struct accesses accesses;
    accesses.count = accesses.loaded_count = 0;
    accesses.first_symbol = tracker->symbol_count;
    accesses.in_a_row = false;
    accesses.lowest = (struct value){0};
    TS_EACH_OP (op, instruction) {
        if (ts_op_is_access(op))
            note_access(tracker, op, &accesses);
        else if (op->kind == TS_OP_UNKNOWN)
            tracker->values[op->target] = new_value(tracker, TS_SP_LOADED);
        else if (op->kind != TS_OP_COMPARE)
            tracker->values[op->target] = compute(tracker, op);
    }
    /* A block's last instruction, be it a transfer or only the last in its page, leaves QEMU 7.2
     * with the callback still armed, for other accesses to set off. */
    if (!accesses.in_a_row || instruction->transfer ||
        tracker->index + 1 == tracker->record->count ||
        instruction->flags & (TS_PREDICATED | TS_REPEATS))
        return;
    set_source(tracker, accesses.lowest.symbol, false, 0, -accesses.lowest.offset);
    for (unsigned i = 0; i < accesses.loaded_count; i++)
        set_source(tracker, accesses.loaded[i].symbol, true,
                   accesses.loaded[i].offset - accesses.lowest.offset, 0);
}

static void lose_sp(struct tracker *tracker)
{
    tracker->values[tracker->abi->sp] = new_value(tracker, TS_SP_RESTORED);
    tracker->pending_step = 0;
}

static bool changes_flags(const struct ts_instruction *instruction)
{
    TS_EACH_OP (op, instruction)
        if (op->kind == TS_OP_COMPARE)
            return true;
    return instruction->spoiled_flags;
}

static void apply_if(struct tracker *tracker, const struct ts_instruction *instruction)
{
    unsigned sp = tracker->abi->sp;
    struct value before = tracker->values[sp];
    apply(tracker, instruction);
    struct value after = tracker->values[sp];
    TS_EACH_OP (op, instruction)
        if (ts_op_written(op) != sp && ts_op_written(op) != TS_NO_REGISTER &&
            !(op->flags & TS_OP_PC_RELATIVE))
            tracker->values[op->target] = new_value(tracker, TS_SP_LOADED);
    if (after.symbol != before.symbol) {
        tracker->values[sp] = new_value(tracker, tracker->symbols[after.symbol].change);
    } else if (after.offset != before.offset) {
        tracker->values[sp] = before;
        if (tracker->pending_step && tracker->pending_condition != instruction->condition)
            lose_sp(tracker);
        tracker->pending_step += (int64_t)(after.offset - before.offset);
        tracker->pending_condition = instruction->condition;
    }
}

static void follow(struct tracker *tracker, const struct ts_instruction *instruction)
{
    if (instruction->flags & TS_PREDICATED) {
        apply_if(tracker, instruction);
    } else {
        /* With a step pending, an access no longer tells where sp would be without it. */
        if (tracker->pending_step && instruction->op_count)
            lose_sp(tracker);
        apply(tracker, instruction);
    }
    if (tracker->pending_step && changes_flags(instruction))
        lose_sp(tracker);
    unsigned sp = tracker->values[tracker->abi->sp].symbol;
    if (sp != tracker->entry_sp)
        tracker->record->sp_change =
            MAX(tracker->record->sp_change, MAX(tracker->symbols[sp].change, TS_SP_RESTORED));
}

static void start(struct tracker *tracker, const struct ts_abi *abi, struct ts_block_record *record)
{
    tracker->abi = abi;
    tracker->record = record;
    tracker->symbol_count = 0;
    tracker->pending_step = 0;
    struct value constant = new_value(tracker, TS_SP_LOADED);
    for (unsigned reg = 0; reg < TS_REGISTERS_AND_TEMPS; reg++)
        tracker->values[reg] =
            reg >= abi->register_count
                ? constant
                : new_value(tracker, abi->preserved >> reg & 1 ? TS_SP_RESTORED : TS_SP_LOADED);
    tracker->entry_sp = tracker->values[abi->sp].symbol;
    tracker->symbols[tracker->entry_sp].change = TS_SP_STEPPED;
}

static void record_sp(struct tracker *tracker)
{
    struct ts_block_record *record = tracker->record;
    struct value sp = tracker->values[tracker->abi->sp];
    record->start = tracker->symbols[tracker->entry_sp].source;
    record->end = tracker->symbols[sp.symbol].source;
    record->end.bias = (int32_t)((uint32_t)record->end.bias + sp.offset);
    if (sp.symbol == tracker->entry_sp) {
        record->sp_change = TS_SP_STEPPED;
        record->sp_step = (int32_t)sp.offset;
        record->start.instruction = -1;
    } else {
        record->sp_change = MAX(record->sp_change, TS_SP_RESTORED);
    }
    record->taken_sp_step = (int32_t)tracker->pending_step;
}

static void record_transfer(struct tracker *tracker, const struct ts_instruction *last,
                            uint64_t end)
{
    const struct ts_abi *abi = tracker->abi;
    struct ts_block_record *record = tracker->record;
    record->transfer = last->transfer;
    record->conditional = last->transfer && last->condition != TS_ALWAYS;
    record->repeats = !!(last->flags & TS_REPEATS);
    record->destination = last->destination;
    record->return_address = end;
    if (tracker->pending_step && (!last->transfer || last->condition != tracker->pending_condition))
        lose_sp(tracker);
    if (last->transfer == TS_TRANSFER_RETURN && abi->callee_may_pop && last->op_count) {
        const struct ts_op *pop = &last->ops[last->op_count - 1];
        if (pop->kind == TS_OP_ADD && pop->target == abi->sp)
            record->pops = (int16_t)(pop->immediate - abi->word_size);
    }

    /* A call made of two instructions: mov lr, pc; bx r3, or adr lr, back; b function. */
    struct value link = value_of(tracker, abi->link);
    bool jumps = last->transfer == TS_TRANSFER_JUMP || last->transfer == TS_TRANSFER_INDIRECT_JUMP;
    if (jumps && link.symbol == CONSTANT && link.is_address) {
        record->transfer =
            last->transfer == TS_TRANSFER_JUMP ? TS_TRANSFER_CALL : TS_TRANSFER_INDIRECT_CALL;
        record->return_address = ts_place_of_pointer(abi, link.offset).address;
    }
}

static bool replaces_sp(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    TS_EACH_OP (op, instruction)
        if (ts_op_written(op) == abi->sp && !ts_op_steps(op, abi->sp))
            return true;
    return false;
}

/* Code that calls a function on another stack, and comes back, puts sp back at once. */
static bool puts_sp_back(const struct ts_abi *abi, const uint8_t *code, struct ts_place place)
{
    /* Only the block's own page is sure to be readable. */
    enum { PAGE = 4096 };
    size_t left = -place.address % PAGE;
    struct ts_instruction instruction;
    while (abi->decode(abi, code, left, place, &instruction)) {
        if (replaces_sp(abi, &instruction))
            return true;
        if (instruction.transfer)
            return false;
        code += instruction.length;
        left -= instruction.length;
        place = (struct ts_place){place.address + instruction.length, instruction.next_mode};
    }
    return left < abi->longest_instruction;
}

/* How well a block's bytes read in a mode. */
enum fit { MISFIT, DECODES, ENDS_IN_TRANSFER, GOES_NEARBY };

/* `last` is left with no transfer if it could not be decoded. */
static enum fit describe_in_mode(const struct ts_abi *abi, const uint8_t *code,
                                 struct ts_range mapping, uint16_t mode,
                                 struct ts_block_record *record, struct ts_instruction *last)
{
    static struct tracker tracker;
    struct ts_place place = {record->address, mode};
    bool fits = true;
    start(&tracker, abi, record);
    ts_emit_begin(last, 0);
    for (tracker.index = 0; tracker.index < record->count; tracker.index++) {
        unsigned length = record->lengths[tracker.index];
        bool is_last = tracker.index + 1 == record->count;
        if (abi->decode(abi, code, length, place, last) && last->length == length) {
            fits &= is_last || !last->transfer;
            follow(&tracker, last);
            place.mode = last->next_mode;
        } else if (is_last && tracker.index && abi->instruction_alignment == 1) {
            /* QEMU 7.2 lists the first bytes of an instruction that crosses into the next page,
             * although it leaves that instruction to the next block. */
            record->lengths[--record->count] = 0;
            last->transfer = TS_TRANSFER_NONE;
            break;
        } else {
            fits = false;
            lose_sp(&tracker);
            ts_emit_begin(last, length);
            last->next_mode = place.mode &= TS_MODE_POINTER_BIT;
        }
        code += length;
        place.address += length;
    }
    record_transfer(&tracker, last, place.address);
    record_sp(&tracker);
    bool calls =
        record->transfer == TS_TRANSFER_CALL || record->transfer == TS_TRANSFER_INDIRECT_CALL;
    record->abandons_stack =
        calls && record->sp_change == TS_SP_LOADED && !puts_sp_back(abi, code, place);
    record->head.size = (uint32_t)(offsetof(struct ts_block_record, lengths) + record->count);
    if (!fits || !last->transfer)
        return fits ? DECODES : MISFIT;
    bool direct = last->transfer == TS_TRANSFER_JUMP || last->transfer == TS_TRANSFER_CALL;
    return direct && !ts_range_holds(mapping, last->destination) ? ENDS_IN_TRANSFER : GOES_NEARBY;
}

/* QEMU does not say which mode a block is in. Most blocks are reached from one that tells. */
static GHashTable *modes; /* 1 + the mode, by address. */
static uint16_t latest_mode;

static void expect_mode(uint64_t address, uint16_t mode)
{
    g_hash_table_insert(modes, GSIZE_TO_POINTER(address), GUINT_TO_POINTER(mode + 1));
}

static void describe_in_best_mode(const struct ts_abi *abi, const uint8_t *code,
                                  struct ts_range mapping, union ts_block_buffer *block)
{
    modes = modes ?: g_hash_table_new(NULL, NULL);
    unsigned expected =
        GPOINTER_TO_UINT(g_hash_table_lookup(modes, GSIZE_TO_POINTER(block->record.address)));
    uint16_t mode = expected ? (uint16_t)(expected - 1) : latest_mode;
    uint16_t other_mode = ~mode & TS_MODE_POINTER_BIT;
    union ts_block_buffer other = *block;
    struct ts_instruction last, other_last;
    enum fit fit = describe_in_mode(abi, code, mapping, mode, &block->record, &last);
    if (fit < GOES_NEARBY &&
        describe_in_mode(abi, code, mapping, other_mode, &other.record, &other_last) > fit) {
        *block = other;
        last = other_last;
    }
    uint64_t end = block->record.address;
    for (unsigned i = 0; i < block->record.count; i++)
        end += block->record.lengths[i];
    latest_mode = last.next_mode & TS_MODE_POINTER_BIT;
    expect_mode(end, last.next_mode);
    if (last.transfer == TS_TRANSFER_JUMP || last.transfer == TS_TRANSFER_CALL)
        expect_mode(last.destination, last.destination_mode);
}

void ts_describe_block(const struct ts_abi *abi, const uint8_t *code, struct ts_range mapping,
                       union ts_block_buffer *block)
{
    struct ts_instruction last;
    if (abi->has_modes)
        describe_in_best_mode(abi, code, mapping, block);
    else
        describe_in_mode(abi, code, mapping, 0, &block->record, &last);
}
