#include "core/values/state.h"

void ts_machine_init(struct ts_machine *machine, struct ts_code *code, bool reads_memory)
{
    const struct ts_abi *abi = code->image->abi;
    *machine = (struct ts_machine){
        .abi = abi,
        .reads_memory = reads_memory,
        .pinned = code->image->table_pointer ? abi->table_pointer : TS_NO_REGISTER,
        .return_address = ts_call_pushes_return(abi)
                              ? (struct ts_value){.term = TS_TERM_PUSHED_LINK}
                              : ts_initial(abi->link),
    };
    ts_terms_init(&machine->terms, code->image, code->scratch);
}

static struct ts_state *allocate(struct ts_machine *machine, unsigned registers, unsigned slots)
{
    struct ts_arena *arena = machine->terms.arena;
    struct ts_state *state = ts_arena_take(arena, 1, sizeof *state);
    if (!state)
        return NULL;
    state->registers = ts_arena_take(arena, registers, sizeof *state->registers);
    state->slots = ts_arena_take(arena, slots, sizeof *state->slots);
    state->slot_capacity = slots;
    return state->registers && state->slots ? state : NULL;
}

struct ts_state *ts_state_create(struct ts_machine *machine)
{
    struct ts_state *state = allocate(machine, TS_REGISTERS_AND_TEMPS, TS_MAX_SLOTS);
    if (state)
        __builtin_memset(state->registers, 0, TS_REGISTERS_AND_TEMPS * sizeof *state->registers);
    return state;
}

struct ts_state *ts_state_save(struct ts_machine *machine, const struct ts_state *state,
                               struct ts_state *old)
{
    if (!old || old->slot_capacity < state->slot_count)
        old = allocate(machine, machine->abi->register_count, state->slot_count);
    if (old)
        ts_state_copy(machine, state, old);
    return old;
}

void ts_state_copy(const struct ts_machine *machine, const struct ts_state *from,
                   struct ts_state *to)
{
    __builtin_memcpy(to->registers, from->registers,
                     machine->abi->register_count * sizeof *to->registers);
    __builtin_memcpy(to->slots, from->slots, from->slot_count * sizeof *to->slots);
    to->slot_count = from->slot_count;
    to->facts = from->facts;
}

void ts_state_reset(struct ts_machine *machine, struct ts_state *state, bool at_entry)
{
    const struct ts_abi *abi = machine->abi;
    for (unsigned reg = 0; reg < abi->register_count; reg++)
        state->registers[reg] = ts_initial(reg);
    state->facts = (struct ts_facts){0};
    state->slot_count = 0;
    if (at_entry && ts_call_pushes_return(abi))
        state->slots[state->slot_count++] =
            (struct ts_slot){.value = machine->return_address, .term = ts_initial(abi->sp).term};
}

const struct ts_slot *ts_state_slot(const struct ts_state *state, struct ts_value address)
{
    for (uint32_t i = 0; i < state->slot_count; i++)
        if (state->slots[i].offset == address.offset && state->slots[i].term == address.term)
            return &state->slots[i];
    return NULL;
}

static uint32_t wider_bound(uint32_t a, uint32_t b)
{
    if (!a || !b)
        return 0;
    uint32_t loose = (a | b) & TS_LOOSE_BOUND;
    return (a | loose) > (b | loose) ? a | loose : b | loose;
}

static bool merge_facts(struct ts_facts *into, const struct ts_facts *other)
{
    struct ts_compared *ours = &into->comparison;
    const struct ts_compared *theirs = &other->comparison;
    bool changed = other->cloned && !into->cloned;
    into->cloned |= other->cloned;
    if (ours->valid && !(theirs->valid && ts_same(ours->left, theirs->left) &&
                         ts_same(ours->right, theirs->right) && ours->flag_set == theirs->flag_set))
        ours->valid = false;
    if (!ts_same(into->bounded_address, other->bounded_address))
        into->bounded_address.bound = 0;
    into->just_called &= other->just_called && into->last_call == other->last_call;
    return changed;
}

