#include "profile/graph.h"

#include "base/components.h"
#include "profile/preorder.h"

typedef TS_INTERNED(struct ts_edge) edge_set;

static struct ts_edge *edge_between(edge_set *edges, uint32_t caller, uint32_t callee)
{
    struct ts_edge edge = {.caller = caller, .callee = callee};
    uint32_t index = ts_intern(edges, &edge, callee);
    return &edges->items[index];
}

static struct ts_graph_function *note_function(struct ts_graph *graph, uint32_t index,
                                               uint32_t kind)
{
    struct ts_graph_function *function = &graph->functions[index];
    if (!function->present || function->kind == TS_LOCATION_INLINED)
        function->kind = kind == TS_LOCATION_TAIL ? TS_LOCATION_NATIVE : kind;
    function->present = true;
    return function;
}

static void add_context_edge(const struct ts_profile *profile, const struct ts_preorder *tree,
                             uint32_t index, const struct ts_profile_frame *frame, edge_set *edges)
{
    const struct ts_context *context = &tree->contexts[index];
    const struct ts_profile_frame *caller = ts_outer_frame(profile, frame);
    bool is_inlined =
        caller || profile->locations.items[context->location].kind == TS_LOCATION_INLINED;
    bool is_tail = false;
    if (!caller) {
        if (context->depth == 1)
            return;
        uint32_t site = tree->contexts[context->parent].location;
        caller = ts_location_frame(profile, site);
        is_tail = profile->locations.items[site].kind == TS_LOCATION_TAIL;
    }
    struct ts_edge *edge = edge_between(edges, caller->function, frame->function);
    edge->is_inlined |= is_inlined;
    edge->is_tail |= is_tail;
    edge->is_plain |= !is_tail && !is_inlined;
    if (ts_is_outermost(tree, index, &edge->seen_until))
        edge->inclusive += context->total;
}

static void add_stacks(struct ts_graph *graph, edge_set *edges)
{
    const struct ts_profile *profile = graph->profile;
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    g_autofree uint32_t *seen_until = g_new0(uint32_t, profile->functions.count);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        if (!context->depth)
            continue;
        uint32_t kind = profile->locations.items[context->location].kind;
        const struct ts_profile_frame *frame = ts_location_frame(profile, context->location);
        graph->functions[frame->function].self += context->self;
        for (; frame; frame = ts_outer_frame(profile, frame)) {
            struct ts_graph_function *function =
                note_function(graph, frame->function, frame->depth ? TS_LOCATION_INLINED : kind);
            if (ts_is_outermost(&tree, i, &seen_until[frame->function]))
                function->inclusive += context->total;
            if (edges)
                add_context_edge(profile, &tree, i, frame, edges);
        }
    }
}

static uint32_t note_function_at(struct ts_graph *graph, uint32_t location)
{
    uint32_t function = ts_location_function(graph->profile, location);
    note_function(graph, function, graph->profile->locations.items[location].kind);
    return function;
}

static uint64_t add_up_to(uint64_t limit, uint64_t a, uint64_t b)
{
    return MIN(limit, a + MIN(limit, b));
}

static void add_arc(struct ts_graph *graph, const struct ts_arc *arc, uint64_t inclusive,
                    edge_set *edges)
{
    struct ts_edge *edge = edge_between(edges, note_function_at(graph, arc->site),
                                        note_function_at(graph, arc->target));
    struct ts_graph_function *callee = &graph->functions[edge->callee];
    edge->is_tail |= arc->is_tail;
    edge->is_plain |= !arc->is_tail;
    edge->calls = add_up_to(TS_MAX_TOTAL, edge->calls, arc->calls);
    edge->tail_calls = add_up_to(TS_MAX_TOTAL, edge->tail_calls, arc->is_tail ? arc->calls : 0);
    callee->calls = add_up_to(TS_MAX_TOTAL, callee->calls, arc->calls);
    if (edge->caller != edge->callee)
        edge->inclusive = add_up_to(graph->total, edge->inclusive, inclusive);
}

static void add_rows(struct ts_graph *graph, const struct ts_metric *metric,
                     const struct ts_graph_rows *rows, edge_set *edges)
{
    const struct ts_profile *profile = graph->profile;
    for (uint32_t i = 0; i < (rows ? rows->cost_count : profile->costs.count); i++) {
        uint32_t row = rows ? rows->costs[i].index : i;
        uint64_t self = ts_column_at(&metric->costs, row);
        graph->functions[note_function_at(graph, profile->costs.items[row].location)].self += self;
        graph->total += self;
    }
    for (uint32_t i = 0; i < (rows ? rows->arc_count : profile->arcs.count); i++) {
        uint32_t row = rows ? rows->arcs[i].index : i;
        add_arc(graph, &profile->arcs.items[row], ts_column_at(&metric->arcs, row), edges);
    }
}

