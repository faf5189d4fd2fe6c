#include "audit/plan.h"

#include "audit/rule_text.h"
#include "core/isa/assembler.h"

enum { VECTOR_SLOT_SIZE = 8 };

static bool decode_step(const struct ts_subject *subject, const struct ts_step *step,
                        struct ts_instruction *out)
{
    return ts_image_decode(subject->image, (struct ts_place){step->address, step->mode}, out);
}

static bool falls_into_next(const struct ts_body *body, size_t index)
{
    const struct ts_step *step = ts_body_step(body, index);
    return index + 1 < body->steps->len && ts_step_goes_on(step) &&
           ts_step_end(step) == step[1].address;
}

/* Notes a store to `slot`, and returns the vector registers that it is the first to save. */
static uint32_t note_store(struct ts_plan *plan, const struct ts_abi *abi,
                           const struct ts_step *step, const struct ts_op *store, int32_t slot)
{
    const struct ts_assembler *assembler = ts_assembler_of(abi);
    if (store->target < TS_MAX_REGISTERS && store->size == abi->word_size &&
        step->rule->same & abi->preserved & TS_BIT(store->target) &&
        !plan->register_slots[store->target])
        plan->register_slots[store->target] = slot;
    if (!store->vector || store->size < VECTOR_SLOT_SIZE)
        return 0;
    uint32_t saved = 0;
    unsigned count = assembler->stores_vector_runs ? store->size / VECTOR_SLOT_SIZE : 1;
    for (unsigned i = 0, vector = store->vector - 1; i < count && vector < TS_VECTOR_COUNT;
         i++, vector++) {
        int32_t own_slot = slot + (int32_t)i * VECTOR_SLOT_SIZE;
        if (assembler->preserved_vectors & TS_BIT(vector) && !plan->vector_slots[vector])
            plan->vector_slots[vector] = own_slot;
        if (plan->vector_slots[vector] == own_slot)
            saved |= (uint32_t)TS_BIT(vector);
    }
    return saved;
}

/* Notes what one instruction writes, and what it stores through sp, which it may also move. */
static uint32_t note_stores(struct ts_plan *plan, const struct ts_subject *subject,
                            const struct ts_step *step)
{
    const struct ts_abi *abi = subject->abi;
    struct ts_instruction instruction;
    if (!decode_step(subject, step, &instruction))
        return 0;
    uint32_t saved = 0;
    bool sp_is_known = step->rule && step->depth != TS_DEPTH_UNKNOWN;
    int64_t sp = -(int64_t)step->depth - ts_abi_pushed_by_call(abi);
    for (const struct ts_op *op = instruction.ops; op < instruction.ops + instruction.op_count;
         op++) {
        bool from_sp = sp_is_known && op->a == abi->sp && (op->b == TS_NO_REGISTER || !op->scale);
        bool writes =
            op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE && op->target < TS_MAX_REGISTERS;
        plan->changed_registers |= writes ? TS_BIT(op->target) : 0;
        if (op->kind == TS_OP_STORE && from_sp && sp + op->immediate < 0 &&
            sp + op->immediate > INT32_MIN)
            saved |= note_store(plan, abi, step, op, (int32_t)(sp + op->immediate));
        else if (op->kind == TS_OP_ADD && op->target == abi->sp && from_sp)
            sp += op->immediate;
        else if (writes && op->target == abi->sp)
            sp_is_known = false;
    }
    return saved;
}

static const struct ts_signing *signing_at(const struct ts_subject *subject,
                                           const struct ts_step *step)
{
    const struct ts_signing *signing = ts_assembler_of(subject->abi)->signings;
    uint64_t word;
    if (signing && ts_image_read(subject->image, step->address, step->length, &word))
        for (; signing->instruction; signing++)
            if (signing->instruction == word)
                return signing;
    return NULL;
}

/* The row that an instruction leaves. The analysis tracks neither vectors nor signatures. */
static struct ts_row row_after(struct ts_plan *plan, const struct ts_subject *subject, size_t index)
{
    const struct ts_step *step = ts_body_step(plan->body, index);
    const struct ts_signing *signing = signing_at(subject, step);
    struct ts_row row = plan->rows[index];
    row.saved_vectors |= note_stores(plan, subject, step);
    if (signing) {
        row.is_signed = signing->signs;
        plan->uses_second_key |= signing->second_key;
    }
    return row;
}

