#include "profile/convert.h"

#include "profile/graph.h"
#include "profile/preorder.h"

/* Paths through a graph are exponentially many. Those below this share of the total are [other]. */
enum { FINEST_SHARE = 20000, FINEST_SHARE_OF_THREAD = 200 };

struct pending {
    uint32_t parent, function;
    uint64_t weight;
    double flow;
};

struct estimate {
    struct ts_profile *profile;
    struct ts_column *weights;
    const struct ts_graph *graph;
    double *function_flows; /* Its self cost, and its part of all that it calls. */
    double *edge_flows;     /* 0 for an edge that closes a cycle. */
    double *root_flows;     /* What no caller accounts for. */
    uint64_t finest;
    uint32_t other; /* The location of [other]. */
    GArray *work;   /* struct pending */
};

uint32_t ts_profile_function_location(struct ts_profile *profile, uint32_t function,
                                      enum ts_location_kind kind)
{
    const struct ts_profile_function *entry = &profile->functions.items[function];
    struct ts_location location = {
        0, entry->module, kind,
        ts_profile_frame(profile, TS_NONE, function, entry->file, entry->line)};
    return ts_intern(&profile->locations, &location, frame);
}

static void find_flows(struct estimate *estimate)
{
    const struct ts_graph *graph = estimate->graph;
    uint32_t count = estimate->profile->functions.count;
    g_autofree uint32_t *order = ts_graph_callers_first(graph), *place = g_new(uint32_t, count);
    g_autofree double *called_for = g_new0(double, count), *all_in = g_new0(double, count);
    for (uint32_t i = 0; i < graph->count; i++)
        place[order[i]] = i;
    for (const struct ts_edge *edge = graph->edges; edge < graph->edges + graph->edge_count;
         edge++) {
        all_in[edge->callee] += (double)edge->inclusive;
        if (place[edge->caller] < place[edge->callee])
            called_for[edge->callee] += (double)edge->inclusive;
    }
    g_autofree double *unit_flows = g_new(double, count); /* For each unit of an arc's cost. */
    for (uint32_t i = graph->count; i--;) {
        uint32_t at = order[i];
        const struct ts_graph_function *function = &graph->functions[at];
        double flow = (double)function->self;
        for (uint32_t e = function->first_edge; e < function->first_edge + function->edge_count;
             e++)
            if (place[graph->edges[e].callee] > i)
                flow += estimate->edge_flows[e] =
                    unit_flows[graph->edges[e].callee] * (double)graph->edges[e].inclusive;
        double as_root = MAX((double)function->inclusive - all_in[at], 0);
        unit_flows[at] = called_for[at] > 0 ? flow / (called_for[at] + as_root) : 0;
        estimate->root_flows[at] = called_for[at] > 0 ? unit_flows[at] * as_root : flow;
        estimate->function_flows[at] = flow;
    }
}

/* Hands out a whole weight in proportion to flows, rounding so that the parts add up to it. */
struct division {
    uint32_t node;
    uint64_t weight_left;
    double flow_left;
};

static uint64_t take_part(struct division *division, double flow)
{
    uint64_t part = division->weight_left;
    if (flow < division->flow_left)
        part = MIN(part, (uint64_t)((double)part * (flow / division->flow_left) + 0.5));
    division->weight_left -= part;
    division->flow_left -= flow;
    return part;
}

static void give_part(struct estimate *estimate, struct division *division, uint32_t function,
                      double flow)
{
    struct ts_profile *profile = estimate->profile;
    struct pending child = {division->node, function, flow > 0 ? take_part(division, flow) : 0,
                            estimate->function_flows[function]};
    if (child.weight > estimate->finest)
        g_array_append_val(estimate->work, child);
    else if (child.weight)
        ts_column_add(estimate->weights, ts_profile_child(profile, division->node, estimate->other),
                      child.weight);
}

