/* How profiles are to be read and written. */
#pragma once

#include "profile/groups.h"

struct ts_read_options {
    const char *sysroot;  /* Or NULL. */
    const char *kallsyms; /* Or NULL. */
    const char *event;    /* The metric that will be shown, or NULL. All are read. */
    /* Which count of folded stacks that have two: 1 or 2. With 0, such a file is refused. */
    unsigned column;
};

enum ts_order { TS_USUAL_ORDER, TS_SORT_SELF, TS_SORT_INCLUSIVE, TS_SORT_CALLS };

struct ts_write_options {
    gboolean threads;    /* Stacks start with a frame for their thread. */
    gboolean marks;      /* Folded frames end in _[k], _[i], _[t] or _[j]. */
    double min_percent;  /* Leave out what costs less. Negative for the format's own default. */
    const char *sysroot; /* Where binaries and sources are looked for. Or NULL. */

    gboolean no_source;    /* No source text is read. */
    gboolean embed_source; /* The page holds the source text itself, and has no companion. */
    /* Where else sources may be read from: see source.h. Each ends with NULL, or is NULL. */
    char **source_folders;
    char **input_paths;
    const char *output_path; /* Set by ts_write_profile. NULL unless it is a regular file. */
    char **focus;            /* The patterns of --focus, or NULL. */

    /* Tables. */
    enum ts_grouping by;
    enum ts_order sort;
    uint32_t top;        /* The most rows, or 0 for all. */
    gboolean full_names; /* Long names keep their template arguments. */

    /* Callgrind files, as its options of these names. */
    bool dump_instr, dump_line, compress_strings, compress_pos;
};

#define TS_WRITE_DEFAULTS                                                                          \
    {                                                                                              \
        .min_percent = -1, .dump_instr = true, .dump_line = true, .compress_strings = true,        \
        .compress_pos = true                                                                       \
    }
#define TS_DEFAULT_WRITE_OPTIONS ((struct ts_write_options)TS_WRITE_DEFAULTS)
