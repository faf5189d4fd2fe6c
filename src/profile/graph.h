/* Costs by function and by pair of caller and callee, from an exact call graph if the profile has
 * one, and otherwise from its stacks. No inclusive cost exceeds the total. */
#pragma once

#include "base/sort.h"
#include "profile/profile.h"

struct ts_graph_function {
    uint64_t self, inclusive, calls;
    uint32_t cycle; /* The same number, from 1, in functions that call each other. Otherwise 0. */
    uint32_t kind;  /* enum ts_location_kind. Inlined only if it is never seen otherwise. */
    bool present;   /* The profile's table also has functions that nothing refers to. */
    uint32_t first_edge, edge_count; /* Those that leave it. */
};

struct ts_edge {
    uint32_t caller, callee;

    uint64_t calls, tail_calls; /* The second are among the first. */
    /* In stacks, the weight of those that have this edge. In an exact graph, the cost of the calls
     * that were the callee's outermost. */
    uint64_t inclusive;
    bool is_tail, is_inlined, is_plain; /* Some of it is. */
    uint32_t seen_until;                /* Private. */
};

struct ts_graph {
    const struct ts_profile *profile;
    uint64_t total;
    bool has_calls;

    struct ts_graph_function *functions; /* Indexed as the profile's. */
    uint32_t *ranking;                   /* The present ones, by falling self and inclusive cost. */
    uint32_t count;                      /* Of those. */

    struct ts_edge *edges; /* By caller, then by falling cost. */
    uint32_t edge_count;
};

enum ts_graph_parts { TS_FUNCTIONS_ONLY, TS_WITH_EDGES };

/* From stacks, cycles are known only with the edges. */
struct ts_graph ts_graph_of(const struct ts_profile *profile, enum ts_graph_parts parts);
/* Some rows of an exact call graph. */
struct ts_graph_rows {
    const struct ts_keyed *costs, *arcs;
    uint32_t cost_count, arc_count;
};

/* Of the exact call graph, in any metric. `rows` may be NULL for all. */
struct ts_graph ts_graph_of_rows(const struct ts_profile *profile, const struct ts_metric *metric,
                                 const struct ts_graph_rows *rows);

void ts_graph_deinit(struct ts_graph *graph);

typedef struct ts_graph ts_graph;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_graph, ts_graph_deinit)

/* Sorts `ranking` by falling inclusive cost. */
void ts_graph_rank_by_inclusive(struct ts_graph *graph);

/* Sorts `ranking` by falling calls. */
void ts_graph_rank_by_calls(struct ts_graph *graph);

/* The `count` present functions, callers first: an edge with a cost goes backwards in this order
 * only where it closes a cycle. The caller frees it. */
uint32_t *ts_graph_callers_first(const struct ts_graph *graph);

static inline bool ts_edge_is_in_cycle(const struct ts_graph *graph, const struct ts_edge *edge)
{
    uint32_t cycle = graph->functions[edge->caller].cycle;
    return cycle && cycle == graph->functions[edge->callee].cycle;
}

static inline double ts_percent(uint64_t part, uint64_t total)
{
    return total ? 100.0 * (double)part / (double)total : 0;
}

/* For sorting: negative if `a` is greater. */
#define TS_FALLING(a, b) (((a) < (b)) - ((a) > (b)))
