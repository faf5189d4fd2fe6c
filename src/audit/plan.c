/* The analysis gives each row's rule. A small pass here adds what it does not track: which vector
 * registers are saved, and whether the return address is signed. */
#include "audit/plan.h"

#include "audit/rule_text.h"
#include "core/flow/callees.h"
#include "core/isa/assembler.h"

enum { VECTOR_SLOT_SIZE = 8 };

/* A bit for each general register, and for each vector register. */
struct saves {
    uint64_t registers;
    uint32_t vectors;
};

/* What one instruction does to the slots of preserved registers, and the state before it. */
struct effect {
    struct saves stored, loaded, saved;
    const struct ts_signing *signing;
    bool reached;
};

struct planner {
    struct ts_plan *plan;
    const struct ts_subject *subject;
    const struct ts_assembler *assembler;
    struct effect *effects; /* One for each step. */
    uint64_t reloaded;      /* The general registers that are loaded back from their slots. */
    GArray *pending;
};

/* A register's slot is where the function, read from top to bottom, first stores it. */
static bool is_own_slot(int32_t *own, int32_t slot, bool may_claim)
{
    if (!*own && may_claim)
        *own = slot;
    return *own == slot;
}

static void note_access(struct planner *planner, size_t index, const struct ts_op *op, int32_t slot)
{
    struct ts_plan *plan = planner->plan;
    const struct ts_abi *abi = planner->subject->abi;
    bool stores = op->kind == TS_OP_STORE;
    struct saves *noted =
        stores ? &planner->effects[index].stored : &planner->effects[index].loaded;
    uint64_t unchanged = ts_body_step(plan->body, index)->rule->same & abi->preserved;
    if (op->target < TS_MAX_REGISTERS && op->size == abi->word_size &&
        (!stores || unchanged & TS_BIT(op->target)) &&
        is_own_slot(&plan->register_slots[op->target], slot, stores))
        noted->registers |= TS_BIT(op->target);
    if (!op->vector || op->size < VECTOR_SLOT_SIZE ||
        (!planner->assembler->stores_vector_runs &&
         op->size > planner->assembler->widest_vector_store))
        return;
    unsigned count = planner->assembler->stores_vector_runs ? op->size / VECTOR_SLOT_SIZE : 1;
    for (unsigned i = 0, vector = op->vector - 1; i < count && vector < TS_VECTOR_COUNT;
         i++, vector++)
        if (planner->assembler->preserved_vectors & TS_BIT(vector) &&
            is_own_slot(&plan->vector_slots[vector], slot + (int32_t)i * VECTOR_SLOT_SIZE, stores))
            noted->vectors |= (uint32_t)TS_BIT(vector);
}

/* Follows only the accesses through sp, which the instruction may also move. */
static void note_operations(struct planner *planner, size_t index)
{
    const struct ts_abi *abi = planner->subject->abi;
    const struct ts_step *step = ts_body_step(planner->plan->body, index);
    struct ts_instruction instruction;
    if (!ts_image_decode(planner->subject->image, (struct ts_place){step->address, step->mode},
                         &instruction))
        return;
    bool sp_is_known = step->rule && step->depth != TS_DEPTH_UNKNOWN;
    int64_t sp = -(int64_t)step->depth - ts_abi_pushed_by_call(abi);
    for (const struct ts_op *op = instruction.ops; op < instruction.ops + instruction.op_count;
         op++) {
        bool from_sp = sp_is_known && op->a == abi->sp && (op->b == TS_NO_REGISTER || !op->scale) &&
                       op->immediate == (int32_t)op->immediate;
        bool writes =
            op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE && op->target < TS_MAX_REGISTERS;
        int64_t address = from_sp ? sp + op->immediate : 0;
        /* A predicated pop may not happen, and a predicated push may not either. */
        if ((op->kind == TS_OP_STORE || op->kind == TS_OP_LOAD) && address < 0 &&
            address > INT32_MIN / 2 && !(instruction.flags & TS_PREDICATED))
            note_access(planner, index, op, (int32_t)address);
        if (writes && op->target == abi->sp) {
            sp_is_known = from_sp && op->kind == TS_OP_ADD;
            sp = address;
        }
    }
    planner->plan->changed_registers |= ts_registers_written(&instruction);
    planner->reloaded |= planner->effects[index].loaded.registers;
}

