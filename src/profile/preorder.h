/* The calling-context tree laid out depth first, so that a walk of any depth is one loop. */
#pragma once

#include "profile/profile.h"

struct ts_context {
    uint32_t location; /* At a thread's root, the thread. */
    uint32_t parent;   /* TS_NONE at a thread's root. */
    uint32_t end;      /* Its descendants are the contexts after it and before this one. */
    uint32_t depth;    /* 0 at a thread's root. */
    uint32_t node;
    uint64_t self, total;
};

/* Holds only contexts that have weight in or above them. */
struct ts_preorder {
    struct ts_context *contexts;
    uint32_t count;
    uint32_t max_depth;
};

/* The nodes at or under which a stack ends, depth first, and then TS_NONE. It takes a tenth of the
 * memory of a ts_preorder. The caller frees it. */
uint32_t *ts_depth_first(const struct ts_profile *profile, const bool *is_end);

/* By the shown metric. */
struct ts_preorder ts_preorder_of(const struct ts_profile *profile);

/* The stacks of all metrics, with the weights of the shown one. */
struct ts_preorder ts_preorder_of_all(const struct ts_profile *profile);

void ts_preorder_deinit(struct ts_preorder *tree);

typedef struct ts_preorder ts_preorder;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_preorder, ts_preorder_deinit)

/* Counts a thing once in each stack, however often it recurs. `*seen_until` is the thing's, and
 * starts at 0. True if the thing is met at context `index` and at none of its ancestors. */
static inline bool ts_is_outermost(const struct ts_preorder *tree, uint32_t index,
                                   uint32_t *seen_until)
{
    if (index < *seen_until)
        return false;
    *seen_until = tree->contexts[index].end;
    return true;
}