static void expand(struct estimate *estimate, struct pending pending)
{
    struct ts_profile *profile = estimate->profile;
    const struct ts_graph_function *function = &estimate->graph->functions[pending.function];
    uint32_t location = ts_profile_function_location(profile, pending.function, function->kind);
    struct division division = {ts_profile_child(profile, pending.parent, location), pending.weight,
                                pending.flow};
    for (uint32_t e = function->first_edge; e < function->first_edge + function->edge_count; e++)
        give_part(estimate, &division, estimate->graph->edges[e].callee, estimate->edge_flows[e]);
    ts_column_add(estimate->weights, division.node, division.weight_left);
}

static void estimate_thread(struct ts_profile *profile, struct ts_metric *metric, uint32_t thread,
                            const struct ts_graph_rows *rows, uint64_t finest)
{
    uint32_t other = ts_profile_marker(profile, TS_OTHER);
    g_auto(ts_graph) graph = ts_graph_of_rows(profile, metric, rows);
    g_autofree double *function_flows = g_new0(double, profile->functions.count);
    g_autofree double *root_flows = g_new0(double, profile->functions.count);
    g_autofree double *edge_flows = g_new0(double, graph.edge_count);
    g_autoptr(GArray) work = g_array_new(FALSE, FALSE, sizeof(struct pending));
    struct estimate estimate = {profile,
                                &metric->weights,
                                &graph,
                                function_flows,
                                edge_flows,
                                root_flows,
                                MIN(finest, graph.total / FINEST_SHARE_OF_THREAD),
                                other,
                                work};
    find_flows(&estimate);

    struct division roots = {ts_profile_thread(profile, thread)->root, graph.total, 0};
    uint32_t largest = graph.count ? graph.ranking[0] : 0;
    for (uint32_t i = 0; i < graph.count; i++) {
        roots.flow_left += root_flows[graph.ranking[i]];
        if (root_flows[graph.ranking[i]] > root_flows[largest])
            largest = graph.ranking[i];
    }
    for (uint32_t i = 0; i < graph.count; i++)
        if (graph.ranking[i] != largest)
            give_part(&estimate, &roots, graph.ranking[i], root_flows[graph.ranking[i]]);
    if (graph.count)
        give_part(&estimate, &roots, largest, G_MAXDOUBLE);
    while (work->len) {
        struct pending pending = g_array_index(work, struct pending, work->len - 1);
        g_array_set_size(work, work->len - 1);
        expand(&estimate, pending);
    }
}

static uint32_t leading_rows(const struct ts_keyed *rows, uint32_t count, uint64_t thread)
{
    uint32_t leading = 0;
    while (leading < count && rows[leading].key == thread)
        leading++;
    return leading;
}

void ts_profile_estimate_stacks(struct ts_profile *profile, enum ts_metric_choice choice)
{
    uint32_t cost_count = profile->costs.count, arc_count = profile->arcs.count;
    g_autofree struct ts_keyed *costs = g_new(struct ts_keyed, cost_count + 1);
    g_autofree struct ts_keyed *arcs = g_new(struct ts_keyed, arc_count + 1);
    for (uint32_t i = 0; i < cost_count; i++)
        costs[i] = (struct ts_keyed){profile->costs.items[i].thread, i};
    for (uint32_t i = 0; i < arc_count; i++)
        arcs[i] = (struct ts_keyed){profile->arcs.items[i].thread, i};
    ts_sort_items(costs, cost_count, sizeof *costs);
    ts_sort_items(arcs, arc_count, sizeof *arcs);
    uint32_t unknown = ts_profile_add_thread(profile, 0, 0, NULL, NULL);
    TS_EACH_METRIC (metric, profile) {
        if (choice == TS_SHOWN_METRIC && metric != ts_shown_metric(profile))
            continue;
        uint64_t finest = ts_metric_total(profile, metric) / FINEST_SHARE;
        for (uint32_t cost = 0, arc = 0; cost < cost_count;) {
            uint32_t thread = costs[cost].key;
            while (arc < arc_count && arcs[arc].key < thread)
                arc++;
            struct ts_graph_rows rows = {costs + cost, arcs + arc,
                                         leading_rows(costs + cost, cost_count - cost, thread),
                                         leading_rows(arcs + arc, arc_count - arc, thread)};
            estimate_thread(profile, metric, thread == TS_NONE ? unknown : thread, &rows, finest);
            cost += rows.cost_count;
        }
    }
    profile->run.stacks_estimated = true;
}

