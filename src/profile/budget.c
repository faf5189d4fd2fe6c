#include "profile/budget.h"

#include "profile/rebuild.h"

/* How many frames a folded stack keeps at each end: at first, and before threads are joined. */
enum { MOST_KEPT = 128, FEWEST_KEPT_APART = 32 };
enum { FEWEST_THREADS_TO_JOIN = 100, NODES_FOR_A_THREAD = 40 };

struct folding {
    struct ts_profile *profile;
    struct ts_rebuild old;
    uint32_t *depths;
    const bool *is_end; /* Of some stack. */
    uint32_t marker;
    uint32_t *joined; /* By thread, the one that stands for it. NULL while each is itself. */
    uint32_t kept;
    bool has_folded; /* Joining threads may have been enough. */
};

static bool *find_ends(const struct ts_profile *profile)
{
    bool *is_end = ts_stack_ends(profile, NULL);
    for (uint32_t i = 0; i < profile->held.count; i++)
        if (profile->held.items[i] != TS_NONE)
            is_end[profile->held.items[i]] = true;
    return is_end;
}

/* Adds the last `count` frames of the old node to the new node `base`. */
static uint32_t add_last_frames(struct folding *folding, uint32_t base, uint32_t node,
                                uint32_t count)
{
    uint32_t locations[MOST_KEPT + 1];
    for (uint32_t i = 0; i < count; i++, node = folding->old.nodes[node].parent)
        locations[i] = folding->old.nodes[node].location;
    while (count--)
        base = ts_profile_child(folding->profile, base, locations[count]);
    return base;
}

/* False as soon as there are more than `max_nodes`. */
static bool try_folding(struct folding *folding, uint32_t max_nodes)
{
    struct ts_profile *profile = folding->profile;
    uint32_t kept = folding->kept, *map = folding->old.map;
    g_autofree uint32_t *heads = g_new(uint32_t, folding->old.count); /* The first frames. */
    ts_rebuild_restart(profile, &folding->old);
    folding->has_folded = false;
    for (uint32_t i = 0; i < folding->old.count && profile->nodes.count <= max_nodes; i++) {
        struct ts_node node = folding->old.nodes[i];
        uint32_t depth = folding->depths[i];
        if (!depth) {
            uint32_t thread = folding->joined ? folding->joined[node.location] : node.location;
            map[i] = heads[i] = ts_profile_thread(profile, thread)->root;
        } else if (depth <= kept) {
            map[i] = heads[i] = ts_profile_child(profile, heads[node.parent], node.location);
        } else {
            uint32_t base = heads[i] = heads[node.parent];
            bool folds = depth > 2 * kept + 1;
            folding->has_folded |= folds;
            if (folding->is_end[i] && folds)
                base = ts_profile_child(profile, base, folding->marker);
            if (folding->is_end[i])
                map[i] = add_last_frames(folding, base, i, folds ? kept : depth - kept);
        }
    }
    return profile->nodes.count <= max_nodes;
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
    struct folding folding = {profile,
                              ts_rebuild_begin(profile),
                              depths,
                              is_end,
                              ts_profile_marker(profile, TS_FOLDED),
                              .kept = profile->kept_frames ? profile->kept_frames : MOST_KEPT};
    max_nodes += profile->threads->len;
    while (!try_folding(&folding, folding.kept > 1 ? max_nodes : UINT32_MAX)) {
        if (folding.kept <= FEWEST_KEPT_APART && !joined &&
            profile->threads->len >= FEWEST_THREADS_TO_JOIN)
            folding.joined = joined = join_threads(profile);
        else
            folding.kept /= 2;
    }
    ts_rebuild_end(profile, &folding.old);
    profile->kept_frames = folding.kept;
    if (folding.has_folded)
        ts_profile_note(
            profile,
            "There were too many distinct stacks to keep, so " TS_FOLDED " stands for the "
            "middles of the deepest. Self costs and the total are exact, and inclusive "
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
