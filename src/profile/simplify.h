/* Showing a named profile with fewer frames. Each call changes it in place, and keeps its total. */
#pragma once

#include "profile/profile.h"

struct ts_simplifications {
    gboolean no_inline;          /* Inlined code counts for the function that holds it. */
    gboolean collapse_recursion; /* A function that is on the stack already takes its old place. */
};

void ts_profile_simplify(struct ts_profile *profile, struct ts_simplifications wanted);

/* Puts [other] in the place of functions whose inclusive cost is below `percent`. The costs of the
 * functions that stay are as they were. */
void ts_profile_hide_small(struct ts_profile *profile, double percent);
