/* What to type so that a runtime's own functions get names. */
#pragma once

#include "profile/profile.h"

/* Appends a sentence, which the array must free, for each runtime whose unnamed JIT code or
 * interpreter is in a notable share of the stacks. */
void ts_advise_on_runtimes(const struct ts_profile *profile, GPtrArray *sentences);
