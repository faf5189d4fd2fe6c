/* The strongly connected components of a graph, by Tarjan's search. It does not recurse. */
#pragma once

#include "base/intern.h"

#include <glib.h>

/* The far end of a node's edge number `*edge`, or of a later one. It moves `*edge` past that, and
 * gives TS_NONE once there are no more. */
typedef uint32_t ts_next_edge(const void *graph, uint32_t node, uint32_t *edge);

struct ts_components {
    /* By node: its component, or 0 if it has not been reached. An edge never leads to a component
     * with a greater number. */
    uint32_t *numbers;
    uint32_t count;

    /* Two orders of the nodes that have been reached: by component, and as the search left them. */
    uint32_t *members, *postorder;
    uint32_t reached;

    /* Private. */
    const void *graph;
    ts_next_edge *next_edge;
    struct ts_component_visit *visits;
    uint32_t *open, open_count, left_count;
};

struct ts_components ts_components_of(const void *graph, uint32_t node_count,
                                      ts_next_edge *next_edge);

/* Adds all that `start` leads to. */
void ts_components_search(struct ts_components *components, uint32_t start);

void ts_components_deinit(struct ts_components *components);
typedef struct ts_components ts_components;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_components, ts_components_deinit)