/* The sorts are stable, so the last key decides first. */
static void adopt_edges(struct ts_graph *graph, edge_set *edges)
{
    uint32_t count = graph->edge_count = edges->count;
    graph->edges = g_new0(struct ts_edge, count + 1);
    g_autofree struct ts_keyed *order = g_new(struct ts_keyed, count + 1);
    for (uint32_t i = 0; i < count; i++)
        order[i] = (struct ts_keyed){edges->items[i].callee, i};
    ts_sort_items(order, count, sizeof *order);
    for (uint32_t i = 0; i < count; i++)
        order[i].key = ~edges->items[order[i].index].inclusive;
    ts_sort_items(order, count, sizeof *order);
    for (uint32_t i = 0; i < count; i++)
        order[i].key = edges->items[order[i].index].caller;
    ts_sort_items(order, count, sizeof *order);
    for (uint32_t i = 0; i < count; i++)
        graph->edges[i] = edges->items[order[i].index];
    ts_intern_deinit(&edges->table);
    for (uint32_t i = count; i--;) {
        struct ts_graph_function *caller = &graph->functions[graph->edges[i].caller];
        caller->first_edge = i;
        caller->edge_count++;
    }
}

static const struct ts_edge *edge_from(const struct ts_graph *graph, uint32_t caller,
                                       uint32_t number)
{
    const struct ts_graph_function *function = &graph->functions[caller];
    return number < function->edge_count ? &graph->edges[function->first_edge + number] : NULL;
}

static uint32_t next_callee(const void *graph, uint32_t caller, uint32_t *number)
{
    const struct ts_edge *edge = edge_from(graph, caller, (*number)++);
    return edge ? edge->callee : TS_NONE;
}

/* A caller's edges are in the order of their costs. */
static uint32_t next_costly_callee(const void *graph, uint32_t caller, uint32_t *number)
{
    const struct ts_edge *edge = edge_from(graph, caller, (*number)++);
    return edge && edge->inclusive ? edge->callee : TS_NONE;
}

/* It starts from the roots, so that a cycle is entered where the program entered it. */
static struct ts_components search_graph(const struct ts_graph *graph, ts_next_edge *next)
{
    uint32_t count = graph->profile->functions.count;
    g_autofree bool *called = g_new0(bool, count);
    struct ts_components components = ts_components_of(graph, count, next);
    for (uint32_t i = 0; i < graph->edge_count; i++)
        called[graph->edges[i].callee] |= graph->edges[i].inclusive > 0;
    for (int roots_only = 1; roots_only >= 0; roots_only--)
        for (uint32_t i = 0; i < count; i++)
            if (graph->functions[i].present && !(roots_only && called[i]))
                ts_components_search(&components, i);
    return components;
}

static uint32_t number_cycles(struct ts_graph *graph)
{
    g_auto(ts_components) components = search_graph(graph, next_callee);
    g_autofree uint32_t *cycle_of_component = g_new0(uint32_t, components.count + 1);
    uint32_t count = 0;
    for (uint32_t i = 0; i < graph->edge_count; i++) {
        uint32_t component = components.numbers[graph->edges[i].caller];
        if (component != components.numbers[graph->edges[i].callee])
            continue;
        if (!cycle_of_component[component])
            cycle_of_component[component] = ++count;
        graph->functions[graph->edges[i].caller].cycle = cycle_of_component[component];
    }
    return count;
}

uint32_t *ts_graph_callers_first(const struct ts_graph *graph)
{
    g_auto(ts_components) components = search_graph(graph, next_costly_callee);
    uint32_t *order = g_new(uint32_t, graph->count);
    for (uint32_t i = 0; i < graph->count; i++)
        order[i] = components.postorder[graph->count - 1 - i];
    return order;
}

/* What comes into a function or cycle, and what it spends itself or passes on. */
struct balance {
    uint64_t in, out;
};

/* What a function was called for and what it spent differ where it was also a root, or a file's
 * arcs are incomplete; the greater is right. In a cycle, though, its arcs out count an inner
 * activation again, and in some files so do the arcs in. There the whole cycle's cost is a bound.
 */
