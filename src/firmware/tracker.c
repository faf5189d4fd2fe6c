#include "firmware/tracker.h"

#include "core/isa/bare_metal.h"
#include "core/isa/operations.h"

#include <string.h>

typedef struct ts_expression expression;

enum { WORD = 4, LONGEST_INSTRUCTION = 4 };

static const expression unknown = {.base = TS_NO_REGISTER};

static expression constant(uint32_t value)
{
    return ts_expression_sum(TS_ABSOLUTE, (int32_t)value);
}

static bool is_known(expression value)
{
    return value.base != TS_NO_REGISTER;
}

static uint32_t offset_of(expression value)
{
    return (uint32_t)value.offsets[value.loads];
}

static expression plus(expression value, uint32_t amount)
{
    if (is_known(value))
        value.offsets[value.loads] = (int32_t)(offset_of(value) + amount);
    return value;
}

static expression word_at(expression address)
{
    return is_known(address) && address.loads++ < TS_MAX_LOADS ? address : unknown;
}

/* Whether they differ only by a constant. */
static bool are_related(expression a, expression b)
{
    a = plus(a, offset_of(b) - offset_of(a));
    return is_known(a) && ts_expression_equal(&a, &b);
}

static int32_t distance(expression from, expression to)
{
    return (int32_t)(offset_of(to) - offset_of(from));
}

static const struct ts_tracked_slot *slot_at(const struct ts_tracked *state, expression address)
{
    for (unsigned i = 0; i < state->slot_count; i++)
        if (ts_expression_equal(&state->slots[i].address, &address))
            return &state->slots[i];
    return NULL;
}

static void remove_slot(struct ts_tracked *state, unsigned index)
{
    memmove(&state->slots[index], &state->slots[index + 1],
            (--state->slot_count - index) * sizeof *state->slots);
}

void ts_tracked_init(struct ts_tracked *state, const struct ts_image *image, bool has_floats)
{
    *state = (struct ts_tracked){.has_floats = has_floats};
    for (unsigned reg = 0; reg < TS_REGISTERS_AND_TEMPS; reg++)
        state->registers[reg] =
            reg < image->abi->register_count ? ts_expression_sum(reg, 0) : unknown;
    if (image->table_pointer)
        state->registers[image->abi->table_pointer] = constant((uint32_t)image->table_pointer);
}

static expression operand(const struct ts_tracked *state, unsigned reg)
{
    return reg == TS_NO_REGISTER ? constant(0) : state->registers[reg];
}

/* b * scale + immediate */
static expression second_operand(const struct ts_tracked *state, const struct ts_op *op)
{
    expression b = operand(state, op->b);
    if (ts_expression_is_constant(&b))
        b = constant(offset_of(b) * (uint32_t)op->scale);
    else if (op->scale != 1)
        return unknown;
    return plus(b, (uint32_t)op->immediate);
}

/* The result of an addition, or the address of an access. */
static expression sum(const struct ts_tracked *state, const struct ts_image *image,
                      const struct ts_op *op)
{
    expression a = operand(state, op->a), x = second_operand(state, op);
    if (ts_expression_is_constant(&a))
        return plus(x, offset_of(a));
    if (!ts_expression_is_constant(&x))
        return unknown;
    /* A handler that steps over the instruction that trapped still returns to that place. */
    bool steps_over = a.base == ts_trap_pc_register(image->abi) && !a.loads &&
                      offset_of(x) <= LONGEST_INSTRUCTION;
    return steps_over ? a : plus(a, offset_of(x));
}

/* Literal pools are in code, which may share a writable segment with the data. */
static bool read_constant(const struct ts_image *image, const struct ts_op *op, uint32_t address,
                          uint64_t *out)
{
    const struct ts_segment *segment = ts_image_segment(image, address);
    return segment && (!segment->writable || op->flags & TS_OP_PC_RELATIVE) &&
           ts_image_read(image, address, WORD, out);
}

static expression load(const struct ts_tracked *state, const struct ts_image *image,
                       const struct ts_op *op, expression address)
{
    const struct ts_tracked_slot *slot = slot_at(state, address);
    uint64_t word;
    if (op->size != WORD)
        return unknown;
    if (slot)
        return slot->value;
    if (ts_expression_is_constant(&address) && read_constant(image, op, offset_of(address), &word))
        return constant((uint32_t)word);
    return address.base == TS_ABSOLUTE ? word_at(address) : unknown;
}

/* A store through another base is taken to leave the saved registers alone. */
static void store(struct ts_tracked *state, expression address, unsigned size, expression value)
{
    for (unsigned i = state->slot_count; i--;) {
        int32_t after = distance(address, state->slots[i].address);
        if (are_related(address, state->slots[i].address) && after > -WORD &&
            (after < (int32_t)size || !size))
            remove_slot(state, i);
    }
    bool matters = is_known(value) || address.base == TS_ABSOLUTE;
    if (is_known(address) && matters && size == WORD && state->slot_count < TS_MAX_TRACKED_SLOTS)
        state->slots[state->slot_count++] = (struct ts_tracked_slot){address, value};
}

static expression result_of(const struct ts_tracked *state, const struct ts_image *image,
                            const struct ts_op *op)
{
    expression a = operand(state, op->a), b = operand(state, op->b);
    if (op->kind == TS_OP_LOAD)
        return load(state, image, op, sum(state, image, op));
    if (op->kind == TS_OP_ADD)
        return sum(state, image, op);
    return ts_op_is_arithmetic(op) && ts_expression_is_constant(&a) && ts_expression_is_constant(&b)
               ? constant((uint32_t)ts_op_compute(op, offset_of(a), offset_of(b), WORD * 8))
               : unknown;
}

