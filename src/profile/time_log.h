/* When a profile's weight came about. Time is cut into slots of profile->slot_ns, and each metric
 * has entries for a slot and a node. The node says which thread it was, and whether that ran. */
#pragma once

#include "profile/profile.h"

/* Slots double in width whenever there would be more of them than this, or more entries. Where
 * stacks are too varied for that to help, entries of one stack are joined at one of their times. */
enum { TS_MAX_LOG_SLOTS = 1 << 14, TS_MAX_LOG_ENTRIES = 1 << 20 };
#define TS_NARROWEST_SLOT_NS UINT64_C(1000000)

#define TS_NO_TIME UINT64_MAX

/* Adds to a node's weight, and logs it at `time_ns` since the run began, unless that is TS_NO_TIME.
 * An amount of time that is longer than a slot is spread over the span that ends at `time_ns`. */
void ts_profile_add_sample(struct ts_profile *profile, uint32_t node, uint32_t metric,
                           uint64_t time_ns, uint64_t amount);

/* Logs, all in one slot, an amount that is in the node's weight already. */
void ts_log_add(struct ts_profile *profile, uint32_t node, uint32_t metric, uint64_t time_ns,
                uint64_t amount);

/* Makes the slots at least this wide. */
void ts_log_widen(struct ts_profile *profile, uint64_t slot_ns);

/* Leaves one entry for each node and slot, in that order. */
void ts_log_sort(struct ts_profile *profile);

/* The end of the last slot with an entry. 0 if the profile has no times. */
uint64_t ts_log_end_ns(const struct ts_profile *profile);

/* Keeps only the weight in slots that start at or after `from_ns`, and before `to_ns`. */
void ts_profile_keep_times(struct ts_profile *profile, uint64_t from_ns, uint64_t to_ns);
