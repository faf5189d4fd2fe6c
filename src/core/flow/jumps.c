#include "core/flow/jumps.h"

#include "core/flow/joins.h"

void ts_step_set_destination(struct ts_flow_node *node, enum ts_step_kind kind,
                             struct ts_place place)
{
    node->step.kind = (uint8_t)kind;
    node->step.destination = place.address;
    node->step.destination_mode = place.mode;
}

void ts_flow_exit(struct ts_flow *flow, struct ts_flow_node *node, const struct ts_state *state,
                  struct ts_value destination)
{
    node->visit.kept = ts_state_unchanged(&flow->machine, state);
    if (flow->observer && flow->observer->leaving)
        flow->observer->leaving(flow->observer->context, node, state, destination);
}

void ts_flow_tail_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                       struct ts_place callee, bool certain)
{
    ts_step_set_destination(node, TS_STEP_TAIL_CALL, callee);
    ts_flow_exit(flow, node, state, ts_state_link(&flow->machine, state));
    node->visit.confirms = certain;
    uint64_t kept = flow->machine.abi->preserved;
    if (callee.address && flow->calls == TS_CALLS_SUMMARISED && flow->code->walk_nesting)
        kept |= flow->walk_callee(flow->code, callee).summary.kept;
    node->visit.kept &= kept;
}

bool ts_flow_mark_if_frameless(struct ts_flow *flow, struct ts_flow_node *node,
                               const struct ts_state *state)
{
    if (flow->mid_function || !ts_state_is_frameless(&flow->machine, state))
        return false;
    node->step.flags |= TS_STEP_FRAMELESS;
    return true;
}

bool ts_flow_leaves_for(const struct ts_flow *flow, struct ts_place place)
{
    if (!ts_flow_is_entry(flow, place.address))
        return false;
    /* Where calls push, a frameless jump to an epilogue would not work. */
    const struct ts_routine *routine =
        ts_call_pushes_return(flow->machine.abi) ? NULL : ts_routine_at(flow->code, place);
    return !routine || routine->kind != TS_ROUTINE_NO_CALL;
}

void ts_flow_jump(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                  struct ts_place to)
{
    if (ts_flow_mark_if_frameless(flow, node, state) && to.address != flow->request.entry.address &&
        (ts_flow_leaves_for(flow, to) || !ts_flow_is_code(flow, to.address))) {
        ts_flow_tail_call(flow, node, state, to, true);
        return;
    }
    ts_step_set_destination(node, TS_STEP_JUMP, to);
    ts_flow_edge(flow, node, state, to);
}
