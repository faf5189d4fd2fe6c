#include "core/values/execute.h"

#include "core/isa/operations.h"

enum { MAX_COMPARED_BOUND = 1 << 16 };

static struct ts_value get(const struct ts_machine *machine, const struct ts_state *state,
                           unsigned reg)
{
    if (reg == TS_NO_REGISTER)
        return ts_constant(0);
    if (reg == machine->pinned)
        return ts_plus(&machine->terms, (struct ts_value){.term = TS_TERM_ADDRESS},
                       (int64_t)machine->terms.image->table_pointer);
    return state->registers[reg];
}

static void set(struct ts_machine *machine, struct ts_state *state, unsigned reg,
                struct ts_value value)
{
    if (reg < TS_MAX_REGISTERS && (machine->watched & TS_BIT(reg) || ts_is_initial(value) ||
                                   ts_is_initial(state->registers[reg])))
        machine->frame_changed = true;
    state->registers[reg] = value;
}

static bool is_on_stack(const struct ts_machine *machine, const struct ts_state *state,
                        struct ts_value address)
{
    for (uint32_t term = address.term;;) {
        if (term == ts_state_sp(machine, state).term || term == ts_initial(machine->abi->sp).term)
            return true;
        const struct ts_term *sum = ts_compound(&machine->terms, term);
        if (!sum || sum->kind != TS_OP_ADD)
            return false;
        term = sum->base;
    }
}

/* Forgets the slots that overlap `size` bytes at `address`. */
static void forget_slots(struct ts_machine *machine, struct ts_state *state,
                         struct ts_value address, int64_t size)
{
    uint32_t kept = 0;
    if (address.offset != (int32_t)address.offset)
        return;
    for (uint32_t i = 0; i < state->slot_count; i++) {
        const struct ts_slot *slot = &state->slots[i];
        int64_t distance = slot->offset - address.offset;
        if (slot->term != address.term || distance >= size || distance <= -machine->abi->word_size)
            state->slots[kept++] = *slot;
    }
    machine->frame_changed |= kept != state->slot_count;
    state->slot_count = kept;
}

/* Whether a load from this address may read a jump table, or the address of one. */
static bool is_in_image(const struct ts_machine *machine, struct ts_value address)
{
    const struct ts_term *term = ts_compound(&machine->terms, address.term);
    if (!term)
        return ts_is_constant(address);
    if (term->kind == TS_OP_LOAD)
        return ts_is_constant(term->operand);
    return term->kind == TS_OP_ADD &&
           (is_in_image(machine, (struct ts_value){.term = term->base}) ||
            is_in_image(machine, term->operand));
}

/* Whether a number is the absolute address of a table of code pointers. */
static bool is_table_address(const struct ts_machine *machine, struct ts_value value)
{
    const struct ts_image *image = machine->terms.image;
    uint64_t first;
    if (value.term != TS_TERM_CONSTANT || !value.offset || image->position_independent ||
        !ts_image_read(image, ts_address_of(&machine->terms, value), machine->abi->word_size,
                       &first))
        return false;
    const struct ts_segment *segment = ts_image_segment(image, first);
    return segment && segment->executable;
}

/* Slots are for what a frame saves, and for jump tables and their entries. */
static bool is_worth_a_slot(const struct ts_machine *machine, const struct ts_state *state,
                            struct ts_value value)
{
    if (machine->reads_memory || ts_is_initial(value) || is_on_stack(machine, state, value))
        return true;
    const struct ts_term *term = ts_compound(&machine->terms, value.term);
    return state->slot_count < TS_MAX_SLOTS / 2 + machine->abi->register_count / 2U &&
           (value.term == TS_TERM_ADDRESS || is_table_address(machine, value) ||
            (term && term->kind == TS_OP_LOAD && is_in_image(machine, term->operand)));
}