static bool holds(const struct ts_state *state, uint32_t likely_index, struct ts_value address,
                  struct ts_value value)
{
    const struct ts_slot *slot =
        likely_index < state->slot_count ? &state->slots[likely_index] : NULL;
    if (!slot || slot->offset != address.offset || slot->term != address.term)
        slot = ts_state_slot(state, address);
    return slot && ts_same(slot->value, value);
}

/* Where sp differs, a slot lasts too if it is as far from sp on both sides. */
static bool merge_slots(struct ts_state *into, const struct ts_state *other, struct ts_value our_sp,
                        struct ts_value their_sp, struct ts_value merged_sp)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < into->slot_count; i++) {
        struct ts_slot slot = into->slots[i];
        int32_t above;
        if (holds(other, i, (struct ts_value){.offset = slot.offset, .term = slot.term},
                  slot.value))
            into->slots[kept++] = slot;
        else if (slot.term == our_sp.term && !merged_sp.offset &&
                 !__builtin_sub_overflow(slot.offset, our_sp.offset, &above) &&
                 holds(other, i,
                       (struct ts_value){.offset =
                                             (int64_t)((uint64_t)their_sp.offset + (uint64_t)above),
                                         .term = their_sp.term},
                       slot.value))
            into->slots[kept++] = (struct ts_slot){slot.value, merged_sp.term, above};
    }
    bool changed = kept != into->slot_count;
    into->slot_count = kept;
    return changed;
}

/* A callee's result may be 0, so it stands for both. That keeps in view the amount by which an
 * epilogue that is shared with a throw moves sp. */
static struct ts_value join(struct ts_value a, struct ts_value b, struct ts_value otherwise)
{
    if (ts_same(a, ts_constant(0)) && ts_left_by_call(b))
        return b;
    return ts_same(b, ts_constant(0)) && ts_left_by_call(a) ? a : otherwise;
}

bool ts_state_merge(struct ts_machine *machine, struct ts_state *into, const struct ts_state *other,
                    uint32_t site, bool at_join)
{
    enum ts_cause cause = at_join ? TS_CAUSE_JOINED : TS_CAUSE_PREDICATED;
    struct ts_value our_sp = ts_state_sp(machine, into);
    bool changed = merge_facts(&into->facts, &other->facts);
    for (unsigned reg = 0; reg < machine->abi->register_count; reg++) {
        struct ts_value *ours = &into->registers[reg], theirs = other->registers[reg];
        struct ts_value merged =
            ts_same(*ours, theirs) ? *ours : join(*ours, theirs, ts_opaque(site, cause, reg));
        merged.bound = wider_bound(ours->bound, theirs.bound);
        changed |= merged.term != ours->term || merged.offset != ours->offset ||
                   merged.bound != ours->bound;
        *ours = merged;
    }
    return merge_slots(into, other, our_sp, ts_state_sp(machine, other),
                       ts_state_sp(machine, into)) ||
           changed;
}

bool ts_state_holds_return_address(const struct ts_machine *machine, const struct ts_state *state,
                                   uint64_t registers)
{
    for (uint32_t i = 0; i < state->slot_count; i++)
        if (ts_same(state->slots[i].value, machine->return_address))
            return true;
    TS_EACH_BIT (reg, registers & (TS_BIT(machine->abi->register_count) - 1))
        if (ts_same(state->registers[reg], machine->return_address))
            return true;
    return false;
}

uint64_t ts_state_unchanged(const struct ts_machine *machine, const struct ts_state *state)
{
    uint64_t unchanged = 0;
    for (unsigned reg = 0; reg < machine->abi->register_count; reg++)
        if (ts_same(state->registers[reg], ts_initial(reg)))
            unchanged |= TS_BIT(reg);
    return unchanged;
}