static void note_signing(struct planner *planner, size_t index)
{
    const struct ts_step *step = ts_body_step(planner->plan->body, index);
    const struct ts_signing *signing = planner->assembler->signings;
    uint64_t word;
    if (!signing || !ts_image_read(planner->subject->image, step->address, step->length, &word))
        return;
    for (; signing->instruction; signing++) {
        if (signing->instruction == word) {
            planner->effects[index].signing = signing;
            planner->plan->uses_second_key |= signing->second_key;
        }
    }
}

struct state {
    struct saves saved;
    bool is_signed;
};

/* A register is saved where it is on every path, for as long as its slot is in the frame. */
static void flow_to(struct planner *planner, size_t index, struct state state)
{
    if (index == SIZE_MAX)
        return;
    const struct ts_plan *plan = planner->plan;
    const struct ts_abi *abi = planner->subject->abi;
    struct effect *effect = &planner->effects[index];
    int32_t depth = ts_body_step(plan->body, index)->depth;
    int64_t reach = depth == TS_DEPTH_UNKNOWN
                        ? INT32_MAX
                        : (int64_t)depth + ts_abi_pushed_by_call(abi) + abi->red_zone;
    struct saves saved = state.saved;
    TS_EACH_BIT (reg, state.saved.registers)
        saved.registers &= -plan->register_slots[reg] > reach ? ~TS_BIT(reg) : UINT64_MAX;
    TS_EACH_BIT (vector, state.saved.vectors)
        saved.vectors &=
            -plan->vector_slots[vector] > reach ? ~(uint32_t)TS_BIT(vector) : UINT32_MAX;
    if (effect->reached) {
        saved = (struct saves){saved.registers & effect->saved.registers,
                               saved.vectors & effect->saved.vectors};
        if (saved.registers == effect->saved.registers && saved.vectors == effect->saved.vectors)
            return;
    } else {
        plan->rows[index].is_signed = state.is_signed;
    }
    effect->saved = saved;
    effect->reached = true;
    g_array_append_val(planner->pending, index);
}

/* Leaves in `at_table` the state at a table's jump, if it meets one. */
static void flow_from(struct planner *planner, size_t start, struct state state,
                      struct state *at_table)
{
    const struct ts_body *body = planner->plan->body;
    for (flow_to(planner, start, state); planner->pending->len;) {
        size_t index = g_array_index(planner->pending, size_t, planner->pending->len - 1);
        g_array_set_size(planner->pending, planner->pending->len - 1);
        const struct ts_step *step = ts_body_step(body, index);
        const struct effect *effect = &planner->effects[index];
        state.saved.registers =
            (effect->saved.registers | effect->stored.registers) & ~effect->loaded.registers;
        state.saved.vectors =
            (effect->saved.vectors | effect->stored.vectors) & ~effect->loaded.vectors;
        state.is_signed =
            effect->signing ? effect->signing->signs : planner->plan->rows[index].is_signed;
        if (step->kind == TS_STEP_JUMP)
            flow_to(planner, ts_body_find(body, step->destination), state);
        if (ts_step_goes_on(step))
            flow_to(planner, ts_body_find(body, ts_step_end(step)), state);
        if (step->kind == TS_STEP_TABLE_JUMP)
            *at_table = state;
    }
}

/* The analysis says that a register is in its slot only once it has been changed. People write
 * .cfi_offset right after the store. */
