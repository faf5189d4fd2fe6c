/* Taking part of a named profile. Each call changes it in place. */
#pragma once

#include "profile/profile.h"

/* Each list ends with NULL, or is NULL. A pattern stands for the function of exactly that name, or
 * if there is none, for those in which it matches as a regular expression. */
struct ts_filters {
    char **focus;                /* Keep only stacks with one of these. */
    char **ignore;               /* Drop stacks with one of these. */
    char **threads;              /* Keep only these, each a thread id or a thread's name. */
    char **processes;            /* Likewise. */
    gboolean collapse_recursion; /* A function that is on the stack already takes its old place. */
};

/* In a call graph with no stacks, the part of a function's cost that a filter keeps is estimated
 * from the arcs, and a note says so. Fails if a pattern is malformed or nothing is selected. */
bool ts_profile_filter(struct ts_profile *profile, const struct ts_filters *filters,
                       GError **error);

/* Puts [other] in the place of functions whose inclusive cost is below `percent`. The total, and
 * the costs of the functions that stay, are as they were. */
void ts_profile_hide_small(struct ts_profile *profile, double percent);
