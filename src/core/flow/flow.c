/* The nodes of a flow, and the order in which they run. */
#include "core/flow/flow_private.h"

enum {
    MAX_PASSES = 12,
    MAX_ABANDONED = 48,
    EFFORT_OF_A_FLOW = 4,
    RUNS_PER_NODE = 64,
    SPARE_RUNS = 1 << 20
};

struct ts_flow *ts_flow_create(struct ts_code *code, const struct ts_walk_request *request,
                               bool outward, uint32_t node_limit)
{
    struct ts_flow *flow =
        ts_spend(code, EFFORT_OF_A_FLOW) ? TS_NEW(code->scratch, struct ts_flow, 1) : NULL;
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

struct ts_flow_node *ts_flow_node_at(struct ts_flow *flow, struct ts_place place)
{
    struct ts_arena *arena = flow->code->scratch;
    struct ts_flow_node *node = (void *)ts_map_get(&flow->by_place, ts_place_key(place)), **listed;
    if (node)
        return node;
    if (flow->nodes.count >= flow->node_limit) {
        flow->over_limit = true;
        return NULL;
    }
    if (!(node = TS_NEW(arena, struct ts_flow_node, 1)) ||
        !(listed = TS_APPEND(arena, flow->nodes)))
        return ts_flow_fail(flow);
    *listed = node;
    node->number = flow->nodes.count;
    node->step = (struct ts_step){.address = place.address, .mode = place.mode};
    if (!ts_map_put(&flow->by_place, arena, ts_place_key(place), (uintptr_t)node))
        return ts_flow_fail(flow);
    if (ts_image_decode(flow->code->image, place, &flow->buffer)) {
        size_t size =
            offsetof(struct ts_instruction, ops) + flow->buffer.op_count * sizeof(struct ts_op);
        void *copy = ts_arena_take(arena, 1, size);
        if (!copy)
            return ts_flow_fail(flow);
        node->instruction = __builtin_memcpy(copy, &flow->buffer, size);
        node->step.length = flow->buffer.length;
    }
    return node;
}

struct ts_flow_node *ts_flow_node_after(struct ts_flow *flow, struct ts_flow_node *node)
{
    if (!node->next)
        node->next = ts_flow_node_at(flow, (struct ts_place){node->step.address + node->step.length,
                                                             node->instruction->next_mode});
    return node->next;
}

/* Most joins see all their edges before they run if the lowest address comes first. Code before the
 * start, such as a cold part, comes last. A search goes instead for what is nearest to its goal,
 * and code mostly runs forward. */
static uint64_t rank(const struct ts_flow *flow, const struct ts_flow_node *node)
{
    enum { COST_OF_GOING_BACK = 8 };
    uint64_t address = node->step.address;
    if (!flow->goal)
        return address - flow->request.entry.address;
    return address <= flow->goal ? flow->goal - address
                                 : (address - flow->goal) * COST_OF_GOING_BACK;
}

/* The queue is a heap in this order. */
static bool runs_before(const struct ts_flow *flow, const struct ts_flow_node *a,
                        const struct ts_flow_node *b)
{
    return rank(flow, a) < rank(flow, b);
}

bool ts_flow_has_better_lead(const struct ts_flow *flow, const struct ts_flow_node *node)
{
    return flow->queue.count && runs_before(flow, flow->queue.items[0], node);
}

void ts_flow_enqueue(struct ts_flow *flow, struct ts_flow_node *node)
{
    if (node->visit.queued)
        return;
    struct ts_flow_node **room = TS_APPEND(flow->code->scratch, flow->queue);
    if (!room) {
        ts_flow_fail(flow);
        return;
    }
    struct ts_flow_node **heap = flow->queue.items;
    uint32_t at = flow->queue.count - 1;
    for (; at && runs_before(flow, node, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
    node->visit.queued = true;
}

static struct ts_flow_node *dequeue(struct ts_flow *flow)
{
    struct ts_flow_node **heap = flow->queue.items, *first = heap[0],
                        *last = heap[--flow->queue.count];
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

void ts_flow_refer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_reference reference)
{
    struct ts_arena *arena = flow->code->scratch;
    if (!node->visit.references &&
        !(node->visit.references = TS_NEW(arena, struct ts_reference, 2))) {
        ts_flow_fail(flow);
        return;
    }
    reference.from = node->step.address;
    node->visit.references[reference.kind == TS_REFERENCE_ADDRESS] = reference;
    if (reference.kind != TS_REFERENCE_ADDRESS || reference.pc_relative)
        ts_map_put(&flow->data, arena, reference.address,
                   1 + (reference.kind != TS_REFERENCE_ADDRESS));
}

/* A return with the wrong sp may be the next function's, run into after a call that did not return.
 * It is then off by just that call's depth. */
static void blame_for_contradiction(struct ts_flow *flow, const struct ts_flow_node *node)
{
    uint32_t number = node->visit.return_call;
    for (unsigned tries = 0; number && tries < flow->nodes.count; tries++) {
        struct ts_flow_node *call = ts_flow_numbered(flow, number);
        if (call->step.depth == -(int64_t)node->visit.sp_after) {
            ts_flow_blame(flow, call, true);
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
        flow->troubled |= !node->instruction || node->visit.contradicts || node->visit.doubtful;
        if (node->visit.contradicts && flow->calls >= TS_CALLS_SEARCHED)
            blame_for_contradiction(flow, node);
        flow->must_restart |= node->guesses_cases && overran(flow, node);
        /* A literal pool that was found only after the call before it had been passed. */
        if (node->step.kind == TS_STEP_CALL && !(node->step.flags & TS_STEP_NO_RETURN) &&
            flow->data.count && ts_flow_call_ends_function(flow, node))
            ts_flow_blame(flow, node, true);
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
    flow->must_restart = flow->troubled = flow->is_tainted = false;
    ts_state_reset(machine, flow->state, !flow->outward);
    if (!flow->outward && machine->abi->entry_pointer != TS_NO_REGISTER)
        flow->state->registers[machine->abi->entry_pointer] = (struct ts_value){
            .term = TS_TERM_ADDRESS, .offset = (int64_t)flow->request.entry.address};
    struct ts_flow_node *start = ts_flow_node_at(flow, flow->request.entry);
    if (start)
        ts_flow_into(flow, NULL, flow->state, start);
}

static void run_next(struct ts_flow *flow)
{
    uint64_t before = flow->runs;
    ts_flow_run_block(flow, dequeue(flow));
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
        while (flow->queue.count && !flow->failed && !(flow->is_tainted && may_abandon))
            run_next(flow);
        if (flow->is_tainted && may_abandon) {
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
