/* The stacks as a flame graph shows them: a tree of functions rather than addresses, with inlined
 * frames spelled out, as rows in depth-first order. Siblings are in the order of their names. */
#pragma once

#include "profile/profile.h"

enum { TS_LABEL_THREAD = TS_LOCATION_KINDS };

struct ts_label {
    const char *name;
    uint32_t kind; /* enum ts_location_kind, or TS_LABEL_THREAD. */
    uint32_t id;   /* The function or the thread. TS_NONE if names alone tell labels apart. */
};

struct ts_row {
    uint32_t label, depth;
    uint64_t self, total;
};

struct ts_outline_options {
    bool threads;       /* The rows at depth 0 are threads. */
    bool by_name;       /* Functions with one name are one. */
    bool without_kinds; /* Every function is native, so inlined and called copies are one. */
    bool baseline;      /* Also keep the first thread's part of each row. */
};

struct ts_outline {
    TS_INTERNED(struct ts_label) labels;
    struct ts_row *rows;
    struct ts_baseline {
        uint64_t self, total;
    } * baseline; /* Beside the rows, or NULL. */
    uint32_t count, max_depth;
    uint64_t total;
    GStringChunk *strings;
};

/* A profile with an exact call graph shows no inlined frames, as that graph has none. */
struct ts_outline ts_outline_of(const struct ts_profile *profile,
                                struct ts_outline_options options);
void ts_outline_deinit(struct ts_outline *outline);

typedef struct ts_outline ts_outline;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_outline, ts_outline_deinit)
