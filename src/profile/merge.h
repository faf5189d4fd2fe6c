/* Adding one profile to another. */
#pragma once

#include "profile/profile.h"

/* Its locations may be raw, and its modules then borrow the same binaries. */
struct ts_profile *ts_profile_copy(const struct ts_profile *profile);

/* Fails if the two count different things. */
bool ts_profile_merge(struct ts_profile *into, struct ts_profile *from, GError **error);

/* Makes a weight mean the same in both, or fails. Of two profiles sampled at different rates, the
 * coarser has its weights scaled up, and gets a note that says so. */
bool ts_profiles_make_comparable(struct ts_profile *a, struct ts_profile *b, GError **error);
