/* Tarjan's algorithm gives the strongly connected components, callees first. One in which some call
 * takes stack is a recursion. Any other is a loop of tail calls, and is as deep as its deepest way
 * out. */
#include "depth/bounds.h"

struct search_mark {
    uint32_t order, lowest; /* 0 until it is reached. */
    uint32_t next_edge;
    uint32_t component; /* The order of its first node, once it is complete. */
};

struct component_search {
    struct ts_call_graph *graph;
    struct ts_bound *bounds;
    struct search_mark *marks;
    GArray *open; /* Nodes whose component is not complete. */
    uint32_t reached;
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
static void mark_recursion(struct component_search *search, const uint32_t *members, guint count)
{
    struct ts_depth_node *culprit = NULL;
    const struct ts_depth_edge *call = NULL;
    bool takes_stack = false;
    for (guint i = 0; i < count; i++) {
        struct ts_depth_node *node = ts_depth_node(search->graph, members[i]);
        for (guint j = 0; j < node->edges->len; j++) {
            const struct ts_depth_edge *edge = ts_depth_edge(node, j);
            if (search->marks[edge->callee].component != search->marks[members[i]].component)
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
    struct ts_depth_node *callee = ts_depth_node(search->graph, call->callee);
    g_autofree char *reason =
        call->callee == TS_ANY_FUNCTION ? g_strdup("is recursive if a pointer leads back to it; "
                                                   "list with --calls the targets of its call")
        : callee == culprit
            ? g_strdup("is recursive: it calls itself")
            : g_strdup_printf("is recursive: it calls %s", ts_depth_node_name(callee));
    culprit->unbounded = ts_depth_reason_at(culprit, reason, call->from);
}

static void complete(struct component_search *search, const uint32_t *members, guint count)
{
    struct ts_bound bound = {0};
    mark_recursion(search, members, count);
    for (guint i = 0; i < count; i++) {
        const struct ts_depth_node *node = ts_depth_node(search->graph, members[i]);
        bound.bytes = MAX(bound.bytes, node->usage.frame);
        if (node->unbounded)
            add_cause(&bound, members[i]);
        for (guint j = 0; j < node->edges->len; j++) {
            const struct ts_depth_edge *edge = ts_depth_edge(node, j);
            const struct ts_bound *callee = &search->bounds[edge->callee];
            bound.bytes = MAX(bound.bytes, edge->depth + callee->bytes);
            for (unsigned k = 0; k < callee->cause_count; k++)
                add_cause(&bound, callee->causes[k]);
        }
    }
    for (guint i = 0; i < count; i++)
        search->bounds[members[i]] = bound;
}

static void reach(struct component_search *search, GArray *path, uint32_t node)
{
    search->marks[node].order = search->marks[node].lowest = ++search->reached;
    g_array_append_val(path, node);
    g_array_append_val(search->open, node);
}

static void leave(struct component_search *search, uint32_t node)
{
    const struct search_mark *mark = &search->marks[node];
    const uint32_t *open = (const uint32_t *)search->open->data;
    guint first = search->open->len;
    if (mark->lowest != mark->order)
        return;
    do
        search->marks[open[--first]].component = mark->order;
    while (open[first] != node);
    complete(search, open + first, search->open->len - first);
    g_array_set_size(search->open, first);
}

static void search_from(struct component_search *search, GArray *path, uint32_t start)
{
    for (reach(search, path, start); path->len;) {
        uint32_t index = g_array_index(path, uint32_t, path->len - 1);
        const struct ts_depth_node *node = ts_depth_node(search->graph, index);
        struct search_mark *mark = &search->marks[index];
        if (mark->next_edge == node->edges->len) {
            leave(search, index);
            g_array_set_size(path, path->len - 1);
            continue;
        }
        uint32_t callee = ts_depth_edge(node, mark->next_edge)->callee;
        if (!search->marks[callee].order) {
            reach(search, path, callee);
            continue;
        }
        if (!search->marks[callee].component)
            mark->lowest = MIN(mark->lowest, search->marks[callee].lowest);
        mark->next_edge++;
    }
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

struct ts_bound *ts_find_bounds(struct ts_call_graph *graph)
{
    guint count = graph->nodes->len;
    g_autofree struct search_mark *marks = g_new0(struct search_mark, count);
    g_autoptr(GArray) open = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(uint32_t));
    struct component_search search = {graph, g_new0(struct ts_bound, count), marks, open, 0};
    for (uint32_t i = 0; i < count; i++)
        if (!marks[i].order)
            search_from(&search, path, i);
    find_paths(graph, search.bounds);
    return search.bounds;
}