uint32_t ts_profile_isolate_frame(struct ts_profile *profile, uint32_t location, uint32_t frame)
{
    struct ts_location alone = profile->locations.items[location];
    struct ts_profile_frame source = profile->frames.items[frame];
    if (source.depth)
        alone.kind = TS_LOCATION_INLINED;
    alone.frame = ts_profile_frame(profile, TS_NONE, source.function, source.file, source.line);
    return ts_intern(&profile->locations, &alone, frame);
}

/* An arc has the cost of all that is under a node. */
struct outermost_call {
    uint32_t arc, node;
};

struct reduction {
    struct ts_profile *profile;
    struct ts_preorder tree;
    uint32_t *seen_until; /* By function. */
    GArray *outermost;    /* struct outermost_call */
};

/* Adds the arcs from `site` to `frame`, through the frames outside it. Returns its location. */
static uint32_t add_arcs_to(struct reduction *reduction, uint32_t index, uint32_t site,
                            uint32_t frame)
{
    struct ts_profile *profile = reduction->profile;
    const struct ts_context *context = &reduction->tree.contexts[index];
    struct ts_profile_frame source = profile->frames.items[frame];
    if (source.depth)
        site = add_arcs_to(reduction, index, site, source.outer);
    uint32_t location = ts_profile_isolate_frame(profile, context->location, frame);
    bool outermost =
        ts_is_outermost(&reduction->tree, index, &reduction->seen_until[source.function]);
    if (site != TS_NONE) {
        uint32_t target = ts_profile_function_location(profile, source.function,
                                                       profile->locations.items[location].kind);
        struct ts_arc arc = {.thread = TS_NONE,
                             .site = site,
                             .target = target,
                             .is_tail = profile->locations.items[site].kind == TS_LOCATION_TAIL};
        struct outermost_call call = {ts_profile_arc(profile, arc), context->node};
        if (outermost)
            g_array_append_val(reduction->outermost, call);
    }
    return location;
}

/* Uses up the metric's weights. `costs` is by node. */
static void reduce_metric(const struct reduction *reduction, struct ts_metric *metric,
                          const uint32_t *costs)
{
    const struct ts_node *nodes = reduction->profile->nodes.items;
    struct ts_column *totals = &metric->weights;
    ts_column_add_mapped(&metric->costs, totals, costs);
    for (uint32_t i = MIN(totals->count, reduction->profile->nodes.count); i--;)
        if (nodes[i].parent != TS_NONE)
            totals->items[nodes[i].parent] += totals->items[i];
    for (unsigned i = 0; i < reduction->outermost->len; i++) {
        struct outermost_call call = g_array_index(reduction->outermost, struct outermost_call, i);
        ts_column_add(&metric->arcs, call.arc, ts_column_at(totals, call.node));
    }
}

void ts_profile_reduce_to_graph(struct ts_profile *profile)
{
    uint32_t unknown = ts_profile_unknown(profile);
    g_auto(ts_preorder) tree = ts_preorder_of_all(profile);
    g_autofree uint32_t *seen_until = g_new0(uint32_t, profile->functions.count);
    g_autofree uint32_t *sites = g_new(uint32_t, tree.max_depth + 1);
    g_autofree uint32_t *costs = g_new(uint32_t, profile->nodes.count);
    g_autofree bool *is_end = ts_stack_ends(profile, NULL);
    g_autoptr(GArray) outermost = g_array_new(FALSE, FALSE, sizeof(struct outermost_call));
    struct reduction reduction = {profile, tree, seen_until, outermost};
    sites[0] = TS_NONE;
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        uint32_t depth = context->depth;
        if (depth)
            sites[depth] = add_arcs_to(&reduction, i, sites[depth - 1],
                                       profile->locations.items[context->location].frame);
        if (is_end[context->node])
            costs[context->node] =
                ts_profile_cost(profile, TS_NONE, depth ? sites[depth] : unknown);
    }
    TS_EACH_METRIC (metric, profile)
        reduce_metric(&reduction, metric, costs);
    ts_profile_clear_stacks(profile);
    profile->run.calls_unknown = true;
}
