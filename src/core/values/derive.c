#include "core/values/derive.h"

/* Where to look for a value, best first. A rule taken before a call also serves during it, so it
 * must prefer what the callee leaves alone. Samples may lack the red zone. */
enum tier { PRESERVED_REGISTER, LIVE_SLOT, ANY_REGISTER, RED_ZONE_SLOT, TIERS };

enum { LOADS = 2 };

static bool add_offset(struct ts_expression *expression, int64_t offset)
{
    int32_t *last = &expression->offsets[expression->loads];
    return !__builtin_add_overflow(*last, offset, last);
}

static bool add_difference(struct ts_expression *expression, int64_t to, int64_t from)
{
    int64_t difference;
    return !__builtin_sub_overflow(to, from, &difference) && add_offset(expression, difference);
}

static bool add_load(struct ts_expression *expression)
{
    return expression->loads++ < TS_MAX_LOADS;
}

/* Adds register * scale, for a register that is `short_by` less than the operand. */
static bool add_index(struct ts_expression *expression, unsigned reg, int64_t scale,
                      int64_t short_by)
{
    if (expression->loads || expression->scale || scale != (int32_t)scale || scale == INT32_MIN ||
        short_by != (int32_t)short_by)
        return false;
    expression->index = (uint8_t)reg;
    expression->scale = (int32_t)scale;
    return add_offset(expression, scale * short_by);
}

struct value_finder {
    const struct ts_machine *machine;
    const struct ts_state *state;
    uint64_t lasting;
    bool has_cfa;
};

/* One of `candidates` whose value has this term, sp and the frame pointer first. */
static unsigned register_with(const struct value_finder *finder, uint32_t term, uint64_t candidates)
{
    const struct ts_abi *abi = finder->machine->abi;
    const struct ts_value *registers = finder->state->registers;
    bool in_frame_pointer = registers[abi->frame_pointer].term == term;
    /* Where an unseen callee may pop its arguments, sp is the less sure of the two. */
    if (registers[abi->sp].term == term && !(abi->callee_may_pop && in_frame_pointer))
        return abi->sp;
    if (in_frame_pointer)
        return abi->frame_pointer;
    TS_EACH_BIT (reg, candidates & (TS_BIT(abi->register_count) - 1))
        if (registers[reg].term == term)
            return (unsigned)reg;
    return TS_NO_REGISTER;
}

static bool index_by(const struct value_finder *finder, struct ts_value operand, int64_t scale,
                     struct ts_expression *out)
{
    unsigned reg = register_with(finder, operand.term, UINT64_MAX);
    return reg != TS_NO_REGISTER &&
           add_index(out, reg, scale,
                     (int64_t)((uint64_t)operand.offset -
                               (uint64_t)finder->state->registers[reg].offset));
}

static bool in_register(const struct value_finder *finder, struct ts_value value,
                        uint64_t candidates, struct ts_expression *out)
{
    const struct ts_machine *machine = finder->machine;
    const struct ts_value *registers = finder->state->registers;
    if (finder->has_cfa && ts_is_in_first_frame(machine, value)) {
        *out = ts_expression_sum(TS_CFA, 0);
        return add_difference(out, value.offset, ts_abi_pushed_by_call(machine->abi));
    }
    unsigned reg = register_with(finder, value.term, candidates);
    if (reg != TS_NO_REGISTER) {
        *out = ts_expression_sum(reg, 0);
        return add_difference(out, value.offset, registers[reg].offset);
    }
    /* `8(%rsp, %r9, 8)`, from its parts. */
    const struct ts_term *sum = ts_compound(&machine->terms, value.term);
    if (sum && sum->kind == TS_OP_ADD && sum->base > TS_TERM_ADDRESS)
        return in_register(finder, (struct ts_value){.term = sum->base, .offset = value.offset},
                           candidates, out) &&
               index_by(finder, sum->operand, sum->scale, out);
    /* The old sp, after `addvl sp, sp, #-2`. */
    struct ts_value sp = ts_state_sp(machine, finder->state);
    sum = ts_compound(&machine->terms, sp.term);
    *out = ts_expression_sum(machine->abi->sp, 0);
    return candidates == UINT64_MAX && sum && sum->kind == TS_OP_ADD && sum->base == value.term &&
           sum->scale != INT64_MIN && add_difference(out, value.offset, sp.offset) &&
           index_by(finder, sum->operand, -sum->scale, out);
}

static bool slot_is_in_tier(const struct value_finder *finder, const struct ts_slot *slot,
                            enum tier tier)
{
    struct ts_value sp = ts_state_sp(finder->machine, finder->state);
    if (slot->term != sp.term || slot->offset >= sp.offset)
        return tier == LIVE_SLOT;
    return tier == RED_ZONE_SLOT &&
           (int64_t)slot->offset + finder->machine->abi->red_zone >= sp.offset;
}

