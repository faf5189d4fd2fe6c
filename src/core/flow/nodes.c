#include "core/flow/nodes.h"

/* Decodes into the arena, and gives back the room for the operations that it does not have. */
static bool decode_node(struct ts_flow *flow, struct ts_flow_node *node, struct ts_place place)
{
    struct ts_arena *arena = flow->code->scratch;
    size_t mark = arena->used;
    struct ts_instruction *instruction = ts_arena_take(arena, 1, sizeof *instruction);
    if (!instruction)
        return false;
    bool is_known = ts_image_decode(flow->code->image, place, instruction);
    arena->used = mark;
    if (is_known) {
        node->instruction = ts_arena_take(arena, 1,
                                          offsetof(struct ts_instruction, ops) +
                                              instruction->op_count * sizeof(struct ts_op));
        node->step.length = instruction->length;
    }
    return true;
}

struct ts_flow_node *ts_flow_node_at(struct ts_flow *flow, struct ts_place place)
{
    struct ts_arena *arena = flow->code->scratch;
    if (!ts_map_reserve(&flow->by_place, arena, flow->by_place.count + 1))
        return ts_flow_fail(flow);
    struct ts_map_entry *entry = ts_map_probe(&flow->by_place, ts_place_key(place));
    if (entry->value)
        return (struct ts_flow_node *)entry->value;
    if (flow->nodes.count >= flow->node_limit) {
        flow->over_limit = true;
        return NULL;
    }
    struct ts_flow_node *node = ts_arena_take(arena, 1, sizeof *node), **listed;
    if (!node || !(listed = TS_APPEND(arena, flow->nodes)))
        return ts_flow_fail(flow);
    *listed = node;
    *entry = (struct ts_map_entry){ts_place_key(place), (uintptr_t)node};
    flow->by_place.count++;
    *node = (struct ts_flow_node){.step = {.address = place.address, .mode = place.mode},
                                  .number = flow->nodes.count};
    return decode_node(flow, node, place) ? node : ts_flow_fail(flow);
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

bool ts_flow_has_nearer_node(const struct ts_flow *flow, const struct ts_flow_node *node)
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

struct ts_flow_node *ts_flow_dequeue(struct ts_flow *flow)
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
