/* Bounds are found for each strongly connected component, callees first. One in which some call
 * takes stack is a recursion. Any other is a loop of tail calls, and is as deep as its deepest way
 * out. */
#include "depth/bounds.h"

#include "base/components.h"

struct call_component {
    const uint32_t *members;
    uint32_t count;
    const uint32_t *numbers; /* By node, its component. */
};

static void add_cause(struct ts_bound *bound, uint32_t cause)
{
    for (unsigned i = 0; i < bound->cause_count; i++)
        if (bound->causes[i] == cause)
            return;
    if (bound->cause_count < TS_MAX_CAUSES)
        bound->causes[bound->cause_count++] = cause;
}

/* A call through a pointer is named first, since it is the one that --calls can rule out. */
static void mark_recursion(struct ts_call_graph *graph, struct call_component component)
{
    struct ts_depth_node *culprit = NULL;
    const struct ts_depth_edge *call = NULL;
    bool takes_stack = false;
    for (guint i = 0; i < component.count; i++) {
        struct ts_depth_node *node = ts_depth_node(graph, component.members[i]);
        for (guint j = 0; j < node->edges->len; j++) {
            const struct ts_depth_edge *edge = ts_depth_edge(node, j);
            if (component.numbers[edge->callee] != component.numbers[component.members[i]])
                continue;
            takes_stack |= edge->depth > 0;
            if (edge->callee == TS_ANY_FUNCTION ||
                (edge->depth && (!call || call->callee != TS_ANY_FUNCTION))) {
                culprit = node;
                call = edge;
            }
        }
    }
    if (!takes_stack || !culprit || culprit->unbounded)
        return;
    struct ts_depth_node *callee = ts_depth_node(graph, call->callee);
    g_autofree char *reason =
        call->callee == TS_ANY_FUNCTION ? g_strdup("is recursive if a pointer leads back to it; "
                                                   "list with --calls the targets of its call")
        : callee == culprit
            ? g_strdup("is recursive: it calls itself")
            : g_strdup_printf("is recursive: it calls %s", ts_depth_node_name(callee));
    culprit->unbounded = ts_depth_reason_at(culprit, reason, call->from);
}

static void bound_component(struct ts_call_graph *graph, struct call_component component,
                            struct ts_bound *bounds)
{
    struct ts_bound bound = {0};
    mark_recursion(graph, component);
    for (guint i = 0; i < component.count; i++) {
        const struct ts_depth_node *node = ts_depth_node(graph, component.members[i]);
        bound.bytes = MAX(bound.bytes, node->usage.frame);
        if (node->unbounded)
            add_cause(&bound, component.members[i]);
        for (guint j = 0; j < node->edges->len; j++) {
            const struct ts_depth_edge *edge = ts_depth_edge(node, j);
            const struct ts_bound *callee = &bounds[edge->callee];
            bound.bytes = MAX(bound.bytes, edge->depth + callee->bytes);
            for (unsigned k = 0; k < callee->cause_count; k++)
                add_cause(&bound, callee->causes[k]);
        }
    }
    for (guint i = 0; i < component.count; i++)
        bounds[component.members[i]] = bound;
}

struct reverse_edge {
    uint32_t caller;
    const struct ts_depth_edge *edge;
    struct reverse_edge *next;
};

/* Goes back from the nodes at which paths end, breadth first, so that no path goes round a loop. */
static void find_paths(const struct ts_call_graph *graph, struct ts_bound *bounds)
{
    guint count = graph->nodes->len, edges = 0, queued = 0;
    for (guint i = 0; i < count; i++)
        edges += ts_depth_node(graph, i)->edges->len;
    g_autofree struct reverse_edge *all = g_new(struct reverse_edge, edges);
    g_autofree struct reverse_edge **callers = g_new0(struct reverse_edge *, count);
    g_autofree uint32_t *queue = g_new(uint32_t, count);
    g_autofree bool *has_path = g_new0(bool, count);
    for (uint32_t i = 0; i < count; i++) {
        const struct ts_depth_node *node = ts_depth_node(graph, i);
        for (guint j = 0; j < node->edges->len; j++) {
            const struct ts_depth_edge *edge = ts_depth_edge(node, j);
            all[--edges] = (struct reverse_edge){i, edge, callers[edge->callee]};
            callers[edge->callee] = &all[edges];
        }
        has_path[i] =
            bounds[i].cause_count ? node->unbounded != NULL : bounds[i].bytes == node->usage.frame;
        if (has_path[i])
            queue[queued++] = i;
    }
    for (guint done = 0; done < queued; done++) {
        const struct ts_bound *callee = &bounds[queue[done]];
        for (const struct reverse_edge *in = callers[queue[done]]; in; in = in->next) {
            struct ts_bound *caller = &bounds[in->caller];
            if (has_path[in->caller] ||
                (caller->cause_count ? !callee->cause_count
                                     : caller->bytes != in->edge->depth + callee->bytes))
                continue;
            has_path[in->caller] = true;
            caller->next = in->edge;
            queue[queued++] = in->caller;
        }
    }
}

static uint32_t next_callee(const void *graph, uint32_t caller, uint32_t *edge)
{
    const struct ts_depth_node *node = ts_depth_node(graph, caller);
    return *edge < node->edges->len ? ts_depth_edge(node, (*edge)++)->callee : TS_NONE;
}

struct ts_bound *ts_find_bounds(struct ts_call_graph *graph)
{
    guint count = graph->nodes->len;
    g_auto(ts_components) components = ts_components_of(graph, count, next_callee);
    for (uint32_t i = 0; i < count; i++)
        ts_components_search(&components, i);

    struct ts_bound *bounds = g_new0(struct ts_bound, count);
    const uint32_t *members = components.members, *numbers = components.numbers;
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && numbers[members[end]] == numbers[members[first]])
            end++;
        bound_component(graph, (struct call_component){members + first, end - first, numbers},
                        bounds);
    }
    find_paths(graph, bounds);
    return bounds;
}
