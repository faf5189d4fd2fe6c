#include "profile/preorder.h"

struct subtree {
    uint64_t total;
    uint32_t size; /* In contexts. Once the node has its place, that place. */
    uint32_t next; /* The place of its next child. */
};

/* Parents come before their children, so one pass backwards sums every subtree. */
static uint32_t measure(const struct ts_profile *profile, const struct ts_column *weights,
                        struct subtree *subtrees)
{
    uint32_t count = 0;
    for (uint32_t i = profile->nodes.count; i--;) {
        const struct ts_node *node = &profile->nodes.items[i];
        subtrees[i].total += ts_column_at(weights, i);
        if (!subtrees[i].total)
            continue;
        subtrees[i].size++;
        count++;
        if (node->parent != TS_NONE) {
            subtrees[node->parent].total += subtrees[i].total;
            subtrees[node->parent].size += subtrees[i].size;
        }
    }
    return count;
}

struct ts_preorder ts_preorder_by(const struct ts_profile *profile, const struct ts_column *weights)
{
    g_autofree struct subtree *subtrees = g_new0(struct subtree, profile->nodes.count);
    struct ts_preorder tree = {.count = measure(profile, weights, subtrees)};
    tree.contexts = g_new0(struct ts_context, tree.count);
    uint32_t next_root = 0;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        if (!subtrees[i].total)
            continue;
        bool is_root = node->parent == TS_NONE;
        uint32_t *next = is_root ? &next_root : &subtrees[node->parent].next;
        uint32_t place = *next, parent = is_root ? TS_NONE : subtrees[node->parent].size;
        uint32_t depth = is_root ? 0 : tree.contexts[parent].depth + 1;
        *next += subtrees[i].size;
        tree.contexts[place] = (struct ts_context){
            node->location, parent, *next, depth, i, ts_column_at(weights, i), subtrees[i].total};
        tree.max_depth = MAX(tree.max_depth, depth);
        subtrees[i].size = place;
        subtrees[i].next = place + 1;
    }
    return tree;
}

struct ts_preorder ts_preorder_of(const struct ts_profile *profile)
{
    return ts_preorder_by(profile, &ts_shown_metric(profile)->weights);
}

struct ts_preorder ts_preorder_of_all(const struct ts_profile *profile)
{
    struct ts_column ends = ts_stack_ends(profile);
    struct ts_preorder tree = ts_preorder_by(profile, &ends);
    ts_column_clear(&ends);
    return tree;
}

void ts_preorder_deinit(struct ts_preorder *tree)
{
    g_free(tree->contexts);
}
