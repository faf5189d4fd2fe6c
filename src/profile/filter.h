/* Taking part of a named profile. Each call changes it in place. */
#pragma once

#include "profile/profile.h"

/* Each list holds patterns (patterns.h) and ends with NULL, or is NULL. */
struct ts_filters {
    char **focus;                /* Keep only stacks with one of these. */
    char **ignore;               /* Drop stacks with one of these. */
    char **threads, **processes; /* Keep only these. */
    struct ts_time_range {
        char *text; /* As it was given. NULL for all of the run. */
        uint64_t from_ns, to_ns;
    } time;
    const struct ts_profile *peer; /* The other profile of a comparison, or NULL. */
};

/* In a call graph with no stacks, the part of a function's cost that a filter keeps is estimated
 * from the arcs, and a note says so. Fails if a pattern is malformed or nothing is selected. */
bool ts_profile_filter(struct ts_profile *profile, const struct ts_filters *filters,
                       GError **error);