static void store(struct ts_machine *machine, struct ts_state *state, const struct ts_op *op,
                  struct ts_value address)
{
    struct ts_value value = get(machine, state, op->target);
    bool is_word = op->target != TS_NO_REGISTER && op->size == machine->abi->word_size;
    const struct ts_slot *old = is_word ? ts_state_slot(state, address) : NULL;
    if (ts_same(address, state->facts.bounded_address))
        state->facts.bounded_address.bound = 0;
    if (old && ts_same(old->value, value))
        return;
    if (op->size)
        forget_slots(machine, state, address, op->size);
    /* `stdux r1, r1, r0` stores the old sp before it moves the new one in. */
    bool in_frame = machine->reads_memory || is_on_stack(machine, state, address);
    /* `mov %eax, (%esp); ret` goes to what a callee returned. */
    bool may_be_jumped_to = ts_left_by_call(value) && ts_same(address, ts_state_sp(machine, state));
    if (is_word && in_frame && state->slot_count < TS_MAX_SLOTS &&
        address.offset == (int32_t)address.offset &&
        (may_be_jumped_to || is_worth_a_slot(machine, state, value))) {
        state->slots[state->slot_count++] = (struct ts_slot){
            .value = value, .term = address.term, .offset = (int32_t)address.offset};
        machine->frame_changed = true;
    }
}

static struct ts_value load(struct ts_machine *machine, const struct ts_state *state,
                            const struct ts_op *op, struct ts_value address,
                            struct ts_value unknown)
{
    bool is_word = op->size == machine->abi->word_size, is_signed = op->flags & TS_OP_SIGNED;
    const struct ts_slot *slot = ts_state_slot(state, address);
    if (state->facts.bounded_address.bound && ts_same(address, state->facts.bounded_address)) {
        unknown.bound = state->facts.bounded_address.bound;
        return unknown;
    }
    if (slot)
        return is_word ? slot->value : unknown;
    if (!op->size || op->size > machine->abi->word_size)
        return unknown;
    if (is_word && is_on_stack(machine, state, address))
        unknown.term |= TS_TERM_BLURRED;
    if ((machine->reads_memory && is_word) || is_in_image(machine, address)) {
        struct ts_term term = {.kind = TS_OP_LOAD,
                               .operand = address,
                               .size = (uint8_t)op->size,
                               .is_signed = is_signed && !is_word};
        unknown = ts_apply(&machine->terms, term, unknown);
    }
    if (op->size == 1 && !is_signed && !ts_is_constant(unknown))
        unknown.bound = (UINT8_MAX + 1) | TS_LOOSE_BOUND;
    return unknown;
}

struct ts_value ts_state_word(struct ts_machine *machine, const struct ts_state *state,
                              struct ts_value address)
{
    struct ts_op op = {.size = machine->abi->word_size};
    return load(machine, state, &op, address,
                ts_opaque(machine->site, TS_CAUSE_CLOBBERED, TS_TEMP0));
}

static void note_reference(const struct ts_machine *machine, struct ts_reference *reference,
                           struct ts_value value, enum ts_reference_kind kind, unsigned size)
{
    const struct ts_image *image = machine->terms.image;
    uint64_t address = ts_address_of(&machine->terms, value);
    if (value.term == TS_TERM_ADDRESS ||
        (value.term == TS_TERM_CONSTANT && !image->position_independent &&
         ts_image_segment(image, address)))
        *reference = (struct ts_reference){.address = address,
                                           .size = size,
                                           .kind = (uint8_t)kind,
                                           .pc_relative = value.term == TS_TERM_ADDRESS};
}

/* Whether an operation's result is an address of its own making: not a copy, a return address or
 * the upper half of one, as from `lis` and `addis`. */
static bool forms_address(const struct ts_op *op)
{
    if (op->flags & (TS_OP_LINK | TS_OP_PAGE) || op->kind == TS_OP_EXTEND)
        return false;
    if (op->kind != TS_OP_ADD || op->b != TS_NO_REGISTER || op->flags & TS_OP_PC_RELATIVE)
        return true;
    return (uint16_t)op->immediate != 0;
}

