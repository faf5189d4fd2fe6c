#include "core/flow/blocks.h"

#include "core/flow/joins.h"
#include "core/flow/jumps.h"
#include "core/flow/transfers.h"
#include "core/isa/operations.h"

enum { MAX_PADDING = 64 };

/* Whether the code that a call would return to is no part of this function. */
static bool is_past_the_end(struct ts_flow *flow, const struct ts_flow_node *node)
{
    uint64_t address = node->step.address;
    return !node->instruction || address == flow->request.bounds.end ||
           ts_map_get(&flow->data, address) > 1 || ts_flow_is_entry(flow, address) ||
           flow->code->boundaries->starts_part(flow->code, address);
}

bool ts_flow_call_ends_function(struct ts_flow *flow, struct ts_flow_node *node)
{
    for (unsigned count = 0; count < MAX_PADDING && (node = ts_flow_node_after(flow, node));
         count++) {
        if (is_past_the_end(flow, node))
            return true;
        if (!(node->instruction->flags & TS_PADDING))
            break;
    }
    return false;
}

/* The two paths through a run of predicated instructions, such as `addeq sp, #8; popeq {pc}`:
 * flow->taken where the condition holds, and flow->state where it does not. */
struct fork {
    bool open;
    uint8_t condition, flag_set;
};

static void close_fork(struct ts_flow *flow, struct fork *fork, const struct ts_flow_node *node)
{
    if (fork->open)
        ts_state_merge(&flow->machine, flow->state, flow->taken, node->number, false);
    flow->machine.frame_changed |= fork->open;
    fork->open = false;
}

static void swap_paths(struct ts_flow *flow)
{
    struct ts_state *taken = flow->taken;
    flow->taken = flow->state;
    flow->state = taken;
}

static bool changes_flags(const struct ts_instruction *instruction, unsigned flag_set)
{
    TS_EACH_OP (op, instruction)
        if (op->kind == TS_OP_COMPARE && op->target == flag_set)
            return true;
    return instruction->spoiled_flags & TS_BIT(flag_set);
}

/* Whether an open fork still tells something of this instruction. */
static bool fork_lasts(const struct ts_flow *flow, const struct fork *fork,
                       const struct ts_instruction *instruction)
{
    if (instruction->condition != TS_ALWAYS)
        return instruction->flag_set == fork->flag_set && fork->condition != TS_OPAQUE &&
               (instruction->condition | 1) == (fork->condition | 1);
    return instruction->transfer == TS_TRANSFER_NONE &&
           !ts_same(ts_state_sp(&flow->machine, flow->state),
                    ts_state_sp(&flow->machine, flow->taken));
}

static void open_fork(struct ts_flow *flow, struct fork *fork,
                      const struct ts_instruction *instruction)
{
    enum ts_condition condition = instruction->condition;
    if (!fork->open) {
        ts_state_copy(&flow->machine, flow->state, flow->taken);
        ts_state_assume(&flow->machine, flow->taken, instruction->flag_set, condition);
        ts_state_assume(&flow->machine, flow->state, instruction->flag_set, condition ^ 1);
    } else if (fork->condition != condition) {
        swap_paths(flow);
    }
    *fork = (struct fork){true, instruction->condition, instruction->flag_set};
}

static bool run_taken(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state)
{
    if (node->instruction->transfer != TS_TRANSFER_NONE)
        return ts_flow_transfer(flow, node, state);
    ts_state_run(&flow->machine, state, node->instruction, true);
    return true;
}

static bool run_conditional(struct ts_flow *flow, struct ts_flow_node *node, struct fork *fork)
{
    const struct ts_instruction *instruction = node->instruction;
    struct ts_machine *machine = &flow->machine;
    bool predicated =
        instruction->flags & TS_PREDICATED || instruction->transfer == TS_TRANSFER_NONE;
    node->step.flags |= TS_STEP_CONDITIONAL;
    if (predicated || fork->open) {
        open_fork(flow, fork, instruction);
        if (!predicated)
            ts_state_run(machine, flow->state, instruction, true);
        fork->open = run_taken(flow, node, flow->taken);
        machine->frame_changed = true;
        return true;
    }
    /* The operations run either way, and may be the comparison itself. */
    ts_state_copy(machine, flow->state, flow->taken);
    ts_state_run(machine, flow->state, instruction, true);
    ts_state_assume(machine, flow->state, instruction->flag_set, instruction->condition ^ 1);
    *fork = (struct fork){ts_flow_transfer(flow, node, flow->taken), TS_OPAQUE, 0};
    return true;
}

