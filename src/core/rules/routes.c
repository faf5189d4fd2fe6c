#include "core/rules/routes.h"

#include "core/flow/walk.h"
#include "core/functions/jump_search.h"
#include "core/rules/walked.h"

enum { MAX_FUNCTIONS = 24 };

/* The functions that tail calls reach, in the order found. Bit masks index `nodes`. */
struct graph {
    struct node {
        uint64_t entry;
        uint32_t next;
        bool arrives; /* It jumps to the goal, or holds it. */
        bool escapes; /* It jumps somewhere unknown. */
    } nodes[MAX_FUNCTIONS];
    struct ts_place places[MAX_FUNCTIONS];
    unsigned count;
};

static void add_edge(struct graph *graph, struct node *from, struct ts_place to)
{
    unsigned index = 0;
    while (index < graph->count && graph->places[index].address != to.address)
        index++;
    if (index == MAX_FUNCTIONS) {
        from->escapes = true;
        return;
    }
    if (index == graph->count)
        graph->places[graph->count++] = to;
    from->next |= TS_BIT(index);
}

static bool visit(struct ts_code *code, struct graph *graph, unsigned index, uint64_t goal,
                  uint64_t address)
{
    struct node *node = &graph->nodes[index];
    struct ts_function function;
    if (!ts_function_at(code, graph->places[index].address, &function) || function.stub ||
        !ts_enters_at(code->image->abi, function.entry.address, graph->places[index].address)) {
        node->escapes = true;
        return true;
    }
    node->entry = function.entry.address;
    const struct ts_walked *walked = ts_walked(code, &function);
    if (!walked)
        return false;
    node->arrives = goal && ts_walked_row(walked, address);
    node->escapes = walked->jumps_away || walked->may_miss_cases || walked->switches ||
                    !ts_walked_row(walked, graph->places[index].address);
    for (uint32_t i = 0; i < walked->tail_callee_count; i++) {
        struct ts_place to = walked->tail_callees[i];
        uint64_t slot;
        if (to.address == goal ||
            (goal && ts_function_at(code, to.address, &function) && function.entry.address == goal))
            node->arrives = true;
        else if (ts_stub_slot(code, to, &slot))
            node->escapes = true;
        else
            add_edge(graph, node, to);
    }
    return true;
}

/* Those from which the goal may be reached. */
static uint32_t leading_there(const struct graph *graph)
{
    uint32_t leading = 0, before;
    do {
        before = leading;
        for (unsigned i = 0; i < graph->count; i++)
            if (graph->nodes[i].arrives || graph->nodes[i].escapes ||
                graph->nodes[i].next & leading)
                leading |= TS_BIT(i);
    } while (leading != before);
    return leading;
}

static void choose(const struct graph *graph, struct ts_route *route)
{
    uint32_t leading = leading_there(graph), passed = 0;
    route->possible = leading & 1;
    for (unsigned i = 0; i < graph->count; i++)
        route->found |= graph->nodes[i].arrives;
    for (unsigned index = 0; route->possible;) {
        const struct node *node = &graph->nodes[index];
        passed |= TS_BIT(index);
        if (node->entry)
            route->hops[route->hop_count++] = node->entry;
        if (node->arrives || node->escapes)
            return;
        uint32_t next = node->next & leading & ~passed;
        if (!next || next & (next - 1) || route->hop_count == TS_MAX_HOPS) {
            route->has_unnamed_hops = true;
            return;
        }
        index = (unsigned)__builtin_ctz(next);
    }
}

/* Most routes have one hop, and a look for that jump spares the walk of a large function. */
static bool jumps_straight_to(struct ts_code *code, const struct ts_function *function,
                              struct ts_place called, uint64_t goal)
{
    struct ts_jump_query query = {.into = {goal, goal + 1}};
    return goal && !function->stub && function->source != TS_FROM_CODE &&
           ts_enters_at(code->image->abi, function->entry.address, called.address) &&
           ts_jump_from(code, &query, function->body);
}

static bool find_route(struct ts_code *code, struct ts_place called, uint64_t goal,
                       uint64_t address, struct ts_route *route)
{
    struct ts_function function;
    if (!ts_function_at(code, called.address, &function)) {
        route->possible = true;
        return true;
    }
    if (function.entry.address == goal) {
        route->found = route->possible = true;
        return true;
    }
    if (jumps_straight_to(code, &function, called, goal)) {
        *route = (struct ts_route){
            .hops = {function.entry.address}, .hop_count = 1, .found = true, .possible = true};
        return true;
    }
    struct graph *graph = TS_NEW(code->scratch, struct graph, 1);
    if (!graph)
        return false;
    graph->places[graph->count++] = called;
    for (unsigned i = 0; i < graph->count; i++)
        if (!visit(code, graph, i, goal, address))
            return false;
    choose(graph, route);
    return true;
}

const struct ts_route *ts_route(struct ts_code *code, struct ts_place called, uint64_t function,
                                uint64_t address)
{
    uint64_t key = ts_hash(ts_hash(0, called.address), address);
    struct ts_route *route = (void *)ts_map_get(&code->routes, key);
    if (route)
        return route;
    size_t mark = code->scratch->used;
    route = TS_NEW(code->cache, struct ts_route, 1);
    bool made = route && find_route(code, called, function, address, route) &&
                ts_map_put(&code->routes, code->cache, key, (uintptr_t)route);
    code->scratch->used = mark;
    return made ? route : NULL;
}
