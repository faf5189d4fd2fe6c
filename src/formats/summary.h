/* The few lines that follow a run. */
#pragma once

#include "profile/profile.h"

#include <stdio.h>

/* Of a named profile: the hottest functions, who waits, the share of whole stacks, each reason for
 * a cut with its remedy, and the notes. Colours are those for `terminal`. The caller frees it. */
char *ts_summary_of(struct ts_profile *profile, FILE *terminal);

void ts_print_summary(struct ts_profile *profile, FILE *out);
