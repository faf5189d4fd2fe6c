#include "base/components.h"

struct ts_component_visit {
    uint32_t order,
        lowest; /* From 1. The second is the least of the open nodes that it leads to. */
    uint32_t parent, edge;
};

struct ts_components ts_components_of(const void *graph, uint32_t node_count,
                                      ts_next_edge *next_edge)
{
    return (struct ts_components){.numbers = g_new0(uint32_t, node_count),
                                  .members = g_new0(uint32_t, node_count),
                                  .postorder = g_new0(uint32_t, node_count),
                                  .graph = graph,
                                  .next_edge = next_edge,
                                  .visits = g_new0(struct ts_component_visit, node_count),
                                  .open = g_new0(uint32_t, node_count)};
}

static void enter(struct ts_components *components, uint32_t node, uint32_t parent)
{
    uint32_t order = ++components->reached;
    components->visits[node] = (struct ts_component_visit){order, order, parent, 0};
    components->open[components->open_count++] = node;
}

/* The open nodes from `node` on are one component. */
static void close_component(struct ts_components *components, uint32_t node)
{
    uint32_t first = components->open_count, closed = components->reached - first;
    components->count++;
    while (!components->numbers[node])
        components->numbers[components->open[--first]] = components->count;
    memcpy(components->members + closed, components->open + first,
           (components->open_count - first) * sizeof *components->open);
    components->open_count = first;
}

/* Returns its parent. */
static uint32_t leave(struct ts_components *components, uint32_t node)
{
    const struct ts_component_visit *visit = &components->visits[node];
    components->postorder[components->left_count++] = node;
    if (visit->lowest == visit->order)
        close_component(components, node);
    else
        components->visits[visit->parent].lowest =
            MIN(components->visits[visit->parent].lowest, visit->lowest);
    return visit->parent;
}

void ts_components_search(struct ts_components *components, uint32_t start)
{
    if (components->visits[start].order)
        return;
    enter(components, start, TS_NONE);
    for (uint32_t node = start; node != TS_NONE;) {
        struct ts_component_visit *visit = &components->visits[node];
        uint32_t next = components->next_edge(components->graph, node, &visit->edge);
        if (next == TS_NONE) {
            node = leave(components, node);
        } else if (!components->visits[next].order) {
            enter(components, next, node);
            node = next;
        } else if (!components->numbers[next]) {
            visit->lowest = MIN(visit->lowest, components->visits[next].order);
        }
    }
}

void ts_components_deinit(struct ts_components *components)
{
    g_free(components->numbers);
    g_free(components->members);
    g_free(components->postorder);
    g_free(components->visits);
    g_free(components->open);
}