static const struct ts_rule *with_slots(struct ts_plan *plan, const struct ts_rule *rule,
                                        uint64_t registers)
{
    struct ts_rule_buffer *buffer = g_new(struct ts_rule_buffer, 1);
    g_ptr_array_add(plan->rules, buffer);
    buffer->rule = *rule;
    buffer->rule.saved = buffer->saved;
    buffer->rule.saved_count = 0;
    buffer->rule.same &= ~registers;
    TS_EACH_BIT (reg, ~buffer->rule.same & (TS_BIT(TS_MAX_REGISTERS) - 1)) {
        struct ts_expression where = registers & TS_BIT(reg)
                                         ? ts_expression_load(TS_CFA, plan->register_slots[reg])
                                         : ts_rule_register(rule, reg);
        if (where.base != TS_NO_REGISTER)
            ts_rule_save(buffer, reg, where);
    }
    return &buffer->rule;
}

static void fill_rows(struct planner *planner, bool early_slots)
{
    struct ts_plan *plan = planner->plan;
    uint64_t earlier = 0;
    for (size_t i = 0; i < plan->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(plan->body, i);
        struct ts_plan_row *row = &plan->rows[i];
        row->saved_vectors = planner->effects[i].saved.vectors;
        if (!step->rule || step->rule->kind != TS_RULE_CALLED || step->flags & TS_STEP_AFTER_CLONE)
            continue;
        uint64_t early =
            early_slots ? planner->effects[i].saved.registers & planner->reloaded & step->rule->same
                        : 0;
        bool repeats = i && row[-1].rule && step[-1].rule == step->rule && early == earlier;
        row->rule = repeats ? row[-1].rule
                    : early ? with_slots(plan, step->rule, early)
                            : step->rule;
        earlier = early;
    }
}

void ts_plan_init(struct ts_plan *plan, const struct ts_subject *subject,
                  const struct ts_body *body, bool early_slots)
{
    size_t count = body->steps->len;
    *plan = (struct ts_plan){.body = body,
                             .rows = g_new0(struct ts_plan_row, count),
                             .rules = g_ptr_array_new_with_free_func(g_free)};
    g_autofree struct effect *effects = g_new0(struct effect, count);
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(size_t));
    struct planner planner = {plan, subject, subject->abi->assembler, effects, 0, pending};
    for (size_t i = 0; i < count; i++) {
        note_operations(&planner, i);
        note_signing(&planner, i);
    }
    /* The steps do not say where a table leads, so what is left over starts as at its jump. */
    struct state at_table = {0};
    flow_from(&planner, ts_body_find(body, body->function->entry.address), at_table, &at_table);
    for (size_t i = 0; i < count; i++)
        if (!effects[i].reached)
            flow_from(&planner, i, at_table, &at_table);
    fill_rows(&planner, early_slots);
}

void ts_plan_deinit(struct ts_plan *plan)
{
    g_ptr_array_unref(plan->rules);
    g_free(plan->rows);
}

bool ts_plan_continues(const struct ts_plan *plan, struct ts_subject *subject, size_t index)
{
    if (!index || !plan->rows[index].rule || !plan->rows[index - 1].rule)
        return false;
    const struct ts_step *step = ts_body_step(plan->body, index);
    struct ts_function holder;
    return ts_step_end(step - 1) == step->address ||
           (!plan->body->incomplete && ts_function_at(&subject->code, step->address, &holder) &&
            ts_range_holds(holder.part, step[-1].address));
}

void ts_add_held_registers(const struct ts_abi *abi, const struct ts_body *body, uint64_t *held)
{
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        if (step->kind != TS_STEP_CALL || !step->rule)
            continue;
        unsigned bases[] = {step->rule->cfa.base, step->rule->return_address.base};
        for (unsigned j = 0; j < TS_COUNT(bases); j++)
            if (bases[j] < TS_MAX_REGISTERS && bases[j] != abi->sp && bases[j] != abi->link)
                *held |= TS_BIT(bases[j]) & ~abi->preserved;
    }
}
