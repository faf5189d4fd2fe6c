/* Rearranging a profile's stacks or its call graph, with every metric and the time log. */
#pragma once

#include "profile/profile.h"

/* Between the two calls, add the new nodes and say in `map` where each old one's weight goes. */
struct ts_rebuild {
    struct ts_node *nodes; /* The old ones. */
    uint32_t count;
    uint32_t
        *map; /* It starts as the new root for a root, and as TS_NONE, which drops, for others. */
};

struct ts_rebuild ts_rebuild_begin(struct ts_profile *profile);
void ts_rebuild_end(struct ts_profile *profile, struct ts_rebuild *rebuild);

/* Throws away the nodes that were added since ts_rebuild_begin. */
void ts_rebuild_restart(struct ts_profile *profile, struct ts_rebuild *rebuild);

/* Moves the weight of each node to map[node], or drops it if that is TS_NONE. */
void ts_profile_move_weights(struct ts_profile *profile, const uint32_t *map);

/* Puts map[location] in the place of each location. In stacks, TS_NONE takes the frame out. */
void ts_profile_map_stacks(struct ts_profile *profile, const uint32_t *map);

/* Moves costs, arcs and jumps to map[location], if there is a `map`. Then drops the arcs for which
 * `drops`, which may be NULL, is true. */
void ts_profile_map_graph(struct ts_profile *profile, const uint32_t *map,
                          bool (*drops)(const struct ts_profile *, const struct ts_arc *));

/* Drops the costs and arcs that have no calls and no amount. */
void ts_profile_drop_empty_rows(struct ts_profile *profile);
