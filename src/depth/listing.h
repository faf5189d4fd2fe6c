/* What `truestack depth` prints. */
#pragma once

#include "depth/bounds.h"

#include <stdio.h>

struct ts_depth_listing {
    const struct ts_call_graph *graph;
    const struct ts_bound *bounds;
    GArray *roots; /* uint32_t indexes of nodes */
};

/* Entry points first, then handlers and tasks, and the deepest first among each. */
void ts_depth_sort(const struct ts_depth_listing *listing);

void ts_depth_write_text(const struct ts_depth_listing *listing, FILE *out);
void ts_depth_write_json(const struct ts_depth_listing *listing, FILE *out);

/* Says, as a compiler would, which roots may take more than `limit`. Returns how many. */
size_t ts_depth_write_errors(const struct ts_depth_listing *listing, const char *path,
                             uint64_t limit, FILE *out);
