#include "core/flow/passes.h"

#include "core/flow/blocks.h"
#include "core/flow/joins.h"

enum { MAX_PASSES = 12, MAX_ABANDONED = 48, RUNS_PER_NODE = 64, SPARE_RUNS = 1 << 20 };

/* A return with the wrong sp may be the next function's, run into after a call that did not return.
 * It is then off by just that call's depth. */
static void explain_contradiction(struct ts_flow *flow, const struct ts_flow_node *node)
{
    uint32_t number = node->visit.return_call;
    for (unsigned tries = 0; number && tries < flow->nodes.count; tries++) {
        struct ts_flow_node *call = ts_flow_numbered(flow, number);
        if (call->step.depth == -(int64_t)node->visit.sp_after) {
            ts_flow_mark_no_return(flow, call, true);
            return;
        }
        number = call->visit.call_before;
    }
}

/* Whether a table was read on into other data, which was found only later. */
static bool overran(const struct ts_flow *flow, const struct ts_flow_node *node)
{
    const struct ts_reference *table = node->visit.references;
    for (uint32_t offset = sizeof(uint32_t);
         table && table->address && table->kind == TS_REFERENCE_TABLE && offset < table->size;
         offset += sizeof(uint32_t))
        if (ts_map_get(&flow->data, table->address + offset))
            return true;
    return false;
}

static void review(struct ts_flow *flow)
{
    for (uint32_t i = 0; i < flow->nodes.count; i++) {
        struct ts_flow_node *node = flow->nodes.items[i];
        if (!node->visit.leader)
            continue;
        flow->convention_in_doubt |=
            !node->instruction || node->visit.contradicts || node->visit.doubtful;
        if (node->visit.contradicts && flow->calls >= TS_CALLS_SEARCHED &&
            (flow->mid_function || flow->calls == TS_CALLS_SUMMARISED))
            explain_contradiction(flow, node);
        flow->must_restart |= node->guesses_cases && overran(flow, node);
        /* A literal pool that was found only after the call before it had been passed. */
        if (node->step.kind == TS_STEP_CALL && !(node->step.flags & TS_STEP_NO_RETURN) &&
            flow->data.count && ts_flow_call_ends_function(flow, node))
            ts_flow_mark_no_return(flow, node, true);
    }
}

static void begin_pass(struct ts_flow *flow)
{
    struct ts_machine *machine = &flow->machine;
    for (uint32_t i = 0; i < flow->nodes.count; i++) {
        flow->nodes.items[i]->visit = (struct ts_visit){0};
        flow->nodes.items[i]->step.kind = TS_STEP_PLAIN;
    }
    flow->queue.count = 0;
    flow->dispatch.table.address = 0;
    flow->must_restart = flow->convention_in_doubt = flow->has_wrong_sp = false;
    ts_state_reset(machine, flow->state, !flow->mid_function);
    if (!flow->mid_function && ts_has_global_entries(machine->abi))
        flow->state->registers[machine->abi->entry_pointer] = (struct ts_value){
            .term = TS_TERM_ADDRESS, .offset = (int64_t)flow->request.entry.address};
    struct ts_flow_node *start = ts_flow_node_at(flow, flow->request.entry);
    if (start)
        ts_flow_into(flow, NULL, flow->state, start);
}

static void run_next(struct ts_flow *flow)
{
    uint64_t before = flow->runs;
    ts_flow_run_block(flow, ts_flow_dequeue(flow));
    flow->failed |= !ts_spend(flow->code, flow->runs - before) ||
                    flow->runs > SPARE_RUNS + (uint64_t)flow->nodes.count * RUNS_PER_NODE;
}

bool ts_flow_solve(struct ts_flow *flow, enum ts_calls_policy calls)
{
    flow->calls = calls;
    flow->must_restart = true;
    for (unsigned pass = 0, abandoned = 0;
         flow->must_restart && pass < MAX_PASSES && !flow->failed;) {
        bool may_abandon = abandoned < MAX_ABANDONED;
        begin_pass(flow);
        while (flow->queue.count && !flow->failed && !(flow->has_wrong_sp && may_abandon))
            run_next(flow);
        if (flow->has_wrong_sp && may_abandon) {
            abandoned++;
        } else {
            review(flow);
            pass++;
        }
    }
    return !flow->failed;
}

const struct ts_state *ts_flow_seek(struct ts_flow *flow, uint64_t goal)
{
    flow->calls = TS_CALLS_BY_CONVENTION;
    flow->goal = goal;
    begin_pass(flow);
    while (flow->queue.count && !flow->failed && !flow->over_limit && !flow->arrived)
        run_next(flow);
    return flow->arrived && !flow->failed && !flow->must_restart ? flow->state : NULL;
}

void ts_flow_replay(struct ts_flow *flow, const struct ts_observer *observer)
{
    flow->observer = observer;
    for (uint32_t i = 0; i < flow->nodes.count; i++)
        if (flow->nodes.items[i]->visit.state)
            ts_flow_run_block(flow, flow->nodes.items[i]);
    flow->observer = NULL;
}