static void flow_to(struct ts_plan *plan, size_t index, struct ts_row row, GArray *pending,
                    bool *reached)
{
    if (index == SIZE_MAX || reached[index])
        return;
    const struct ts_step *step = ts_body_step(plan->body, index);
    TS_EACH_BIT (vector, row.saved_vectors)
        if (step->depth != TS_DEPTH_UNKNOWN && -plan->vector_slots[vector] > step->depth)
            row.saved_vectors &= ~(uint32_t)TS_BIT(vector);
    row.rule =
        step->rule && step->rule->kind == TS_RULE_CALLED && !(step->flags & TS_STEP_AFTER_CLONE)
            ? step->rule
            : NULL;
    plan->rows[index] = row;
    reached[index] = true;
    g_array_append_val(pending, index);
}

/* What only a jump table reaches starts with the row of the table's jump. */
static void fill_rows(struct ts_plan *plan, const struct ts_subject *subject)
{
    const struct ts_body *body = plan->body;
    g_autofree bool *reached = g_new0(bool, body->steps->len);
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(size_t));
    struct ts_row at_table = {0};
    flow_to(plan, ts_body_find(body, body->function->entry.address), at_table, pending, reached);
    for (size_t next = 0; next < body->steps->len;
         flow_to(plan, next++, at_table, pending, reached)) {
        while (pending->len) {
            size_t index = g_array_index(pending, size_t, pending->len - 1);
            g_array_set_size(pending, pending->len - 1);
            const struct ts_step *step = ts_body_step(body, index);
            struct ts_row row = row_after(plan, subject, index);
            if (step->kind == TS_STEP_JUMP)
                flow_to(plan, ts_body_find(body, step->destination), row, pending, reached);
            if (falls_into_next(body, index))
                flow_to(plan, index + 1, row, pending, reached);
            if (step->kind == TS_STEP_TABLE_JUMP)
                at_table = row;
        }
    }
}

/* The registers whose values an instruction may be what puts on the stack. */
static uint64_t may_save(const struct ts_subject *subject, const struct ts_step *step)
{
    const struct ts_abi *abi = subject->abi;
    struct ts_instruction instruction;
    if (step->kind == TS_STEP_CALL || !decode_step(subject, step, &instruction))
        return UINT64_MAX;
    uint64_t registers = 0;
    for (const struct ts_op *op = instruction.ops; op < instruction.ops + instruction.op_count;
         op++) {
        if (op->kind != TS_OP_STORE || op->vector || op->target == abi->link)
            continue;
        bool is_itself =
            op->target < TS_MAX_REGISTERS && step->rule->same & abi->preserved & TS_BIT(op->target);
        registers |= is_itself ? TS_BIT(op->target) : UINT64_MAX;
    }
    return registers;
}

static const struct ts_rule *with_slots(struct ts_plan *plan, const struct ts_rule *rule,
                                        const struct ts_rule *next, uint64_t registers)
{
    struct ts_rule_buffer *buffer = g_new(struct ts_rule_buffer, 1);
    g_ptr_array_add(plan->rules, buffer);
    buffer->rule = *rule;
    buffer->rule.saved = buffer->saved;
    buffer->rule.saved_count = 0;
    buffer->rule.same &= ~registers;
    TS_EACH_BIT (reg, ~buffer->rule.same & (TS_BIT(TS_MAX_REGISTERS) - 1)) {
        struct ts_expression where = ts_rule_register(registers & TS_BIT(reg) ? next : rule, reg);
        if (where.base != TS_NO_REGISTER)
            ts_rule_save(buffer, reg, where);
    }
    return &buffer->rule;
}

/* The analysis says that a register is in its slot only once it has been changed. People write
 * .cfi_offset right after the store, so this moves each slot back to there. */
static void hoist_slots(struct ts_plan *plan, const struct ts_subject *subject)
{
    for (size_t i = plan->body->steps->len - 1; i-- > 0;) {
        const struct ts_step *step = ts_body_step(plan->body, i);
        const struct ts_rule *rule = plan->rows[i].rule, *next = plan->rows[i + 1].rule;
        if (!rule || !next || !falls_into_next(plan->body, i))
            continue;
        uint64_t registers = 0;
        int32_t offset;
        for (unsigned j = 0; j < next->saved_count; j++)
            if (ts_is_frame_slot(&next->saved[j], &offset))
                registers |= rule->same & TS_BIT(next->saved[j].target);
        registers &= registers ? ~may_save(subject, step) : 0;
        if (registers)
            plan->rows[i].rule = with_slots(plan, rule, next, registers);
    }
}

void ts_plan_init(struct ts_plan *plan, const struct ts_subject *subject,
                  const struct ts_body *body)
{
    *plan = (struct ts_plan){.body = body,
                             .rows = g_new0(struct ts_row, body->steps->len),
                             .rules = g_ptr_array_new_with_free_func(g_free)};
    fill_rows(plan, subject);
    hoist_slots(plan, subject);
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
