/* The deepest stack that each function of a call graph can reach. */
#pragma once

#include "depth/call_graph.h"

enum { TS_MAX_CAUSES = 8 };

struct ts_bound {
    uint64_t bytes;
    /* The next edge of the deepest path or, with no bound, of the shortest path to a cause. NULL at
     * the path's end. */
    const struct ts_depth_edge *next;
    uint32_t
        causes[TS_MAX_CAUSES]; /* Nodes that it can reach and that have no bound of their own. */
    unsigned cause_count;
};

/* One for each node, which the caller frees. It sets `unbounded` in a node of each recursion. */
struct ts_bound *ts_find_bounds(struct ts_call_graph *graph);