/* tst lr, #16 */
static bool tests_for_floats(const struct ts_tracked *state, const struct ts_abi *abi,
                             const struct ts_op *op)
{
    expression a = operand(state, op->a), link = ts_expression_sum(abi->link, 0);
    return op->kind == TS_OP_AND && op->b == TS_NO_REGISTER && op->immediate == TS_EXC_NO_FLOATS &&
           ts_expression_equal(&a, &link);
}

void ts_tracked_run(struct ts_tracked *state, const struct ts_image *image,
                    const struct ts_instruction *instruction)
{
    if (instruction->spoiled_flags)
        state->holds = TS_ALWAYS;
    TS_EACH_OP (op, instruction) {
        if (instruction->spoiled_flags && tests_for_floats(state, image->abi, op))
            state->holds = state->has_floats ? TS_EQUAL : TS_NOT_EQUAL;
        if (op->kind == TS_OP_COMPARE)
            state->holds = TS_ALWAYS;
        else if (op->kind == TS_OP_STORE)
            store(state, sum(state, image, op), op->size,
                  op->target == TS_NO_REGISTER ? unknown : state->registers[op->target]);
        else if (op->target != TS_NO_REGISTER)
            state->registers[op->target] = result_of(state, image, op);
    }
}

static bool is_below_sp(const struct ts_tracked *state, const struct ts_abi *abi,
                        expression address)
{
    expression sp = state->registers[abi->sp];
    return are_related(sp, address) && distance(sp, address) < 0;
}

void ts_tracked_keep(struct ts_tracked *state, const struct ts_abi *abi, uint64_t kept)
{
    for (unsigned reg = 0; reg < TS_REGISTERS_AND_TEMPS; reg++)
        if (!(kept & TS_BIT(reg)))
            state->registers[reg] = unknown;
    for (unsigned i = state->slot_count; i--;)
        if (is_below_sp(state, abi, state->slots[i].address))
            remove_slot(state, i);
    state->holds = TS_ALWAYS;
}

bool ts_tracked_merge(struct ts_tracked *into, const struct ts_tracked *other)
{
    bool lost = into->holds != other->holds && into->holds != TS_ALWAYS;
    if (lost)
        into->holds = TS_ALWAYS;
    for (unsigned reg = 0; reg < TS_MAX_REGISTERS; reg++) {
        if (is_known(into->registers[reg]) &&
            !ts_expression_equal(&into->registers[reg], &other->registers[reg])) {
            into->registers[reg] = unknown;
            lost = true;
        }
    }
    for (unsigned i = into->slot_count; i--;) {
        const struct ts_tracked_slot *slot = slot_at(other, into->slots[i].address);
        if (!slot || !ts_expression_equal(&slot->value, &into->slots[i].value)) {
            remove_slot(into, i);
            lost = true;
        }
    }
    return lost;
}

bool ts_tracked_is_unchanged(const struct ts_tracked *state, unsigned reg)
{
    expression initial = ts_expression_sum(reg, 0);
    return ts_expression_equal(&state->registers[reg], &initial);
}

struct locator {
    const struct ts_tracked *state;
    const struct ts_abi *abi;
    bool has_cfa;
};

static expression in_register(const struct locator *locator, unsigned reg, expression value)
{
    expression held = locator->state->registers[reg];
    return are_related(held, value) ? ts_expression_sum(reg, distance(held, value)) : unknown;
}

/* Memory comes before registers: a nested trap overwrites mepc, and a switch of tasks leaves the
 * old task's values in registers. */
static expression locate(const struct locator *locator, expression value, unsigned loads_left)
{
    const struct ts_tracked *state = locator->state;
    const struct ts_abi *abi = locator->abi;
    if (ts_expression_is_constant(&value))
        return value;
    if (locator->has_cfa && value.base == abi->sp)
        return ts_expression_sum(TS_CFA, value.offsets[0]);
    expression found = in_register(locator, abi->sp, value);
    if (!is_known(found) && value.base == TS_ABSOLUTE) {
        expression address = value;
        address.offsets[address.loads--] = 0;
        found = slot_at(state, address) ? unknown : value;
    }
    for (unsigned i = 0; loads_left && i < state->slot_count && !is_known(found); i++) {
        const struct ts_tracked_slot *slot = &state->slots[i];
        if (are_related(slot->value, value) && !are_related(slot->address, value) &&
            !is_below_sp(state, abi, slot->address))
            found = plus(word_at(locate(locator, slot->address, loads_left - 1)),
                         (uint32_t)distance(slot->value, value));
    }
    for (unsigned reg = 0; reg < abi->register_count && !is_known(found); reg++)
        found = in_register(locator, reg, value);
    return found;
}

bool ts_tracked_rule(const struct ts_tracked *state, const struct ts_abi *abi, unsigned link,
                     struct ts_handler_rule *out)
{
    for (unsigned reg = 0; reg < TS_MAX_REGISTERS; reg++) {
        struct locator locator = {state, abi, .has_cfa = reg != abi->sp};
        out->registers[reg] = reg < abi->register_count
                                  ? locate(&locator, ts_expression_sum(reg, 0), TS_MAX_LOADS)
                                  : unknown;
    }
    out->pc = out->registers[link];
    out->registers[link] = unknown;
    return is_known(out->pc) && is_known(out->registers[abi->sp]);
}
