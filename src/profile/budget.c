#include "profile/budget.h"

#include "profile/rebuild.h"

enum { MOST_KEPT = 128, FEWEST_THREADS_TO_JOIN = 100, NODES_FOR_A_THREAD = 40 };

/* A folded stack keeps its first and last frames, and all of it that is in the trunk: the contexts
 * of the greatest inclusive cost. So a flame graph changes only where its frames are very narrow.
 * Each step is taken only if the one before leaves too many nodes. */
static const struct folding_step {
    uint32_t first, last;
    uint32_t trunk_part; /* The trunk has at most this fraction of the nodes that may be left. */
    bool joins_threads;
} steps[] = {
    {MOST_KEPT, MOST_KEPT, 8, false},
    {32, 32, 8, false},
    {16, 16, 8, true},
    {8, 8, 16, true},
    {4, 4, 32, true},
    {4, 2, 32, true},
    {4, 1, 32, true},
    {4, 1, 256, true},
    {1, 1, UINT32_MAX, true},
};

/* Shares are ranked by their exponent and two more bits. */
enum { RANK_SHIFT = 21, RANKS = 1 << (32 - RANK_SHIFT) };

struct folding {
    struct ts_profile *profile;
    struct ts_rebuild old;
    uint32_t *depths;
    uint16_t *ranks; /* Of each node's inclusive share. */
    uint32_t rank_counts[RANKS];
    const bool *is_end; /* Of some stack. */
    uint32_t marker;
    uint32_t *joined; /* By thread, the one that stands for it. NULL while each is itself. */
    bool has_folded;  /* Joining threads may have been enough. */
};

static bool *find_ends(const struct ts_profile *profile)
{
    bool *is_end = ts_stack_ends(profile, NULL);
    for (uint32_t i = 0; i < profile->held.count; i++)
        if (profile->held.items[i] != TS_NONE)
            is_end[profile->held.items[i]] = true;
    return is_end;
}

static uint16_t *rank_nodes(const struct ts_profile *profile, uint32_t *counts)
{
    g_autofree float *shares = g_new0(float, profile->nodes.count + 1);
    TS_EACH_METRIC (metric, profile) {
        uint64_t total = ts_column_sum(&metric->weights);
        for (uint32_t i = 0; total && i < profile->nodes.count; i++)
            shares[i] += (float)ts_column_at(&metric->weights, i) / (float)total;
    }
    uint16_t *ranks = g_new0(uint16_t, profile->nodes.count + 1);
    for (uint32_t i = profile->nodes.count; i--;) {
        uint32_t bits;
        memcpy(&bits, &shares[i], sizeof bits);
        ranks[i] = bits >> RANK_SHIFT;
        counts[ranks[i]]++;
        if (profile->nodes.items[i].parent != TS_NONE)
            shares[profile->nodes.items[i].parent] += shares[i];
    }
    return ranks;
}

/* The least rank such that at most `count` nodes have it or a greater one. */
static uint32_t least_rank(const struct folding *folding, uint32_t count)
{
    uint32_t rank = RANKS;
    for (; rank > 1 && folding->rank_counts[rank - 1] <= count; rank--)
        count -= folding->rank_counts[rank - 1];
    return rank;
}

/* Adds the frames from the old node `head` to `end`, or [folded] and the last `most` of them. */
static uint32_t add_rest(struct folding *folding, uint32_t head, uint32_t end, uint32_t most)
{
    uint32_t locations[MOST_KEPT + 1], count = 0, node = end;
    for (; node != head && count <= most && (!count || locations[count - 1] != folding->marker);
         node = folding->old.nodes[node].parent)
        locations[count++] = folding->old.nodes[node].location;
    if (node != head) {
        locations[count - 1] = folding->marker;
        folding->has_folded = true;
    }
    node = folding->old.map[head];
    while (count--)
        node = ts_profile_child(folding->profile, node, locations[count]);
    return node;
}

/* False as soon as there are more than `max_nodes`. */
static bool try_folding(struct folding *folding, struct folding_step step, uint32_t max_nodes)
{
    struct ts_profile *profile = folding->profile;
    uint32_t *map = folding->old.map, trunk = least_rank(folding, max_nodes / step.trunk_part);
    /* By old node, the last one of its first frames, which stay as they are. */
    g_autofree uint32_t *heads = g_new(uint32_t, folding->old.count);
    ts_rebuild_restart(profile, &folding->old);
    folding->has_folded = false;
    for (uint32_t i = 0;
         i < folding->old.count && profile->nodes.count - profile->threads->len <= max_nodes; i++) {
        struct ts_node node = folding->old.nodes[i];
        heads[i] = i;
        if (node.parent == TS_NONE) {
            uint32_t thread = folding->joined ? folding->joined[node.location] : node.location;
            map[i] = ts_profile_thread(profile, thread)->root;
        } else if (heads[node.parent] == node.parent && node.location != folding->marker &&
                   (folding->depths[i] <= step.first || folding->ranks[i] >= trunk)) {
            map[i] = ts_profile_child(profile, map[node.parent], node.location);
        } else {
            heads[i] = heads[node.parent];
            if (folding->is_end[i])
                map[i] = add_rest(folding, heads[i], i, step.last);
        }
    }
    return profile->nodes.count - profile->threads->len <= max_nodes;
}

