#include "core/analysis/flow.h"

#include "core/analysis/derive.h"
#include "core/analysis/extents.h"

enum {
    MAX_PASSES = 12,
    RUNS_PER_NODE = 64,
    SPARE_RUNS = 1 << 20,
    MAX_PADDING = 64,
    RECENT_CALLS = 6
};

struct ts_flow *ts_flow_create(struct ts_code *code, const struct ts_walk_request *request,
                               bool outward, uint32_t node_limit)
{
    struct ts_flow *flow = TS_NEW(code->scratch, struct ts_flow, 1);
    if (!flow)
        return NULL;
    flow->code = code;
    flow->request = *request;
    flow->outward = outward;
    flow->node_limit = node_limit;
    ts_machine_init(&flow->machine, code, outward);
    flow->state = ts_state_create(&flow->machine);
    flow->taken = ts_state_create(&flow->machine);
    flow->merged = ts_state_create(&flow->machine);
    return flow->state && flow->taken && flow->merged ? flow : NULL;
}

static void *fail(struct ts_flow *flow)
{
    flow->failed = true;
    return NULL;
}

static struct ts_node *node_at(struct ts_flow *flow, struct ts_place place)
{
    struct ts_arena *arena = flow->code->scratch;
    struct ts_node *node = (void *)ts_map_get(&flow->by_place, ts_place_key(place)), **listed;
    if (node)
        return node;
    if (flow->nodes.count >= flow->node_limit) {
        flow->over_limit = true;
        return NULL;
    }
    if (!(node = TS_NEW(arena, struct ts_node, 1)) || !(listed = TS_APPEND(arena, flow->nodes)))
        return fail(flow);
    *listed = node;
    node->number = flow->nodes.count;
    node->step = (struct ts_step){.address = place.address, .mode = place.mode};
    if (!ts_map_put(&flow->by_place, arena, ts_place_key(place), (uintptr_t)node))
        return fail(flow);
    if (ts_image_decode(flow->code->image, place, &flow->buffer)) {
        size_t size =
            offsetof(struct ts_instruction, ops) + flow->buffer.op_count * sizeof(struct ts_op);
        void *copy = ts_arena_take(arena, 1, size);
        if (!copy)
            return fail(flow);
        node->instruction = __builtin_memcpy(copy, &flow->buffer, size);
        node->step.length = flow->buffer.length;
    }
    return node;
}

static struct ts_node *node_after(struct ts_flow *flow, struct ts_node *node)
{
    if (!node->next)
        node->next = node_at(flow, (struct ts_place){node->step.address + node->step.length,
                                                     node->instruction->next_mode});
    return node->next;
}

static struct ts_node *numbered(const struct ts_flow *flow, uint32_t number)
{
    return flow->nodes.items[number - 1];
}

/* The queue is a heap that gives the lowest address first, so that most joins see all their edges
 * before they run. Code before the start, such as a cold part, comes last. */
static bool runs_before(const struct ts_flow *flow, const struct ts_node *a,
                        const struct ts_node *b)
{
    return a->step.address - flow->request.entry.address <
           b->step.address - flow->request.entry.address;
}