static void observe(struct ts_flow *flow, struct ts_flow_node *node, const struct fork *fork)
{
    struct ts_machine *machine = &flow->machine;
    const struct ts_state *state = flow->state;
    if (fork->open) {
        ts_state_copy(machine, state, flow->merged);
        ts_state_merge(machine, flow->merged, flow->taken, node->number, false);
        state = flow->merged;
    }
    struct ts_value sp = ts_state_sp(machine, state);
    bool known =
        ts_is_in_first_frame(machine, sp) && sp.offset > INT32_MIN && sp.offset <= INT32_MAX;
    node->step.depth = known ? (int32_t)-sp.offset : TS_DEPTH_UNKNOWN;
    node->step.flags = (node->instruction->flags & TS_PADDING ? TS_STEP_PADDING : 0) |
                       (state->facts.cloned ? TS_STEP_AFTER_CLONE : 0);
    if (flow->overwriting_call &&
        (node->number == flow->overwriting_call ||
         ts_flow_common_call(flow, flow->overwriting_call, state->facts.last_call) ==
             flow->overwriting_call))
        node->step.flags |= TS_STEP_OVERWRITTEN;
    if (flow->observer && flow->observer->before)
        flow->observer->before(flow->observer->context, node, state);
}

/* False if control does not go on to the next node. */
static bool run_node(struct ts_flow *flow, struct ts_flow_node *node, struct fork *fork)
{
    const struct ts_instruction *instruction = node->instruction;
    struct ts_machine *machine = &flow->machine;
    if (fork->open && !fork_lasts(flow, fork, instruction))
        close_fork(flow, fork, node);
    observe(flow, node, fork);
    machine->site = node->number;
    machine->accessed.address = machine->formed.address = 0;
    if (node->visit.references)
        node->visit.references[0].address = node->visit.references[1].address = 0;
    if (!(instruction->flags & TS_PADDING))
        flow->state->facts.just_called = flow->taken->facts.just_called = false;
    if (ts_is_call(instruction) && !node->no_return && ts_flow_call_ends_function(flow, node))
        node->step.flags |= TS_STEP_NO_RETURN;

    bool goes_on;
    if (instruction->condition != TS_ALWAYS) {
        goes_on = run_conditional(flow, node, fork);
    } else {
        if (fork->open)
            run_taken(flow, node, flow->taken);
        goes_on = run_taken(flow, node, flow->state);
    }
    if (fork->open && changes_flags(instruction, fork->flag_set))
        fork->condition = TS_OPAQUE;
    if (machine->accessed.address)
        ts_flow_refer(flow, node, machine->accessed);
    if (machine->formed.address)
        ts_flow_refer(flow, node, machine->formed);
    return goes_on;
}

/* Whether a node with no frame runs on into another function. */
static bool falls_out(struct ts_flow *flow, struct ts_flow_node *node)
{
    struct ts_machine *machine = &flow->machine;
    if (flow->mid_function || node->step.depth == TS_DEPTH_UNKNOWN ||
        !ts_state_is_frameless(machine, flow->state))
        return false;
    node->step.flags |= node->instruction->transfer == TS_TRANSFER_NONE ? TS_STEP_FRAMELESS : 0;
    uint64_t next = node->step.address + node->step.length;
    if (ts_range_holds(flow->request.bounds, next) ||
        ts_enters_at(machine->abi, flow->request.entry.address, next) ||
        !ts_flow_leaves_for(flow, (struct ts_place){next, node->instruction->next_mode}))
        return false;
    node->step.flags |= TS_STEP_FALLS_OUT;
    node->visit.kept = machine->abi->preserved & ts_state_unchanged(machine, flow->state);
    return true;
}

void ts_flow_run_block(struct ts_flow *flow, struct ts_flow_node *leader)
{
    struct fork fork = {0};
    ts_state_copy(&flow->machine, leader->visit.state, flow->state);
    flow->machine.frame_changed = true;
    for (struct ts_flow_node *node = leader, *next;; node = next) {
        node->visit.leader = leader;
        flow->runs++;
        if (flow->goal && flow->goal - node->step.address < node->step.length) {
            close_fork(flow, &fork, node);
            flow->arrived = true;
            return;
        }
        if (!node->instruction || !run_node(flow, node, &fork) || falls_out(flow, node) ||
            !(next = ts_flow_node_after(flow, node)))
            return;
        /* Instructions that overlap end at one place, which makes it a join: `je 1f; lock; 1: inc`.
         */
        if (!next->visit.previous)
            next->visit.previous = node;
        if (next->visit.state || next->visit.previous != node ||
            (flow->goal && ts_flow_has_nearer_node(flow, next))) {
            close_fork(flow, &fork, next);
            if (next->visit.only_edge == node && node->step.destination == next->step.address)
                next->visit.only_edge = NULL;
            ts_flow_into(flow, node, flow->state, next);
            return;
        }
    }
}