static bool find(const struct value_finder *finder, struct ts_value value, unsigned loads_left,
                 struct ts_expression *out)
{
    for (enum tier tier = 0; tier < TIERS; tier++) {
        if (tier == PRESERVED_REGISTER || tier == ANY_REGISTER) {
            uint64_t candidates = tier == ANY_REGISTER ? UINT64_MAX : finder->lasting;
            if (in_register(finder, value, candidates, out))
                return true;
            continue;
        }
        for (uint32_t i = 0; loads_left && i < finder->state->slot_count; i++) {
            const struct ts_slot *slot = &finder->state->slots[i];
            struct ts_value address = {.term = slot->term, .offset = slot->offset};
            if (slot->value.term == value.term && slot->term != value.term &&
                slot_is_in_tier(finder, slot, tier) && find(finder, address, loads_left - 1, out) &&
                add_load(out) && add_difference(out, value.offset, slot->value.offset))
                return true;
        }
    }
    return false;
}

bool ts_finds_frame(const struct ts_machine *machine, const struct ts_state *state)
{
    struct ts_expression where;
    return find(&(struct value_finder){machine, state, 0, false}, ts_initial(machine->abi->sp),
                LOADS, &where);
}

bool ts_derive_from_entry(const struct ts_machine *machine, const struct ts_state *state,
                          uint64_t wanted, uint64_t lasting, struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = machine->abi;
    struct value_finder finder = {machine, state, lasting, false};
    struct ts_value cfa = ts_plus(&machine->terms, ts_initial(abi->sp), ts_abi_pushed_by_call(abi));
    ts_rule_begin(out, TS_RULE_CALLED, TS_FROM_ENTRY);
    if (!find(&finder, cfa, LOADS, &out->rule.cfa))
        return false;
    finder.has_cfa = true;
    if (!find(&finder, machine->return_address, LOADS, &out->rule.return_address))
        return false;
    TS_EACH_BIT (reg, wanted) {
        struct ts_expression where;
        if (ts_same(state->registers[reg], ts_initial(reg)))
            out->rule.same |= TS_BIT(reg);
        else if (find(&finder, ts_initial(reg), LOADS, &where))
            ts_rule_save(out, reg, where);
    }
    return true;
}

static bool express(const struct ts_machine *machine, struct ts_value value,
                    struct ts_expression *out)
{
    const struct ts_term *term = ts_compound(&machine->terms, value.term);
    if (!term) {
        *out = ts_expression_sum(value.term - TS_TERM_REGISTER, 0);
        if (value.term - TS_TERM_REGISTER >= TS_MAX_REGISTERS)
            return false;
    } else if (term->kind == TS_OP_LOAD) {
        if (term->size != machine->abi->word_size || !express(machine, term->operand, out) ||
            !add_load(out))
            return false;
    } else {
        uint32_t index = term->operand.term - TS_TERM_REGISTER;
        if (term->kind != TS_OP_ADD || index >= TS_MAX_REGISTERS ||
            !express(machine, (struct ts_value){.term = term->base}, out) ||
            !add_index(out, index, term->scale, term->operand.offset))
            return false;
    }
    return add_offset(out, value.offset);
}

/* As express, but from the CFA where that saves loads or serves as well. */
static bool express_in_frame(const struct ts_machine *machine, struct ts_value value,
                             struct ts_value cfa, struct ts_expression *out)
{
    const struct ts_term *term = ts_compound(&machine->terms, value.term);
    if (!term || term->kind != TS_OP_LOAD || term->operand.term != cfa.term ||
        term->size != machine->abi->word_size)
        return express(machine, value, out);
    *out = ts_expression_sum(TS_CFA, 0);
    return add_difference(out, term->operand.offset, cfa.offset) && add_load(out) &&
           add_offset(out, value.offset);
}

/* Whether a register's value at the start was stored on the way, and `loaded` is read through
 * another base. It may then be that very slot, which is not written yet:
 *
 *     push %rbx  ...  mov -8(%rbp), %rbx
 */
static bool may_alias(const struct ts_machine *machine, const struct ts_state *state,
                      struct ts_value loaded, unsigned reg)
{
    const struct ts_term *load = ts_compound(&machine->terms, loaded.term);
    for (uint32_t i = 0; load && load->kind == TS_OP_LOAD && i < state->slot_count; i++)
        if (ts_same(state->slots[i].value, ts_initial(reg)) &&
            state->slots[i].term != load->operand.term)
            return true;
    return false;
}

