#include "core/flow/joins.h"

#include "core/values/derive.h"

enum { RECENT_CALLS = 6 };

/* Calls are listed latest first by ts_visit.call_before, and numbered in no useful order, so the
 * search for a common one is cut short: only a recent call is ever suspected. */
uint32_t ts_flow_common_call(const struct ts_flow *flow, uint32_t a, uint32_t b)
{
    for (unsigned i = 0; a && i < RECENT_CALLS;
         i++, a = ts_flow_numbered(flow, a)->visit.call_before)
        for (uint32_t other = b, j = 0; other && j < RECENT_CALLS; j++) {
            if (other == a)
                return a;
            other = ts_flow_numbered(flow, other)->visit.call_before;
        }
    return 0;
}

static bool callee_never_returns(struct ts_flow *flow, const struct ts_flow_node *call)
{
    struct ts_place callee = {call->step.destination, call->step.destination_mode};
    const struct ts_routine *routine =
        callee.address ? ts_routine_searched(flow->code, callee) : NULL;
    return routine && routine->never_returns;
}

static bool share_frame_register(const struct ts_machine *machine, const struct ts_state *a,
                                 const struct ts_state *b)
{
    TS_EACH_BIT (reg, machine->abi->preserved)
        if (ts_is_in_first_frame(machine, a->registers[reg]) &&
            ts_same(a->registers[reg], b->registers[reg]))
            return true;
    return false;
}

/* Two paths meet with different frames. If `suspect` has only just come from a call, that call did
 * not return:
 *
 *       push %rax;  call die
 *   1:  ret                     reached with no frame, by a branch
 */
static bool is_false_return(struct ts_flow *flow, const struct ts_state *suspect,
                            const struct ts_state *other)
{
    const struct ts_machine *machine = &flow->machine;
    uint32_t call = suspect->facts.last_call;
    if (!suspect->facts.just_called ||
        ts_flow_common_call(flow, call, other->facts.last_call) == call)
        return false;
    struct ts_value ours = ts_state_sp(machine, suspect), theirs = ts_state_sp(machine, other);
    if (ts_same(ours, theirs))
        return !flow->mid_function &&
               !ts_state_holds_return_address(machine, suspect, UINT64_MAX) &&
               ts_state_holds_return_address(machine, other, UINT64_MAX);
    return (ours.term == theirs.term && !other->facts.just_called &&
            !share_frame_register(machine, suspect, other)) ||
           callee_never_returns(flow, ts_flow_numbered(flow, call));
}

/* A loop may move sp a fixed number of times and then put it back, which dataflow cannot see. Code
 * that such a path rejoins finds its frame as it did before, or it could not return. */
static bool only_blurs_frame(struct ts_flow *flow, const struct ts_state *old,
                             const struct ts_state *state)
{
    struct ts_machine *machine = &flow->machine;
    if (flow->mid_function || !ts_is_blurred(ts_state_sp(machine, state)) ||
        ts_is_blurred(ts_state_sp(machine, old)) || !ts_finds_frame(machine, old))
        return false;
    ts_state_copy(machine, old, flow->merged);
    ts_state_merge(machine, flow->merged, state, 0, true);
    return !ts_finds_frame(machine, flow->merged);
}

void ts_flow_mark_no_return(struct ts_flow *flow, struct ts_flow_node *call, bool has_spread)
{
    call->no_return = true;
    call->step.flags |= TS_STEP_NO_RETURN;
    flow->must_restart |= has_spread;
}

bool ts_flow_infer_pop(struct ts_flow *flow, const struct ts_state *state)
{
    uint32_t number = flow->machine.abi->callee_may_pop && !flow->mid_function && !flow->observer
                          ? state->facts.last_call
                          : 0;
    for (unsigned i = 0;
         number && i < RECENT_CALLS && !ts_flow_numbered(flow, number)->visit.unseen; i++)
        number = ts_flow_numbered(flow, number)->visit.call_before;
    struct ts_flow_node *call = number ? ts_flow_numbered(flow, number) : NULL;
    if (!call || !call->visit.unseen || call->pops_word)
        return false;
    call->pops_word = flow->must_restart = true;
    return true;
}

static bool infers_pop_at_join(struct ts_flow *flow, const struct ts_state *a,
                               const struct ts_state *b)
{
    const struct ts_machine *machine = &flow->machine;
    if (!ts_same(ts_plus(&machine->terms, ts_state_sp(machine, a), machine->abi->word_size),
                 ts_state_sp(machine, b)) ||
        !ts_flow_infer_pop(flow, a))
        return false;
    flow->has_wrong_sp = true;
    return true;
}

/* An entry read from past a table's end shows itself by arriving with the wrong frame. */
static bool is_false_case(struct ts_flow *flow, const struct ts_flow_node *from,
                          const struct ts_state *state, struct ts_flow_node *node)
{
    const struct ts_flow_node *first = node->visit.only_edge;
    struct ts_value a = ts_state_sp(&flow->machine, state),
                    b = ts_state_sp(&flow->machine, node->visit.state);
    bool guessed = (from && from->guesses_cases) || (first && first->guesses_cases);
    if (!guessed || node->is_no_case || a.term != b.term || a.offset == b.offset)
        return false;
    node->is_no_case = flow->must_restart = true;
    return true;
}

/* Lets `state` meet the one that a node has. False if that turns out to be false, and must go. */
static bool meet(struct ts_flow *flow, const struct ts_flow_node *from,
                 const struct ts_state *state, struct ts_flow_node *node)
{
    struct ts_visit *visit = &node->visit;
    struct ts_state *old = visit->state;
    if (is_false_case(flow, from, state, node) || infers_pop_at_join(flow, state, old) ||
        infers_pop_at_join(flow, old, state))
        return true;
    if (is_false_return(flow, state, old)) {
        ts_flow_mark_no_return(flow, ts_flow_numbered(flow, state->facts.last_call),
                               visit->leader && visit->leader != node);
        return true;
    }
    if (only_blurs_frame(flow, old, state))
        return true;
    if (is_false_return(flow, old, state)) {
        ts_flow_mark_no_return(flow, ts_flow_numbered(flow, old->facts.last_call),
                               visit->leader != NULL);
        return false;
    }
    uint32_t call = ts_flow_common_call(flow, old->facts.last_call, state->facts.last_call);
    if (ts_state_merge(&flow->machine, old, state, node->number, true))
        ts_flow_enqueue(flow, node);
    old->facts.last_call = call;
    return true;
}

void ts_flow_into(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_flow_node *node)
{
    struct ts_visit *visit = &node->visit;
    if (flow->observer || (flow->goal && (visit->state || visit->leader)))
        return;
    /* Even a state that is turned away ends the first edge's right to replace the node's, or a loop
     * that moves sp would go round for ever. */
    if (visit->state && visit->only_edge != from && meet(flow, from, state, node)) {
        visit->only_edge = NULL;
        return;
    }
    if (!visit->state && visit->leader)
        ts_flow_enqueue(flow,
                        visit->leader); /* It ran through here, and must now stop and merge. */
    if (!(visit->state = ts_state_save(&flow->machine, state, visit->state)))
        ts_flow_fail(flow);
    visit->only_edge = from;
    ts_flow_enqueue(flow, node);
}

void ts_flow_edge(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_place to)
{
    struct ts_flow_node *node = ts_flow_node_at(flow, to);
    if (!node)
        return;
    if (node == from->next && node->visit.only_edge == from)
        node->visit.only_edge = NULL; /* A branch to the next instruction arrives twice. */
    ts_flow_into(flow, from, state, node);
}