/* A thread whose names no other has stays itself. */
static uint32_t *join_threads(struct ts_profile *profile)
{
    TS_INTERNED(struct ts_shared_thread) only = {0}; /* TS_NONE where there are several. */
    uint32_t count = profile->threads->len, *joined = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++) {
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        struct ts_shared_thread key = {thread->name, thread->process_name, i};
        joined[i] = ts_intern(&only, &key, process_name);
        if (only.items[joined[i]].thread != i)
            only.items[joined[i]].thread = TS_NONE;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct ts_shared_thread *group = &only.items[joined[i]];
        if (group->thread == TS_NONE)
            group->thread = ts_profile_shared_thread(profile, group->name, group->process_name);
        joined[i] = group->thread;
    }
    ts_intern_deinit(&only.table);
    return joined;
}

void ts_profile_fold(struct ts_profile *profile, uint32_t max_nodes)
{
    g_autofree bool *is_end = find_ends(profile);
    uint32_t deepest;
    g_autofree uint32_t *depths = ts_node_depths(profile, &deepest);
    g_autofree uint32_t *joined = NULL;
    struct folding folding = {profile, .depths = depths, .is_end = is_end,
                              .marker = ts_profile_marker(profile, TS_FOLDED)};
    g_autofree uint16_t *ranks = rank_nodes(profile, folding.rank_counts);
    folding.ranks = ranks;
    folding.old = ts_rebuild_begin(profile);
    for (;; profile->folding_step++) {
        struct folding_step step = steps[profile->folding_step];
        bool is_last = profile->folding_step + 1 == G_N_ELEMENTS(steps);
        if (step.joins_threads && !joined && profile->threads->len >= FEWEST_THREADS_TO_JOIN)
            folding.joined = joined = join_threads(profile);
        if (try_folding(&folding, step, is_last ? UINT32_MAX - 1 : max_nodes))
            break;
    }
    ts_rebuild_end(profile, &folding.old);
    if (folding.has_folded)
        ts_profile_note(
            profile,
            "There were too many distinct stacks to keep, so " TS_FOLDED " stands for the "
            "middles of the rare ones. Self costs and the total are exact, and inclusive "
            "costs may be too low. A shorter run or a lower rate, such as -F 99, keeps more.");
}

bool ts_profile_keep_budget(struct ts_profile *profile)
{
    if (profile->nodes.count - profile->threads->len <= profile->node_budget)
        return false;
    ts_profile_fold(profile, profile->node_budget / 2);
    /* Roots and leaves alone may be more than half, and must not be folded over and over. */
    uint32_t left = profile->nodes.count - profile->threads->len;
    profile->node_budget = MAX(profile->node_budget, left + left / 2);
    return true;
}

uint32_t ts_profile_add_thread_in_budget(struct ts_profile *profile, uint32_t pid, uint32_t tid,
                                         const char *name, const char *process_name)
{
    uint32_t budget = profile->node_budget / NODES_FOR_A_THREAD;
    if (profile->threads->len < budget)
        return ts_profile_add_thread(profile, pid, tid, name, process_name);
    /* A program may give each of its threads a name of its own. */
    if (profile->shared_threads.count >= budget)
        name = process_name = TS_OTHER;
    return ts_profile_shared_thread(profile, name, process_name);
}

uint32_t ts_profile_hold(struct ts_profile *profile, uint32_t node)
{
    __auto_type held = &profile->held;
    if (held->count == held->capacity) {
        held->items = ts_double_array(held->items, &held->capacity, sizeof *held->items);
        profile->released.items = g_renew(uint32_t, profile->released.items, held->capacity);
    }
    uint32_t handle = profile->released.count ? profile->released.items[--profile->released.count]
                                              : held->count++;
    held->items[handle] = node;
    return handle;
}

void ts_profile_release(struct ts_profile *profile, uint32_t handle)
{
    profile->held.items[handle] = TS_NONE;
    profile->released.items[profile->released.count++] = handle;
}
