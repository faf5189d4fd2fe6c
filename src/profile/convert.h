/* Between the two kinds of profile, for formats that hold only one. */
#pragma once

#include "profile/profile.h"

/* Adds stacks to a call graph, by sharing each function's cost among its callers in proportion to
 * their arcs. Self costs and the total are kept; recursion is collapsed. Sets stacks_estimated. */
enum ts_metric_choice { TS_SHOWN_METRIC, TS_ALL_METRICS };
void ts_profile_estimate_stacks(struct ts_profile *profile, enum ts_metric_choice choice);

/* Replaces stacks by a call graph in which inlined frames are calls. Sets calls_unknown. */
void ts_profile_reduce_to_graph(struct ts_profile *profile);

/* The location of one of the frames at `location`, as if nothing were inlined there. */
uint32_t ts_profile_isolate_frame(struct ts_profile *profile, uint32_t location, uint32_t frame);

/* A location that stands for a function as a whole. */
uint32_t ts_profile_function_location(struct ts_profile *profile, uint32_t function,
                                      enum ts_location_kind kind);