static void sum_inclusive_costs(struct ts_graph *graph, uint32_t cycle_count)
{
    uint32_t count = graph->profile->functions.count;
    uint64_t total = graph->total;
    g_autofree struct balance *own = g_new0(struct balance, count);
    g_autofree struct balance *cycles = g_new0(struct balance, cycle_count + 1);
    g_autofree uint32_t *members = g_new0(uint32_t, cycle_count + 1);
    for (uint32_t i = 0; i < count; i++) {
        own[i].out = graph->functions[i].self;
        cycles[graph->functions[i].cycle].out += graph->functions[i].self;
        members[graph->functions[i].cycle]++;
    }
    for (const struct ts_edge *edge = graph->edges; edge < graph->edges + graph->edge_count;
         edge++) {
        own[edge->caller].out = add_up_to(total, own[edge->caller].out, edge->inclusive);
        own[edge->callee].in = add_up_to(total, own[edge->callee].in, edge->inclusive);
        if (ts_edge_is_in_cycle(graph, edge))
            continue;
        struct balance *from = &cycles[graph->functions[edge->caller].cycle];
        struct balance *to = &cycles[graph->functions[edge->callee].cycle];
        from->out = add_up_to(total, from->out, edge->inclusive);
        to->in = add_up_to(total, to->in, edge->inclusive);
    }
    for (uint32_t i = 0; i < count; i++) {
        struct ts_graph_function *function = &graph->functions[i];
        const struct balance *cycle = &cycles[function->cycle];
        if (!function->cycle || members[function->cycle] == 1)
            function->inclusive = MAX(own[i].in, own[i].out);
        else
            function->inclusive = MIN(own[i].in >= MAX(function->self, 1) ? own[i].in : own[i].out,
                                      MAX(cycle->in, cycle->out));
    }
}

static int compare_by_inclusive(const void *left, const void *right, void *context)
{
    const struct ts_graph *graph = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    const struct ts_profile_function *names = graph->profile->functions.items;
    int order = TS_FALLING(graph->functions[a].inclusive, graph->functions[b].inclusive);
    if (!order)
        order = strcmp(names[a].name, names[b].name);
    return order ? order : TS_FALLING(b, a);
}

static int compare_by_self(const void *left, const void *right, void *context)
{
    const struct ts_graph *graph = context;
    int order = TS_FALLING(graph->functions[*(const uint32_t *)left].self,
                           graph->functions[*(const uint32_t *)right].self);
    return order ? order : compare_by_inclusive(left, right, context);
}

void ts_graph_rank_by_inclusive(struct ts_graph *graph)
{
    g_qsort_with_data(graph->ranking, (int)graph->count, sizeof *graph->ranking,
                      compare_by_inclusive, graph);
}

static int compare_by_calls(const void *left, const void *right, void *context)
{
    const struct ts_graph *graph = context;
    int order = TS_FALLING(graph->functions[*(const uint32_t *)left].calls,
                           graph->functions[*(const uint32_t *)right].calls);
    return order ? order : compare_by_self(left, right, context);
}

void ts_graph_rank_by_calls(struct ts_graph *graph)
{
    g_qsort_with_data(graph->ranking, (int)graph->count, sizeof *graph->ranking, compare_by_calls,
                      graph);
}

static struct ts_graph empty_graph(const struct ts_profile *profile)
{
    return (struct ts_graph){
        .profile = profile,
        .functions = g_new0(struct ts_graph_function, profile->functions.count + 1),
        .ranking = g_new(uint32_t, profile->functions.count + 1),
    };
}

static void rank_by_self(struct ts_graph *graph)
{
    for (uint32_t i = 0; i < graph->profile->functions.count; i++)
        if (graph->functions[i].present)
            graph->ranking[graph->count++] = i;
    g_qsort_with_data(graph->ranking, (int)graph->count, sizeof *graph->ranking, compare_by_self,
                      graph);
}

struct ts_graph ts_graph_of_rows(const struct ts_profile *profile, const struct ts_metric *metric,
                                 const struct ts_graph_rows *rows)
{
    struct ts_graph graph = empty_graph(profile);
    graph.has_calls = !profile->run.calls_unknown;
    edge_set edges = {0};
    add_rows(&graph, metric, rows, &edges);
    adopt_edges(&graph, &edges);
    sum_inclusive_costs(&graph, number_cycles(&graph));
    rank_by_self(&graph);
    return graph;
}

struct ts_graph ts_graph_of(const struct ts_profile *profile, enum ts_graph_parts parts)
{
    if (ts_profile_has_graph(profile))
        return ts_graph_of_rows(profile, ts_shown_metric(profile), NULL);
    struct ts_graph graph = empty_graph(profile);
    graph.total = ts_profile_total(profile);
    edge_set edges = {0};
    add_stacks(&graph, parts == TS_WITH_EDGES ? &edges : NULL);
    adopt_edges(&graph, &edges);
    if (graph.edge_count)
        number_cycles(&graph);
    rank_by_self(&graph);
    return graph;
}

void ts_graph_deinit(struct ts_graph *graph)
{
    g_free(graph->functions);
    g_free(graph->ranking);
    g_free(graph->edges);
}
