/* Profiles to and from files. */
#pragma once

#include "base/output.h"
#include "profile/compare.h"

struct ts_read_options {
    const char *sysroot;  /* Or NULL. */
    const char *kallsyms; /* Or NULL. */
    const char *event;    /* Which of a file's events or sample types to count. Or NULL. */
};

/* Reads a profile in any format that we know, told by its content. "-" is standard input. The
 * result has its names. */
struct ts_profile *ts_read_profile(const char *path, const struct ts_read_options *options,
                                   GError **error);

/* Reads and merges the files in `paths`, which ends with NULL. */
struct ts_profile *ts_read_profiles(char *const *paths, const struct ts_read_options *options,
                                    GError **error);

struct ts_write_options {
    gboolean threads;    /* Stacks start with a frame for their thread. */
    gboolean marks;      /* Folded frames end in _[k], _[i], _[t] or _[j]. */
    gboolean no_source;  /* The page holds no source text. */
    double min_percent;  /* Leave out what costs less. Negative for the format's own default. */
    const char *sysroot; /* Where binaries and sources are looked for. Or NULL. */
    /* Where else sources may be read from: see source.h. Each ends with NULL, or is NULL. */
    char **source_folders;
    char **input_paths;
};
#define TS_DEFAULT_WRITE_OPTIONS ((struct ts_write_options){.min_percent = -1})

typedef bool ts_writer(const struct ts_profile *profile, const struct ts_write_options *options,
                       FILE *out, GError **error);

typedef void ts_difference_writer(const struct ts_comparison *comparison, double min_percent,
                                  FILE *out);

enum ts_format_trait {
    TS_FORMAT_NEEDS_STACKS = 1,
    TS_FORMAT_NEEDS_GRAPH = 2,
    TS_FORMAT_HIDES_SMALL = 4, /* Its writer heeds min_percent. */
    TS_FORMAT_SHOWS_NOTES = 8,
    TS_FORMAT_BINARY = 16,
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

/* Writes a named profile and commits the output. It first changes the profile into the kind that
 * the format holds. */
bool ts_write_profile(struct ts_profile *profile, const struct ts_format *format,
                      const struct ts_write_options *options, struct ts_output *output,
                      GError **error);
