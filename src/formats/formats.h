/* Profiles to and from files. */
#pragma once

#include "base/output.h"
#include "profile/profile.h"

struct ts_read_options {
    const char *sysroot;  /* Or NULL. */
    const char *kallsyms; /* Or NULL. */
    const char *event;    /* The only one of a perf.data to count, or NULL for all. */
};

/* Reads a profile in any format that we know, told by its content. "-" is standard input. The
 * result has its names. */
struct ts_profile *ts_read_profile(const char *path, const struct ts_read_options *options,
                                   GError **error);

struct ts_write_options {
    bool threads;        /* Stacks start with a frame for their thread. */
    bool marks;          /* Folded frames end in _[k], _[i], _[t] or _[j]. */
    bool no_source;      /* The page holds no source text. */
    double min_percent;  /* Leave out what costs less. Negative for the format's own default. */
    const char *sysroot; /* Where binaries and sources are looked for. Or NULL. */
};
#define TS_DEFAULT_WRITE_OPTIONS ((struct ts_write_options){.min_percent = -1})

struct ts_format {
    const char *name;
    const char *endings[3]; /* Of the names of its files. */
    bool is_binary;
    bool (*write)(const struct ts_profile *profile, const struct ts_write_options *options,
                  FILE *out, GError **error);
};

/* The format called `name`; if that is NULL, the one that the ending of `path` stands for; else the
 * one called `otherwise`. */
const struct ts_format *ts_choose_format(const char *name, const char *path, const char *otherwise,
                                         GError **error);

/* Writes a named profile and commits the output. */
bool ts_write_profile(const struct ts_profile *profile, const struct ts_format *format,
                      const struct ts_write_options *options, struct ts_output *output,
                      GError **error);
