#include "audit/step_effects.h"

#include "core/flow/passes.h"
#include "core/isa/operations.h"

enum { MOST_SLOTS_FOR_A_REGISTER = 8 };

/* Where the function puts the caller's value of each general register, on any path. */
struct general_copies {
    int32_t slots[TS_MAX_REGISTERS][MOST_SLOTS_FOR_A_REGISTER]; /* 0 after the last. */
    uint64_t in_frame, in_memory, in_general, in_vector;
};

struct effect_finder {
    const struct ts_body *body;
    const struct ts_abi *abi;
    struct ts_machine *machine;
    struct ts_state *state; /* As an instruction's operations run one by one. */
    uint64_t followed;
    struct general_copies copies;
    struct ts_step_effect *effects;
    struct ts_instruction single;
};

uint64_t ts_callee_saved(const struct ts_abi *abi)
{
    uint64_t saved = abi->preserved;
    /* i386 has no fixed table pointer: each function that needs one sets up its own. */
    if (abi->table_pointer != TS_NO_REGISTER && ts_has_link_register(abi))
        saved &= ~TS_BIT(abi->table_pointer);
    if (abi->vector_length != TS_NO_REGISTER)
        saved &= ~TS_BIT(abi->vector_length);
    return saved;
}

static void find_vector_use(const struct ts_body *body, const struct ts_flow_node *node,
                            struct ts_vector_use *out)
{
    const struct ts_abi *abi = body->subject->abi;
    struct ts_table bytes = ts_image_bytes_from(body->subject->image, node->step.address);
    memset(out, 0, offsetof(struct ts_vector_use, accesses));
    if (bytes.size >= node->step.length)
        abi->assembler->find_vector_use(
            &(struct ts_encoded_instruction){abi, node->instruction, bytes.bytes, node->step.mode},
            out);
}

const struct ts_signing *ts_signing_at(const struct ts_body *body, const struct ts_step *step)
{
    const struct ts_signing *signing = body->subject->abi->assembler->signings;
    uint64_t word;
    if (!signing || !ts_image_read(body->subject->image, step->address, step->length, &word))
        return NULL;
    while (signing->instruction && signing->instruction != word)
        signing++;
    return signing->instruction ? signing : NULL;
}

bool ts_uses_vectors_or_signs(const struct ts_body *body)
{
    uint32_t preserved = body->subject->abi->assembler->preserved_vectors;
    for (uint32_t i = 0; preserved && i < body->flow->nodes.count; i++) {
        const struct ts_flow_node *node = body->flow->nodes.items[i];
        struct ts_vector_use use;
        if (!node->visit.leader || !node->instruction || node->instruction->transfer)
            continue;
        find_vector_use(body, node, &use);
        for (unsigned j = 0; j < use.access_count; j++)
            use.written |= (uint32_t)TS_BIT(use.accesses[j].vector);
        if ((use.written | use.copied_out) & preserved ||
            (!node->instruction->op_count && ts_signing_at(body, &node->step)))
            return true;
    }
    return false;
}

/* Where a load or store goes, from the CFA. False if that is not a known place near the frame. */
static bool frame_offset(const struct effect_finder *finder, const struct ts_op *op, int32_t *out)
{
    if (op->a == TS_NO_REGISTER)
        return false;
    struct ts_terms *terms = &finder->machine->terms;
    const struct ts_value *registers = finder->state->registers;
    struct ts_value address = ts_plus(terms, registers[op->a], op->immediate);
    if (op->b != TS_NO_REGISTER)
        address = ts_sum(terms, address, registers[op->b], op->scale, ts_constant(0));
    if (!ts_is_in_first_frame(finder->machine, address) || address.offset < INT32_MIN / 2 ||
        address.offset > INT32_MAX / 2)
        return false;
    *out = (int32_t)address.offset - (int32_t)ts_abi_pushed_by_call(finder->abi);
    return true;
}

