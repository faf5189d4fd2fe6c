#include "audit/spilled_adjustment.h"

#include "core/flow/passes.h"
#include "core/isa/operations.h"
#include "core/values/derive.h"

struct adjustment_finder {
    const struct ts_body *body;
    struct ts_machine *machine;
    struct ts_state *state;
    GHashTable *slots; /* A term that sp has -> the offset from it where the adjustment is. */
    const struct ts_rule **rules;
    GPtrArray *buffers;
};

/* What has been taken from sp since the entry, besides a constant. Or NULL. */
static const struct ts_value *adjustment_of(const struct ts_machine *machine, struct ts_value sp)
{
    const struct ts_term *sum = ts_compound(&machine->terms, sp.term);
    return sum && sum->kind == TS_OP_ADD && sum->base == ts_initial(machine->abi->sp).term
               ? &sum->operand
               : NULL;
}

static void find_spill(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct adjustment_finder *finder = context;
    struct ts_machine *machine = finder->machine;
    if (!adjustment_of(machine, ts_state_sp(machine, state)))
        return;
    struct ts_instruction single = {.op_count = 1};
    ts_state_copy(machine, state, finder->state);
    TS_EACH_OP (op, node->instruction) {
        struct ts_value sp = ts_state_sp(machine, finder->state);
        const struct ts_value *adjustment = adjustment_of(machine, sp);
        int64_t offset = sp.offset + op->immediate;
        if (adjustment && op->kind == TS_OP_STORE && op->a == machine->abi->sp &&
            op->b == TS_NO_REGISTER && op->target != TS_NO_REGISTER &&
            op->size == machine->abi->word_size && offset < 0 && offset > INT32_MIN &&
            ts_same(finder->state->registers[op->target], *adjustment))
            g_hash_table_insert(finder->slots, GUINT_TO_POINTER(sp.term), GINT_TO_POINTER(offset));
        single.ops[0] = *op;
        ts_state_run(machine, finder->state, &single, false);
    }
}

/* Derives the rule as if a scratch register still held the adjustment. */
static void add_rule(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct adjustment_finder *finder = context;
    struct ts_machine *machine = finder->machine;
    const struct ts_abi *abi = machine->abi;
    struct ts_value sp = ts_state_sp(machine, state);
    int32_t slot = GPOINTER_TO_INT(g_hash_table_lookup(finder->slots, GUINT_TO_POINTER(sp.term)));
    size_t index = slot ? ts_body_find(finder->body, node->step.address) : SIZE_MAX;
    if (index == SIZE_MAX || finder->rules[index] || slot < sp.offset || sp.offset < INT32_MIN / 2)
        return;
    unsigned spare = abi->system_calls.result_register;
    ts_state_copy(machine, state, finder->state);
    finder->state->registers[spare] = *adjustment_of(machine, sp);
    struct ts_rule_buffer *buffer = g_new(struct ts_rule_buffer, 1);
    g_ptr_array_add(finder->buffers, buffer);
    struct ts_expression *cfa = &buffer->rule.cfa;
    /* Callees need not keep to the ABI here, so a register that has a slot is said to be there. */
    for (uint32_t i = 0; i < state->slot_count; i++) {
        uint32_t reg = state->slots[i].value.term - TS_TERM_REGISTER;
        if (reg < TS_MAX_REGISTERS && abi->preserved & TS_BIT(reg))
            finder->state->registers[reg] = ts_constant(0);
    }
    if (!ts_derive_from_entry(machine, finder->state, abi->preserved, abi->preserved, buffer) ||
        cfa->loads || !cfa->scale || cfa->index != spare || cfa->base != abi->sp)
        return;
    cfa->offsets[TS_MAX_LOADS] = 1 + (int32_t)(slot - sp.offset);
    finder->rules[index] = &buffer->rule;
}

void ts_find_spilled_adjustments(const struct ts_body *body, const struct ts_rule **rules,
                                 GPtrArray *buffers)
{
    struct ts_machine *machine = &body->flow->machine;
    g_autoptr(GHashTable) slots = g_hash_table_new(NULL, NULL);
    struct adjustment_finder finder = {body,  machine, ts_state_create(machine),
                                       slots, rules,   buffers};
    if (finder.state)
        ts_flow_replay(body->flow, &(struct ts_observer){.context = &finder, .before = find_spill});
    if (g_hash_table_size(slots))
        ts_flow_replay(body->flow, &(struct ts_observer){.context = &finder, .before = add_rule});
}