/* a + X, or with `a` TS_NO_REGISTER just X. */
static struct ts_value sum(struct ts_machine *machine, const struct ts_state *state,
                           const struct ts_op *op, unsigned a, struct ts_value unknown)
{
    struct ts_terms *terms = &machine->terms;
    struct ts_value value = get(machine, state, a);
    struct ts_value immediate = ts_plus(
        terms, (struct ts_value){.term = op->flags & TS_OP_PC_RELATIVE ? TS_TERM_ADDRESS : 0},
        op->immediate);
    if (op->b != TS_NO_REGISTER && a == TS_NO_REGISTER)
        return ts_sum(terms, immediate, get(machine, state, op->b), op->scale, unknown);
    if (op->b != TS_NO_REGISTER)
        value = ts_sum(terms, value, get(machine, state, op->b), op->scale, unknown);
    if (immediate.term || (value.bound && op->immediate))
        return ts_sum(terms, immediate, value, 1, unknown);
    return ts_plus(terms, value, op->immediate);
}

static struct ts_value compute(struct ts_machine *machine, const struct ts_state *state,
                               const struct ts_op *op, struct ts_value unknown)
{
    struct ts_value a = get(machine, state, op->a);
    struct ts_term term = {.kind = op->kind, .operand = a, .is_signed = op->flags & TS_OP_SIGNED};
    if (op->kind == TS_OP_EXTEND) {
        term.size = (uint8_t)op->size;
        return ts_apply(&machine->terms, term, unknown);
    }
    struct ts_value x = sum(machine, state, op, TS_NO_REGISTER, unknown);
    if (op->kind == TS_OP_OR && (ts_same(x, ts_constant(0)) || ts_same(a, x)))
        return a;
    if (op->kind != TS_OP_SHIFT_RIGHT && ts_is_constant(a) && !ts_is_constant(x)) {
        term.operand = x;
        x = a;
    }
    if (!ts_is_constant(x) || (op->kind == TS_OP_SHIFT_RIGHT && x.offset < 0))
        return unknown;
    term.scale = x.offset;
    return ts_apply(&machine->terms, term, unknown);
}

static void compare(struct ts_machine *machine, struct ts_state *state, const struct ts_op *op,
                    struct ts_value unknown, const struct ts_value *source)
{
    struct ts_value left = get(machine, state, op->a);
    struct ts_value right = sum(machine, state, op, TS_NO_REGISTER, unknown);
    bool sp_second = op->b == machine->abi->sp;
    if (ts_is_constant(right) && op->size && op->size < 8)
        right.offset = (int64_t)ts_zero_extend((uint64_t)right.offset, op->size * 8U);
    state->facts.comparison = (struct ts_compared){
        .left = sp_second ? right : left,
        .right = sp_second ? left : right,
        .source = source ? *source : unknown,
        .flag_set = op->target,
        .valid = true,
        .from_memory = source && op->a >= TS_TEMP0,
        .of_sp = sp_second || op->a == machine->abi->sp,
    };
}

void ts_state_run(struct ts_machine *machine, struct ts_state *state,
                  const struct ts_instruction *instruction, bool link)
{
    struct ts_value address, *source = NULL;
    if (instruction->spoiled_flags & TS_BIT(state->facts.comparison.flag_set))
        state->facts.comparison.valid = false;
    TS_EACH_OP (op, instruction) {
        struct ts_value result = ts_opaque(machine->site, TS_CAUSE_COMPUTED, op->target);
        struct ts_value spare = ts_opaque(machine->site, TS_CAUSE_COMPUTED, TS_REGISTERS_AND_TEMPS);
        if (op->flags & TS_OP_LINK && !link)
            continue;
        switch (op->kind) {
        case TS_OP_COMPARE:
            compare(machine, state, op, spare, source);
            continue;
        case TS_OP_STORE:
        case TS_OP_LOAD:
            address = sum(machine, state, op, op->a, spare);
            if (ts_is_constant(address))
                note_reference(machine, &machine->accessed, address, TS_REFERENCE_DATA, op->size);
            if (op->kind == TS_OP_STORE) {
                store(machine, state, op, address);
                continue;
            }
            if (op->target == TS_NO_REGISTER)
                continue;
            source = &address;
            result = load(machine, state, op, address, result);
            break;
        case TS_OP_ADD:
            result = sum(machine, state, op, op->a, result);
            break;
        case TS_OP_UNKNOWN:
            break;
        default:
            result = compute(machine, state, op, result);
        }
        if (op->target == TS_NO_REGISTER)
            continue;
        if (ts_is_constant(result) && forms_address(op))
            note_reference(machine, &machine->formed, result, TS_REFERENCE_ADDRESS, 0);
        set(machine, state, op->target, result);
    }
}