static void run_op(struct effect_finder *finder, const struct ts_op *op)
{
    finder->single.ops[0] = *op;
    ts_state_run(finder->machine, finder->state, &finder->single, false);
}

/* The mask of the followed register whose caller's value `reg` holds, or 0. */
static uint64_t callers_value_in(const struct effect_finder *finder, unsigned reg)
{
    if (reg == TS_NO_REGISTER || finder->state->registers[reg].offset)
        return 0;
    uint32_t original = finder->state->registers[reg].term - TS_TERM_REGISTER;
    return original < TS_MAX_REGISTERS ? TS_BIT(original) & finder->followed : 0;
}

/* The entry for `offset` among a register's slots, or a free one. NULL if there are too many. */
static int32_t *find_slot(struct general_copies *copies, unsigned reg, int32_t offset)
{
    for (int32_t *slot = copies->slots[reg]; slot < copies->slots[reg] + MOST_SLOTS_FOR_A_REGISTER;
         slot++)
        if (!*slot || *slot == offset)
            return slot;
    return NULL;
}

static void note_copy(struct effect_finder *finder, const struct ts_op *op)
{
    struct general_copies *copies = &finder->copies;
    if (op->kind == TS_OP_ADD && op->b == TS_NO_REGISTER && !op->immediate)
        copies->in_general |= callers_value_in(finder, op->a);
    bool stores_word = op->kind == TS_OP_STORE && op->size == finder->abi->word_size;
    /* A path past a call that never returns can blur a register before it is saved. */
    bool may_be_own = stores_word && op->target < TS_MAX_REGISTERS &&
                      ts_is_blurred(finder->state->registers[op->target]);
    uint64_t stored = may_be_own    ? TS_BIT(op->target) & finder->followed
                      : stores_word ? callers_value_in(finder, op->target)
                                    : 0;
    TS_EACH_BIT (reg, stored) {
        int32_t offset;
        int32_t *slot =
            frame_offset(finder, op, &offset) && offset ? find_slot(copies, reg, offset) : NULL;
        if (slot)
            *slot = offset;
        if (slot || !may_be_own)
            *(slot ? &copies->in_frame : &copies->in_memory) |= TS_BIT(reg);
    }
}

static void note_copies(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct effect_finder *finder = context;
    struct ts_vector_use use;
    ts_state_copy(finder->machine, state, finder->state);
    find_vector_use(finder->body, node, &use);
    finder->copies.in_vector |= use.general_copied_out;
    TS_EACH_OP (op, node->instruction) {
        note_copy(finder, op);
        run_op(finder, op);
    }
}

/* Whether an operation whose result the analysis does not know may put the caller's value back. */
static bool may_restore(struct effect_finder *finder, const struct ts_step *step,
                        const struct ts_op *op)
{
    struct general_copies *copies = &finder->copies;
    uint64_t reg = TS_BIT(op->target);
    int32_t offset;
    if (op->kind == TS_OP_UNKNOWN)
        return copies->in_vector & reg;
    if (op->kind == TS_OP_ADD && op->b == TS_NO_REGISTER && !op->immediate &&
        op->a != TS_NO_REGISTER) {
        struct ts_value source = finder->state->registers[op->a];
        return source.term & TS_TERM_OPAQUE &&
               (copies->in_general | copies->in_memory | copies->in_vector |
                (ts_is_blurred(source) && op->a >= TS_TEMP0 ? copies->in_frame : 0)) &
                   reg;
    }
    if (op->kind != TS_OP_LOAD || op->size != finder->abi->word_size)
        return false;
    if (copies->in_memory & reg)
        return true;
    if (!frame_offset(finder, op, &offset))
        return step->depth == TS_DEPTH_UNKNOWN && copies->in_frame & reg;
    const int32_t *slot = find_slot(copies, op->target, offset);
    struct ts_value address = ts_plus(&finder->machine->terms, ts_initial(finder->abi->sp),
                                      offset + ts_abi_pushed_by_call(finder->abi));
    return slot && *slot && !ts_state_slot(finder->state, address);
}