bool ts_derive_from_return(const struct ts_machine *machine, const struct ts_state *state,
                           struct ts_value cfa, struct ts_value return_address,
                           struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = machine->abi;
    struct ts_rule *rule = &out->rule;
    ts_rule_begin(out, TS_RULE_CALLED, TS_FROM_RETURNS);
    if (!express(machine, cfa, &rule->cfa) ||
        (ts_has_link_register(abi) && may_alias(machine, state, return_address, abi->link)) ||
        !express_in_frame(machine, return_address, cfa, &rule->return_address))
        return false;
    /* An sp from outside the frame is another stack's: `mov 160(%rsi), %rsp`. */
    if (rule->cfa.loads && rule->cfa.base != abi->sp && rule->cfa.base != abi->frame_pointer)
        return false;
    uint64_t spent =
        TS_BIT(abi->sp) | (ts_expression_inputs(&rule->return_address) & ~abi->preserved);
    rule->same = ts_state_unchanged(machine, state) & ~spent;
    TS_EACH_BIT (reg, abi->preserved & ~rule->same) {
        struct ts_expression where;
        if (!may_alias(machine, state, state->registers[reg], reg) &&
            express_in_frame(machine, state->registers[reg], cfa, &where))
            ts_rule_save(out, reg, where);
    }
    return true;
}

struct ts_value ts_evaluate(struct ts_machine *machine, const struct ts_state *state,
                            const struct ts_expression *expression, struct ts_value cfa)
{
    const struct ts_value blurred = {.term = TS_TERM_OPAQUE | TS_TERM_BLURRED};
    unsigned count = machine->abi->register_count;
    if ((expression->base >= count && expression->base != TS_CFA) ||
        (expression->scale && expression->index >= count))
        return blurred;
    struct ts_value value = expression->base == TS_CFA ? cfa : state->registers[expression->base];
    if (expression->scale)
        value = ts_sum(&machine->terms, value, state->registers[expression->index],
                       expression->scale, blurred);
    for (unsigned i = 0;; i++) {
        value = ts_plus(&machine->terms, value, expression->offsets[i]);
        if (i == expression->loads)
            return value;
        const struct ts_slot *slot = ts_state_slot(state, value);
        /* Every store of a saved value to a known place in the frame leaves a slot. */
        if (!slot)
            return ts_is_in_first_frame(machine, value) && state->slot_count < TS_MAX_SLOTS
                       ? (struct ts_value){.term = TS_TERM_OPAQUE}
                       : blurred;
        value = slot->value;
    }
}

void ts_rule_keep_common(struct ts_rule_buffer *rule, const struct ts_rule *other)
{
    unsigned kept = 0;
    rule->rule.same &= other->same;
    for (unsigned i = 0; i < rule->rule.saved_count; i++)
        for (unsigned j = 0; j < other->saved_count; j++)
            if (ts_expression_equal(&rule->saved[i], &other->saved[j])) {
                rule->saved[kept++] = rule->saved[i];
                break;
            }
    rule->rule.saved_count = (uint8_t)kept;
}

uint64_t ts_rule_inputs(const struct ts_rule *rule)
{
    uint64_t inputs =
        ts_expression_inputs(&rule->cfa) | ts_expression_inputs(&rule->return_address);
    for (unsigned i = 0; i < rule->saved_count; i++)
        inputs |= ts_expression_inputs(&rule->saved[i]);
    return inputs;
}

static uint64_t hash_expression(uint64_t hash, const struct ts_expression *expression)
{
    uint64_t words[sizeof *expression / sizeof(uint64_t)];
    __builtin_memcpy(words, expression, sizeof words);
    for (size_t i = 0; i < TS_COUNT(words); i++)
        hash = ts_hash(hash, words[i]);
    return hash;
}

static bool rules_equal(const struct ts_rule *a, const struct ts_rule *b)
{
    return a->kind == b->kind && a->source == b->source && a->same == b->same &&
           a->saved_count == b->saved_count && ts_rules_find_same_caller(a, b) &&
           __builtin_memcmp(a->saved, b->saved, a->saved_count * sizeof *a->saved) == 0;
}

uint64_t ts_rule_hash(const struct ts_rule *rule)
{
    uint64_t hash = ts_hash(ts_hash(rule->kind, rule->source), rule->same);
    hash = hash_expression(hash_expression(hash, &rule->cfa), &rule->return_address);
    for (unsigned i = 0; i < rule->saved_count; i++)
        hash = hash_expression(hash, &rule->saved[i]);
    return hash;
}

const struct ts_rule *ts_rule_intern(struct ts_code *code, const struct ts_rule *rule)
{
    uint64_t hash = ts_rule_hash(rule);
    const struct ts_rule *known = (void *)ts_map_get(&code->rules, hash);
    if (known && rules_equal(known, rule))
        return known;

    struct ts_rule *copy = ts_arena_take(code->cache, 1, sizeof *copy);
    struct ts_expression *saved = ts_arena_take(code->cache, rule->saved_count, sizeof *saved);
    if (!copy || !saved || !ts_map_put(&code->rules, code->cache, hash, (uintptr_t)copy))
        return NULL;
    *copy = *rule;
    copy->saved = __builtin_memcpy(saved, rule->saved, rule->saved_count * sizeof *saved);
    return copy;
}
