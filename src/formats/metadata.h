/* What is known of a run, as the lines "KEY: VALUE" that pprof and Callgrind comments hold. */
#pragma once

#include "profile/profile.h"

/* The array frees its strings. The first gives the version. */
GPtrArray *ts_metadata_lines(const struct ts_profile *profile);

/* The line which says that a file's column holds `metric`, in `unit`. The caller frees it. */
char *ts_metadata_column(uint32_t column, const struct ts_metric *metric, const char *unit);

/* What a file says of its columns. All zeroes is nothing. */
struct ts_metadata {
    uint64_t version;
    struct ts_described_column {
        const char *name, *unit; /* NULL if the file does not say. */
        uint64_t period;
    } columns[TS_MAX_METRICS];
};

/* Keys from later versions are skipped. */
void ts_metadata_parse(struct ts_metadata *metadata, struct ts_profile *profile, const char *line);

/* Call it once the amounts are read. Version 1 gave the period of an event that is no time only in
 * a note, and its amounts in samples. */
void ts_metadata_upgrade(const struct ts_metadata *metadata, struct ts_profile *profile);
