/* Keeping the stacks within a bound on memory. Roots, leaves and totals stay exact. */
#pragma once

#include "profile/profile.h"

/* Call it between stacks. If there are more nodes than profile->node_budget, it folds until half as
 * many are left, and returns true: all nodes then have new indices, and only threads' roots and
 * held nodes are brought up to date. */
bool ts_profile_keep_budget(struct ts_profile *profile);

/* Puts [folded] in the place of the middles of the deep and rare stacks, so that at most
 * `max_nodes` are left if that can be. Where short stacks are too many, threads of one name become
 * one. */
void ts_profile_fold(struct ts_profile *profile, uint32_t max_nodes);

/* As ts_profile_add_thread, but once there are very many it gives a shared one. */
uint32_t ts_profile_add_thread_in_budget(struct ts_profile *profile, uint32_t pid, uint32_t tid,
                                         const char *name, const char *process_name);

/* A handle on a node that the producer will add to later, which lasts through folding. */
uint32_t ts_profile_hold(struct ts_profile *profile, uint32_t node);
void ts_profile_release(struct ts_profile *profile, uint32_t handle);

static inline uint32_t ts_profile_held(const struct ts_profile *profile, uint32_t handle)
{
    return profile->held.items[handle];
}
