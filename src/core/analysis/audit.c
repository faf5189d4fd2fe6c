/* Judges a table's rules by the values that the way in tracks. */
#include "core/analysis/rules.h"
#include "core/analysis/way_in.h"

struct auditor {
    const struct ts_audit *audit;
    struct ts_machine *machine;
    struct ts_rule_buffer claim;
};

static struct ts_value evaluate(struct ts_machine *machine, const struct ts_state *state,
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

static bool is_lost(const struct ts_machine *machine, struct ts_value value)
{
    const struct ts_term *term = ts_compound(&machine->terms, value.term);
    return term ? is_lost(machine, (struct ts_value){.term = term->base}) ||
                      is_lost(machine, term->operand)
                : ts_is_blurred(value);
}

static enum ts_agreement compare(const struct ts_machine *machine, struct ts_value claimed,
                                 struct ts_value truth, bool truth_is_placed)
{
    if (ts_same(claimed, truth))
        return TS_AGREE;
    return truth_is_placed && !is_lost(machine, claimed) ? TS_DISAGREE : TS_INCOMPARABLE;
}

static void judge(void *context, struct ts_node *node, const struct ts_state *state)
{
    struct auditor *auditor = context;
    struct ts_machine *machine = auditor->machine;
    const struct ts_abi *abi = machine->abi;
    const struct ts_rule *claim = &auditor->claim.rule, *ours = node->step.rule;
    if (!auditor->audit->claim(auditor->audit->context, node->step.address, &auditor->claim))
        return;
    struct ts_verdict verdict = {TS_INCOMPARABLE, TS_INCOMPARABLE, 0};
    struct ts_value cfa = ts_plus(&machine->terms, ts_initial(abi->sp), ts_abi_pushed_by_call(abi));
    if (claim->kind == TS_RULE_CALLED) {
        verdict.cfa = compare(machine, evaluate(machine, state, &claim->cfa, cfa), cfa, ours);
        verdict.return_address =
            compare(machine, evaluate(machine, state, &claim->return_address, cfa),
                    machine->return_address, ours);
    }
    TS_EACH_BIT (reg, ours && claim->kind == TS_RULE_CALLED ? abi->preserved : 0) {
        const struct ts_expression *where = ts_rule_saved(claim, reg);
        if (!where && !(claim->same & TS_BIT(reg)))
            continue;
        struct ts_value claimed =
            where ? evaluate(machine, state, where, cfa) : state->registers[reg];
        if (compare(machine, claimed, ts_initial(reg),
                    ours->same & TS_BIT(reg) || ts_rule_saved(ours, reg)) == TS_DISAGREE)
            verdict.wrong_registers |= TS_BIT(reg);
    }
    auditor->audit->judged(auditor->audit->context, &node->step, claim, verdict);
}

bool ts_audit_function(struct ts_code *code, const struct ts_function *function,
                       const struct ts_audit *audit)
{
    size_t mark = code->scratch->used;
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    struct auditor *auditor = TS_NEW(code->scratch, struct auditor, 1);
    struct ts_walk walk;
    struct ts_flow *flow;
    request.want_rules = request.check_callees = true;
    bool proved =
        auditor && ts_walk_keeping_flow(code, &request, &walk, &flow) && !walk.contradicted;
    if (proved) {
        auditor->audit = audit;
        auditor->machine = &flow->machine;
        ts_flow_replay(flow, &(struct ts_observer){.context = auditor, .before = judge});
    }
    code->scratch->used = mark;
    return proved;
}
