/* Adding one profile to another. */
#pragma once

#include "profile/profile.h"

/* Its locations may be raw, and its modules then borrow the same binaries. */
struct ts_profile *ts_profile_copy(const struct ts_profile *profile);

/* Adds each metric to its counterpart, in the event's own unit, and sets the time logs side by side
 * by when the runs began. Both are changed. Fails if they have no metric in common. */
bool ts_profile_merge(struct ts_profile *into, struct ts_profile *from, GError **error);
