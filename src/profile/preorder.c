#include "profile/preorder.h"

/* Parents come before their children, so one pass backwards measures every subtree. */
uint32_t *ts_depth_first(const struct ts_profile *profile, const bool *is_end)
{
    const struct ts_node *nodes = profile->nodes.items;
    /* A subtree's size and, once its node has a place, the place of its next child. */
    g_autofree uint32_t *sizes = g_new0(uint32_t, profile->nodes.count + 1);
    uint32_t count = 0, next_root = 0;
    for (uint32_t i = profile->nodes.count; i--;)
        if (sizes[i] || is_end[i])
            *(nodes[i].parent == TS_NONE ? &count : &sizes[nodes[i].parent]) += ++sizes[i];
    uint32_t *order = g_new0(uint32_t, count + 1);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        if (!sizes[i])
            continue;
        uint32_t *next = nodes[i].parent == TS_NONE ? &next_root : &sizes[nodes[i].parent];
        uint32_t place = *next;
        order[place] = i;
        *next += sizes[i];
        sizes[i] = place + 1;
    }
    order[count] = TS_NONE;
    return order;
}

static struct ts_preorder preorder_of(const struct ts_profile *profile,
                                      const struct ts_metric *only)
{
    g_autofree bool *is_end = ts_stack_ends(profile, only);
    g_autofree uint32_t *order = ts_depth_first(profile, is_end);
    struct ts_preorder tree = {0};
    while (order[tree.count] != TS_NONE)
        tree.count++;
    struct ts_context *contexts = tree.contexts = g_new0(struct ts_context, tree.count + 1);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_node *node = &profile->nodes.items[order[i]];
        uint32_t parent = node->parent == TS_NONE ? TS_NONE : i - 1;
        while (parent != TS_NONE && contexts[parent].node != node->parent)
            parent = contexts[parent].parent;
        uint32_t depth = parent == TS_NONE ? 0 : contexts[parent].depth + 1;
        uint64_t self = ts_column_at(&ts_shown_metric(profile)->weights, order[i]);
        contexts[i] =
            (struct ts_context){node->location, parent, i + 1, depth, order[i], self, self};
        tree.max_depth = MAX(tree.max_depth, depth);
    }
    for (uint32_t i = tree.count; i--;) {
        if (contexts[i].parent == TS_NONE)
            continue;
        struct ts_context *parent = &contexts[contexts[i].parent];
        parent->total += contexts[i].total;
        parent->end = MAX(parent->end, contexts[i].end);
    }
    return tree;
}

struct ts_preorder ts_preorder_of(const struct ts_profile *profile)
{
    return preorder_of(profile, ts_shown_metric(profile));
}

struct ts_preorder ts_preorder_of_all(const struct ts_profile *profile)
{
    return preorder_of(profile, NULL);
}

void ts_preorder_deinit(struct ts_preorder *tree)
{
    g_free(tree->contexts);
}