static void note_vector_accesses(const struct effect_finder *finder,
                                 const struct ts_vector_use *use,
                                 const struct ts_instruction *instruction, unsigned index,
                                 struct ts_step_effect *effect)
{
    const struct ts_op *op = &instruction->ops[index];
    bool stores = op->kind == TS_OP_STORE;
    int32_t offset;
    bool is_placed = frame_offset(finder, op, &offset);
    if (stores && is_placed && op->size) {
        bool is_first = effect->overwritten_start == effect->overwritten_end;
        effect->overwritten_start = is_first ? offset : MIN(effect->overwritten_start, offset);
        effect->overwritten_end =
            is_first ? offset + op->size : MAX(effect->overwritten_end, offset + op->size);
    }
    for (const struct ts_vector_access *access = use->accesses;
         access < use->accesses + use->access_count; access++) {
        uint32_t vector = (uint32_t)TS_BIT(access->vector);
        if (access->op != index)
            continue;
        effect->stores = stores;
        if (is_placed && !(stores && instruction->flags & TS_PREDICATED)) {
            effect->placed.saved |= vector;
            effect->placed.offsets[access->vector] = offset + access->offset;
        } else if (stores) {
            effect->copied_out |= vector;
        } else {
            effect->copied_in |= vector;
            if (op->a == finder->abi->sp || op->a == finder->abi->frame_pointer)
                effect->loaded_from_stack |= vector;
        }
    }
}

static void note_effect(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct effect_finder *finder = context;
    const struct ts_instruction *instruction = node->instruction;
    size_t index = ts_body_find_walked(finder->body, node->step.address);
    if (index == SIZE_MAX)
        return;
    struct ts_vector_use use;
    find_vector_use(finder->body, node, &use);
    struct ts_step_effect *effect = &finder->effects[index];
    *effect = (struct ts_step_effect){
        .written = use.written,
        .copied_out = use.copied_out,
        .copied_in = use.copied_in,
        .signing = ts_signing_at(finder->body, &node->step),
        .only_source = node->visit.only_edge ? node->visit.only_edge->step.address : 0};
    if (instruction->op_count)
        ts_state_copy(finder->machine, state, finder->state);
    for (unsigned i = 0; i < instruction->op_count; i++) {
        const struct ts_op *op = &instruction->ops[i];
        if (ts_op_is_access(op))
            note_vector_accesses(finder, &use, instruction, i, effect);
        bool writes = ts_op_written(op) < TS_MAX_REGISTERS && finder->followed & TS_BIT(op->target);
        bool restores = writes && may_restore(finder, &node->step, op);
        run_op(finder, op);
        if (!writes)
            continue;
        restores |= ts_same(finder->state->registers[op->target], ts_initial(op->target));
        *(restores ? &effect->restores : &effect->changes) |= TS_BIT(op->target);
        *(restores ? &effect->changes : &effect->restores) &= ~TS_BIT(op->target);
    }
}

struct ts_step_effect *ts_step_effects_create(const struct ts_body *body, uint64_t followed)
{
    struct ts_flow *flow = body->flow;
    struct effect_finder finder = {.body = body,
                                   .abi = body->subject->abi,
                                   .machine = &flow->machine,
                                   .state = ts_state_create(&flow->machine),
                                   .followed = followed,
                                   .effects = g_new0(struct ts_step_effect, body->walk.step_count),
                                   .single.op_count = 1};
    if (finder.state && followed)
        ts_flow_replay(flow, &(struct ts_observer){.context = &finder, .before = note_copies});
    if (finder.state)
        ts_flow_replay(flow, &(struct ts_observer){.context = &finder, .before = note_effect});
    return finder.effects;
}
