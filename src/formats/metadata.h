/* What is known of a run, as the lines "KEY: VALUE" that pprof and Callgrind comments hold. */
#pragma once

#include "profile/profile.h"

/* The array frees its strings. The first is "version: 1". */
GPtrArray *ts_metadata_lines(const struct ts_profile *profile);

/* Keys from later versions are skipped. */
void ts_metadata_parse(struct ts_profile *profile, const char *line);
