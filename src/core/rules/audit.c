/* Judges a table's rules by the values that the entry analysis tracks. */
#include "core/flow/entry_flow.h"
#include "core/rules/rules.h"
#include "core/values/derive.h"

struct auditor {
    const struct ts_audit *audit;
    struct ts_machine *machine;
    struct ts_rule_buffer claim;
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

static void judge(void *context, struct ts_flow_node *node, const struct ts_state *state)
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
