/* Profiles to files. */
#pragma once

#include "base/output.h"
#include "formats/writers.h"

enum ts_format_trait {
    TS_FORMAT_NEEDS_STACKS = 1,
    TS_FORMAT_NEEDS_GRAPH = 2,
    TS_FORMAT_HIDES_SMALL = 4, /* Its writer heeds min_percent. */
    TS_FORMAT_SHOWS_NOTES = 8,
    TS_FORMAT_BINARY = 16,
    TS_FORMAT_ALL_METRICS = 32,
    /* Its writer heeds these options. */
    TS_FORMAT_GROUPS = 64,
    TS_FORMAT_SORTS = 128,
    TS_FORMAT_TOP = 256,
};

struct ts_format {
    const char *name;
    const char *endings[4]; /* Of the names of its files. */
    unsigned traits;
    double min_percent; /* Its default. */
    ts_writer *write;
    ts_difference_writer *write_difference; /* Or NULL. */
};

/* The format called `name`; if that is NULL, the one that the ending of `path` stands for; else the
 * one called `otherwise`. */
const struct ts_format *ts_choose_format(const char *name, const char *path, const char *otherwise,
                                         GError **error);

/* Gives a profile the metrics that views show: derived ones too, and time in samples. */
void ts_prepare_metrics(struct ts_profile *profile);

/* Writes a named profile and commits the output. It first changes the profile into the kind that
 * the format holds. */
bool ts_write_profile(struct ts_profile *profile, const struct ts_format *format,
                      const struct ts_write_options *options, struct ts_output *output,
                      GError **error);