static void enqueue(struct ts_flow *flow, struct ts_node *node)
{
    if (node->visit.queued)
        return;
    struct ts_node **room = TS_APPEND(flow->code->scratch, flow->queue);
    if (!room) {
        fail(flow);
        return;
    }
    struct ts_node **heap = flow->queue.items;
    uint32_t at = flow->queue.count - 1;
    for (; at && runs_before(flow, node, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
    node->visit.queued = true;
}

static struct ts_node *dequeue(struct ts_flow *flow)
{
    struct ts_node **heap = flow->queue.items, *first = heap[0], *last = heap[--flow->queue.count];
    uint32_t at = 0;
    for (uint32_t child; (child = 2 * at + 1) < flow->queue.count; at = child) {
        child += child + 1 < flow->queue.count && runs_before(flow, heap[child + 1], heap[child]);
        if (!runs_before(flow, heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    first->visit.queued = false;
    return first;
}

/* Calls are listed latest first by ts_visit.call_before, and numbered in no useful order, so the
 * search for a common one is cut short: blame only ever falls on a recent call. */
static uint32_t common_call(const struct ts_flow *flow, uint32_t a, uint32_t b)
{

    for (unsigned i = 0; a && i < RECENT_CALLS; i++, a = numbered(flow, a)->visit.call_before)
        for (uint32_t other = b, j = 0; other && j < RECENT_CALLS; j++) {
            if (other == a)
                return a;
            other = numbered(flow, other)->visit.call_before;
        }
    return 0;
}

static bool callee_never_returns(struct ts_flow *flow, const struct ts_node *call)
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
    if (!suspect->facts.just_called || common_call(flow, call, other->facts.last_call) == call)
        return false;
    struct ts_value ours = ts_state_sp(machine, suspect), theirs = ts_state_sp(machine, other);
    if (ts_same(ours, theirs))
        return !flow->outward && !ts_state_holds_return_address(machine, suspect, UINT64_MAX) &&
               ts_state_holds_return_address(machine, other, UINT64_MAX);
    return (ours.term == theirs.term && !other->facts.just_called &&
            !share_frame_register(machine, suspect, other)) ||
           callee_never_returns(flow, numbered(flow, call));
}

/* A loop may move sp a fixed number of times and then put it back, which dataflow cannot see. Code
 * that such a path rejoins finds its frame as it did before, or it could not return. */
static bool only_blurs_frame(struct ts_flow *flow, const struct ts_state *old,
                             const struct ts_state *state)
{
    struct ts_machine *machine = &flow->machine;
    if (flow->outward || !ts_is_blurred(ts_state_sp(machine, state)) ||
        ts_is_blurred(ts_state_sp(machine, old)) || !ts_finds_frame(machine, old))
        return false;
    ts_state_copy(machine, old, flow->merged);
    ts_state_merge(machine, flow->merged, state, 0, true);
    return !ts_finds_frame(machine, flow->merged);
}

static void blame(struct ts_flow *flow, struct ts_node *call, bool has_spread)
{
    call->no_return = true;
    call->step.flags |= TS_STEP_NO_RETURN;
    flow->must_restart |= has_spread;
}

bool ts_flow_blame_pop(struct ts_flow *flow, const struct ts_state *state)
{
    uint32_t number = flow->machine.abi->callee_may_pop && !flow->outward && !flow->observer
                          ? state->facts.last_call
                          : 0;
    for (unsigned i = 0; number && i < RECENT_CALLS && !numbered(flow, number)->visit.unseen; i++)
        number = numbered(flow, number)->visit.call_before;
    struct ts_node *call = number ? numbered(flow, number) : NULL;
    if (!call || !call->visit.unseen || call->pops_word)
        return false;
    call->pops_word = flow->must_restart = true;
    return true;
}

static bool blames_pop_at_join(struct ts_flow *flow, const struct ts_state *a,
                               const struct ts_state *b)
{
    const struct ts_machine *machine = &flow->machine;
    return ts_same(ts_plus(&machine->terms, ts_state_sp(machine, a), machine->abi->word_size),
                   ts_state_sp(machine, b)) &&
           ts_flow_blame_pop(flow, a);
}

/* An entry read from past a table's end shows itself by arriving with the wrong frame. */
static bool is_false_case(struct ts_flow *flow, const struct ts_node *from,
                          const struct ts_state *state, struct ts_node *node)
{
    const struct ts_node *first = node->visit.only_edge;
    struct ts_value a = ts_state_sp(&flow->machine, state),
                    b = ts_state_sp(&flow->machine, node->visit.state);
    bool guessed = (from && from->guesses_cases) || (first && first->guesses_cases);
    if (!guessed || node->is_no_case || a.term != b.term || a.offset == b.offset)
        return false;
    node->is_no_case = flow->must_restart = true;
    return true;
}

static void flow_into(struct ts_flow *flow, struct ts_node *from, const struct ts_state *state,
                      struct ts_node *node)
{
    struct ts_visit *visit = &node->visit;
    struct ts_state *old = visit->state;
    if (flow->observer)
        return;
    if (old && visit->only_edge != from) {
        if (is_false_case(flow, from, state, node) || blames_pop_at_join(flow, state, old) ||
            blames_pop_at_join(flow, old, state))
            return;
        if (is_false_return(flow, state, old)) {
            blame(flow, numbered(flow, state->facts.last_call),
                  visit->leader && visit->leader != node);
            return;
        }
        if (only_blurs_frame(flow, old, state))
            return;
        if (!is_false_return(flow, old, state)) {
            uint32_t call = common_call(flow, old->facts.last_call, state->facts.last_call);
            bool changed = ts_state_merge(&flow->machine, old, state, node->number, true);
            old->facts.last_call = call;
            visit->only_edge = NULL;
            if (changed)
                enqueue(flow, node);
            return;
        }
        blame(flow, numbered(flow, old->facts.last_call), visit->leader != NULL);
    } else if (!old && visit->leader) {
        enqueue(flow, visit->leader); /* It ran through here, and must now stop and merge. */
    }
    if (!(visit->state = ts_state_save(&flow->machine, state, old)))
        fail(flow);
    visit->only_edge = from;
    enqueue(flow, node);
}

void ts_flow_edge(struct ts_flow *flow, struct ts_node *from, const struct ts_state *state,
                  struct ts_place to)
{
    struct ts_node *node = node_at(flow, to);
    if (!node)
        return;
    if (node == from->next && node->visit.only_edge == from)
        node->visit.only_edge = NULL; /* A branch to the next instruction arrives twice. */
    flow_into(flow, from, state, node);
}

void ts_flow_refer(struct ts_flow *flow, struct ts_node *node, struct ts_reference reference)
{
    struct ts_arena *arena = flow->code->scratch;
    if (!node->visit.references &&
        !(node->visit.references = TS_NEW(arena, struct ts_reference, 2))) {
        fail(flow);
        return;
    }
    reference.from = node->step.address;
    node->visit.references[reference.kind == TS_REFERENCE_ADDRESS] = reference;
    if (reference.kind != TS_REFERENCE_ADDRESS || reference.pc_relative)
        ts_map_put(&flow->data, arena, reference.address,
                   1 + (reference.kind != TS_REFERENCE_ADDRESS));
}

/* Whether the code that a call would return to is no part of this function. */
static bool is_past_the_end(struct ts_flow *flow, const struct ts_node *node)
{
    uint64_t address = node->step.address;
    return !node->instruction || address == flow->request.bounds.end ||
           ts_map_get(&flow->data, address) > 1 || ts_flow_is_entry(flow, address) ||
           ts_part_starts_at(flow->code, address);
}

static bool call_ends_function(struct ts_flow *flow, struct ts_node *node)
{
    for (unsigned count = 0; count < MAX_PADDING && (node = node_after(flow, node)); count++) {
        if (is_past_the_end(flow, node))
            return true;
        if (!(node->instruction->flags & TS_PADDING))
            break;
    }
    return false;
}

/* The two ways through a run of predicated instructions, such as `addeq sp, #8; popeq {pc}`:
 * flow->taken where the condition holds, and flow->state where it does not. */
struct fork {
    bool open;
    uint8_t condition, flag_set;
};

static void close_fork(struct ts_flow *flow, struct fork *fork, const struct ts_node *node)
{
    if (fork->open)
        ts_state_merge(&flow->machine, flow->state, flow->taken, node->number, false);
    flow->machine.frame_changed |= fork->open;
    fork->open = false;
}

static void swap_ways(struct ts_flow *flow)
{
    struct ts_state *taken = flow->taken;
    flow->taken = flow->state;
    flow->state = taken;
}

static bool changes_flags(const struct ts_instruction *instruction, unsigned flag_set)
{
    for (unsigned i = 0; i < instruction->op_count; i++)
        if (instruction->ops[i].kind == TS_OP_COMPARE && instruction->ops[i].target == flag_set)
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
        swap_ways(flow);
    }
    *fork = (struct fork){true, instruction->condition, instruction->flag_set};
}

static bool run_taken(struct ts_flow *flow, struct ts_node *node, struct ts_state *state)
{
    if (node->instruction->transfer != TS_TRANSFER_NONE)
        return ts_flow_transfer(flow, node, state);
    ts_state_run(&flow->machine, state, node->instruction, true);
    return true;
}

static bool run_conditional(struct ts_flow *flow, struct ts_node *node, struct fork *fork)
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

static void observe(struct ts_flow *flow, struct ts_node *node, const struct fork *fork)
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
    if (flow->overwriting_call && (node->number == flow->overwriting_call ||
                                   common_call(flow, flow->overwriting_call,
                                               state->facts.last_call) == flow->overwriting_call))
        node->step.flags |= TS_STEP_OVERWRITTEN;
    if (flow->observer && flow->observer->before)
        flow->observer->before(flow->observer->context, node, state);
}

/* False if control does not go on to the next node. */
static bool run_node(struct ts_flow *flow, struct ts_node *node, struct fork *fork)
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
    if (ts_is_call(instruction) && !node->no_return && call_ends_function(flow, node))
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
static bool falls_out(struct ts_flow *flow, struct ts_node *node)
{
    struct ts_machine *machine = &flow->machine;
    if (flow->outward || node->step.depth == TS_DEPTH_UNKNOWN ||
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

static void run_block(struct ts_flow *flow, struct ts_node *leader)
{
    struct fork fork = {0};
    ts_state_copy(&flow->machine, leader->visit.state, flow->state);
    flow->machine.frame_changed = true;
    for (struct ts_node *node = leader, *next;; node = next) {
        node->visit.leader = leader;
        flow->runs++;
        if (!node->instruction || !run_node(flow, node, &fork) || falls_out(flow, node) ||
            !(next = node_after(flow, node)))
            return;
        /* Instructions that overlap end at one place, which makes it a join: `je 1f; lock; 1: inc`.
         */
        if (!next->visit.previous)
            next->visit.previous = node;
        if (next->visit.state || next->visit.previous != node) {
            close_fork(flow, &fork, next);
            if (next->visit.only_edge == node && node->step.destination == next->step.address)
                next->visit.only_edge = NULL;
            flow_into(flow, node, flow->state, next);
            return;
        }
    }
}

/* A return with the wrong sp may be the next function's, run into after a call that did not return.
 * It is then off by just that call's depth. */
static void blame_for_contradiction(struct ts_flow *flow, const struct ts_node *node)
{
    uint32_t number = node->visit.return_call;
    for (unsigned tries = 0; number && tries < flow->nodes.count; tries++) {
        struct ts_node *call = numbered(flow, number);
        if (call->step.depth == -(int64_t)node->visit.sp_after) {
            blame(flow, call, true);
            return;
        }
        number = call->visit.call_before;
    }
}

/* Whether a table was read on into other data, which was found only later. */
static bool overran(const struct ts_flow *flow, const struct ts_node *node)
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
        struct ts_node *node = flow->nodes.items[i];
        if (!node->visit.leader)
            continue;
        flow->troubled |= !node->instruction || node->visit.contradicts || node->visit.doubtful;
        if (node->visit.contradicts && flow->calls >= TS_CALLS_SEARCHED)
            blame_for_contradiction(flow, node);
        flow->must_restart |= node->guesses_cases && overran(flow, node);
        /* A literal pool that was found only after the call before it had been passed. */
        if (node->step.kind == TS_STEP_CALL && !(node->step.flags & TS_STEP_NO_RETURN) &&
            flow->data.count && call_ends_function(flow, node))
            blame(flow, node, true);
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
    flow->must_restart = flow->troubled = false;
    ts_state_reset(machine, flow->state, !flow->outward);
    if (!flow->outward && machine->abi->entry_pointer != TS_NO_REGISTER)
        flow->state->registers[machine->abi->entry_pointer] = (struct ts_value){
            .term = TS_TERM_ADDRESS, .offset = (int64_t)flow->request.entry.address};
    struct ts_node *start = node_at(flow, flow->request.entry);
    if (start)
        flow_into(flow, NULL, flow->state, start);
}

bool ts_flow_solve(struct ts_flow *flow, enum ts_calls_policy calls)
{
    flow->calls = calls;
    flow->must_restart = true;
    for (unsigned pass = 0; flow->must_restart && pass < MAX_PASSES && !flow->failed; pass++) {
        begin_pass(flow);
        while (flow->queue.count && !flow->failed) {
            run_block(flow, dequeue(flow));
            flow->failed |= flow->runs > SPARE_RUNS + (uint64_t)flow->nodes.count * RUNS_PER_NODE;
        }
        review(flow);
    }
    return !flow->failed;
}

void ts_flow_replay(struct ts_flow *flow, const struct ts_observer *observer)
{
    flow->observer = observer;
    for (uint32_t i = 0; i < flow->nodes.count; i++)
        if (flow->nodes.items[i]->visit.state)
            run_block(flow, flow->nodes.items[i]);
    flow->observer = NULL;
}
