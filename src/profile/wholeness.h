/* How many stacks reached their root, and why the others did not. */
#pragma once

#include "profile/profile.h"

struct ts_cut_share {
    char *reason;
    const char *remedy; /* Or "". */
    uint64_t weight;
};

struct ts_wholeness {
    bool known; /* Only our own unwinder says when it gave up. */
    uint64_t total, whole;
    GArray *cuts; /* struct ts_cut_share, by falling weight. */
};

struct ts_wholeness ts_wholeness_of(const struct ts_profile *profile);
void ts_wholeness_deinit(struct ts_wholeness *wholeness);

typedef struct ts_wholeness ts_wholeness;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_wholeness, ts_wholeness_deinit)

/* The weight of stacks in which frames are missing: cut or folded ones, and [not sampled]. */
uint64_t ts_incomplete_weight(const struct ts_profile *profile);
