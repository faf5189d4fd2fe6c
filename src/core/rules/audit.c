#include "core/rules/audit.h"

#include "core/flow/entry_flow.h"
#include "core/values/derive.h"

struct auditor {
    const struct ts_audit *audit;
    struct ts_machine *machine;
    struct ts_rule_buffer claim;
    /* The latest verdict, which holds until the row, our rule or the frame changes. */
    struct ts_verdict verdict;
    const struct ts_rule *ours;
};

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

static struct ts_verdict evaluate(struct ts_machine *machine, const struct ts_state *state,
                                  const struct ts_rule *claim, const struct ts_rule *ours)
{
    const struct ts_abi *abi = machine->abi;
    struct ts_verdict verdict = {TS_INCOMPARABLE, TS_INCOMPARABLE, 0};
    struct ts_value cfa = ts_plus(&machine->terms, ts_initial(abi->sp), ts_abi_pushed_by_call(abi));
    if (claim->kind == TS_RULE_CALLED) {
        verdict.cfa = compare(machine, ts_evaluate(machine, state, &claim->cfa, cfa), cfa, ours);
        verdict.return_address =
            compare(machine, ts_evaluate(machine, state, &claim->return_address, cfa),
                    machine->return_address, ours);
    }
    TS_EACH_BIT (reg, ours && claim->kind == TS_RULE_CALLED ? abi->preserved : 0) {
        const struct ts_expression *where = ts_rule_saved(claim, reg);
        if (!where && !(claim->same & TS_BIT(reg)))
            continue;
        struct ts_value claimed =
            where ? ts_evaluate(machine, state, where, cfa) : state->registers[reg];
        if (compare(machine, claimed, ts_initial(reg),
                    ours->same & TS_BIT(reg) || ts_rule_saved(ours, reg)) == TS_DISAGREE)
            verdict.wrong_registers |= TS_BIT(reg);
    }
    return verdict;
}

static void judge(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct auditor *auditor = context;
    struct ts_machine *machine = auditor->machine;
    struct ts_rule_buffer *claim = &auditor->claim;
    uint64_t address = node->step.address;
    if (!ts_range_holds(claim->row, address)) {
        claim->row = (struct ts_range){0};
        machine->frame_changed = true;
        if (!auditor->audit->claim(auditor->audit->context, address, claim)) {
            claim->row = (struct ts_range){0};
            return;
        }
        machine->watched = ts_rule_inputs(&claim->rule) | claim->rule.same;
    }
    if (machine->frame_changed || auditor->ours != node->step.rule)
        auditor->verdict = evaluate(machine, state, &claim->rule, node->step.rule);
    auditor->ours = node->step.rule;
    machine->frame_changed = false;
    auditor->audit->judged(auditor->audit->context, &node->step, &claim->rule, auditor->verdict);
}

bool ts_audit_flow(struct ts_flow *flow, const struct ts_audit *audit)
{
    struct auditor *auditor = TS_NEW(flow->code->scratch, struct auditor, 1);
    if (!auditor)
        return false;
    auditor->audit = audit;
    auditor->machine = &flow->machine;
    ts_flow_replay(flow, &(struct ts_observer){.context = auditor, .before = judge});
    return true;
}

bool ts_audit_function(struct ts_code *code, const struct ts_function *function,
                       const struct ts_audit *audit)
{
    size_t mark = code->scratch->used;
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    struct ts_walk walk;
    struct ts_flow *flow;
    request.want_rules = request.check_callees = true;
    bool proved = ts_walk_keeping_flow(code, &request, &walk, &flow) && !walk.contradicted &&
                  ts_audit_flow(flow, audit);
    code->scratch->used = mark;
    return proved;
}
