#include "core/rules/from_returns.h"

#include "core/flow/entry_flow.h"
#include "core/values/derive.h"

enum { MAX_INSTRUCTIONS = 8192 };

struct exits {
    struct ts_flow *flow;
    struct ts_rule_buffer *first, other;
    unsigned count;
    bool disagree;
};

/* `leave; ret` and `add $8, %rsp; pop %rbp; ret` may both be right. */
static bool are_comparable(const struct ts_expression *a, const struct ts_expression *b)
{
    return a->base == b->base && a->loads == b->loads;
}

static void leaving(void *context, struct ts_flow_node *node, const struct ts_state *state,
                    struct ts_value destination)
{
    struct exits *exits = context;
    const struct ts_machine *machine = &exits->flow->machine;
    const struct ts_abi *abi = machine->abi;
    struct ts_value cfa = ts_state_sp(machine, state);
    const struct ts_term *load = ts_compound(&machine->terms, destination.term);
    if (node->step.kind == TS_STEP_TAIL_CALL)
        cfa = ts_plus(&machine->terms, cfa, ts_abi_pushed_by_call(abi));
    else if (ts_abi_pushed_by_call(abi) && load && load->kind == TS_OP_LOAD &&
             load->operand.term == cfa.term) /* Not past what `ret N` pops. */
        cfa = ts_plus(&machine->terms, load->operand, abi->word_size);

    struct ts_rule_buffer *buffer = exits->count ? &exits->other : exits->first;
    if (!ts_derive_from_return(machine, state, cfa, destination, buffer) || !exits->count++)
        return;
    const struct ts_rule *first = &exits->first->rule, *other = &buffer->rule;
    if (!are_comparable(&first->cfa, &other->cfa))
        return;
    exits->disagree |= !ts_expression_equal(&first->cfa, &other->cfa) ||
                       (are_comparable(&first->return_address, &other->return_address) &&
                        !ts_expression_equal(&first->return_address, &other->return_address));
    ts_rule_keep_common(exits->first, other);
}

enum ts_returns_result ts_rule_from_returns(struct ts_code *code,
                                            const struct ts_returns_request *from,
                                            struct ts_rule_buffer *out)
{
    static const enum ts_calls_policy policies[] = {TS_CALLS_END_PATHS, TS_CALLS_SEARCHED,
                                                    TS_CALLS_SUMMARISED};
    size_t mark = code->scratch->used;
    struct ts_walk_request request = ts_request_for(code, from->place, from->bounds);
    struct ts_flow *flow = ts_flow_create(code, &request, true, MAX_INSTRUCTIONS);
    struct exits *exits = TS_NEW(code->scratch, struct exits, 1);
    enum ts_returns_result result = TS_RETURNS_NONE;
    for (size_t i = 0; flow && exits && i < TS_COUNT(policies) && result == TS_RETURNS_NONE; i++) {
        flow->tail_jump = from->tail_jump;
        flow->starts_at_return = from->is_return;
        if (!ts_flow_solve(flow, policies[i]))
            break;
        exits->flow = flow;
        exits->first = out;
        ts_flow_replay(flow, &(struct ts_observer){.context = exits, .leaving = leaving});
        if (exits->count)
            result = exits->disagree ? TS_RETURNS_AMBIGUOUS : TS_RETURNS_FOUND;
        if (i ? flow->over_limit : !from->past_calls)
            break;
    }
    code->scratch->used = mark;
    return result;
}