/* `value` without the extension that a narrow move put on it. */
static struct ts_value unextended(const struct ts_machine *machine, struct ts_value value)
{
    const struct ts_term *term = ts_compound(&machine->terms, value.term);
    return term && term->kind == TS_OP_EXTEND && !value.offset ? term->operand : value;
}

static void assume_below(struct ts_machine *machine, struct ts_state *state, struct ts_value value,
                         struct ts_value limit, bool or_equal)
{
    if (!ts_is_constant(limit) || ts_is_constant(value) || limit.offset < 0 ||
        limit.offset >= MAX_COMPARED_BOUND)
        return;
    uint32_t bound = (uint32_t)limit.offset + or_equal;
    for (unsigned reg = 0; reg < machine->abi->register_count; reg++) {
        struct ts_value *held = &state->registers[reg];
        if (ts_same(unextended(machine, *held), unextended(machine, value)) &&
            (!held->bound || bound < held->bound))
            held->bound = bound;
    }
    if (state->facts.comparison.from_memory) {
        state->facts.bounded_address = state->facts.comparison.source;
        state->facts.bounded_address.bound = bound;
    }
}

/* Signed orders count too: a bound is only ever used for an index, which is not negative. */
void ts_state_assume(struct ts_machine *machine, struct ts_state *state, unsigned flag_set,
                     enum ts_condition condition)
{
    const struct ts_compared *known = &state->facts.comparison;
    if (!known->valid || known->flag_set != flag_set)
        return;
    switch (condition) {
    case TS_EQUAL:
        /* The end of a stack probe: `1: sub $4096, %rsp; cmp %r11, %rsp; jne 1b`. */
        if (known->of_sp && ts_same(known->left, ts_state_sp(machine, state)))
            set(machine, state, machine->abi->sp, known->right);
        break;
    case TS_BELOW:
    case TS_LESS:
        assume_below(machine, state, known->left, known->right, false);
        break;
    case TS_NOT_ABOVE:
    case TS_NOT_GREATER:
        assume_below(machine, state, known->left, known->right, true);
        break;
    case TS_ABOVE:
    case TS_NOT_BELOW:
        assume_below(machine, state, known->right, known->left, condition == TS_NOT_BELOW);
        break;
    default:
        break;
    }
}

void ts_state_after_call(struct ts_machine *machine, struct ts_state *state,
                         struct ts_summary callee)
{
    const struct ts_abi *abi = machine->abi;
    uint64_t kept = callee.kept | TS_BIT(abi->sp);
    if (abi->vector_length != TS_NO_REGISTER)
        kept |= TS_BIT(abi->vector_length);
    TS_EACH_BIT (reg, ~kept & (TS_BIT(abi->register_count) - 1))
        set(machine, state, reg, ts_opaque(machine->site, TS_CAUSE_CLOBBERED, reg));
    struct ts_value sp = ts_plus(&machine->terms, ts_state_sp(machine, state), callee.pops);
    state->registers[abi->sp] = sp;
    uint32_t count = 0;
    for (uint32_t i = 0; i < state->slot_count; i++)
        if (state->slots[i].term != sp.term || state->slots[i].offset >= sp.offset)
            state->slots[count++] = state->slots[i];
    machine->frame_changed |= count != state->slot_count || callee.pops;
    state->slot_count = count;
    state->facts.comparison.valid = false;
    state->facts.bounded_address.bound = 0;
}

struct ts_value ts_state_link(struct ts_machine *machine, const struct ts_state *state)
{
    return ts_call_pushes_return(machine->abi)
               ? ts_state_word(machine, state, ts_state_sp(machine, state))
               : state->registers[machine->abi->link];
}

bool ts_state_is_frameless(struct ts_machine *machine, const struct ts_state *state)
{
    return ts_same(ts_state_sp(machine, state), ts_initial(machine->abi->sp)) &&
           ts_same(ts_state_link(machine, state), machine->return_address);
}
