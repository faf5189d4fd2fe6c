#include "profile/wholeness.h"

#include "profile/graph.h"

static int compare_cuts(const void *left, const void *right)
{
    const struct ts_cut_share *a = left, *b = right;
    return TS_FALLING(a->weight, b->weight);
}

static void clear_cut(void *cut)
{
    g_free(((struct ts_cut_share *)cut)->reason);
}

struct ts_wholeness ts_wholeness_of(const struct ts_profile *profile)
{
    struct ts_wholeness result = {.cuts = g_array_new(FALSE, FALSE, sizeof(struct ts_cut_share))};
    g_array_set_clear_func(result.cuts, clear_cut);
    g_autofree uint32_t *cut_of = g_new(uint32_t, profile->nodes.count);
    g_autofree uint64_t *weights = g_new0(uint64_t, profile->functions.count);
    uint32_t not_sampled = ts_find_marker(profile, TS_NOT_SAMPLED);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        cut_of[i] = node->parent == TS_NONE ? TS_NONE : cut_of[node->parent];
        if (node->parent != TS_NONE && cut_of[i] == TS_NONE &&
            profile->locations.items[node->location].kind == TS_LOCATION_CUT)
            cut_of[i] = ts_location_function(profile, node->location);
        /* Time that was not sampled has no stack, whole or cut. */
        if (node->parent != TS_NONE && node->location == not_sampled)
            continue;
        uint64_t weight = ts_column_at(&ts_shown_metric(profile)->weights, i);
        result.total += weight;
        *(cut_of[i] == TS_NONE ? &result.whole : &weights[cut_of[i]]) += weight;
    }
    for (uint32_t i = 0; i < profile->functions.count; i++) {
        char *reason = weights[i] ? ts_cut_reason(profile->functions.items[i].name) : NULL;
        if (!reason)
            continue;
        struct ts_cut_share cut = {reason, ts_profile_remedy(profile, reason), weights[i]};
        g_array_append_val(result.cuts, cut);
    }
    g_array_sort(result.cuts, compare_cuts);
    result.known = result.total && !ts_profile_has_graph(profile) &&
                   (result.cuts->len || !(profile->run.foreign || profile->run.stacks_estimated));
    return result;
}

void ts_wholeness_deinit(struct ts_wholeness *wholeness)
{
    g_array_unref(wholeness->cuts);
}

uint64_t ts_incomplete_weight(const struct ts_profile *profile)
{
    uint32_t folded = ts_find_marker(profile, TS_FOLDED),
             not_sampled = ts_find_marker(profile, TS_NOT_SAMPLED);
    g_autofree bool *is_incomplete = g_new0(bool, profile->nodes.count + 1);
    uint64_t weight = 0;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        is_incomplete[i] = node->parent != TS_NONE &&
                           (is_incomplete[node->parent] || node->location == folded ||
                            node->location == not_sampled ||
                            profile->locations.items[node->location].kind == TS_LOCATION_CUT);
        if (is_incomplete[i])
            weight += ts_column_at(&ts_shown_metric(profile)->weights, i);
    }
    return weight;
}
