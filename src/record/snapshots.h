/* The stacks of threads that are standing still.
 *
 * A stopped thread waits only for its stack to be read, and is unwound once it is running again.
 * Where its frames may be anywhere, as on a signal stack or a coroutine's, it is unwound in place.
 * A deep stack is taken at only some of its stops, which stand for the others at about its depth.
 */
#pragma once

#include "record/contexts.h"

/* What a source keeps for each thread that it stops. Zero it to start. */
struct ts_snapshots {
    struct ts_stand_ins stand_ins;
    struct ts_depth_class *classes;
    unsigned latest_class;
    struct ts_held_context *latest; /* NULL before the first. */
    uint64_t pc, sp, depth;         /* At the latest stop. */
};

/* Samples a thread in a source's `stopped`, for `amount` of the metric. */
void ts_snapshots_take(struct ts_snapshots *snapshots, struct ts_thread *thread, uint32_t metric,
                       uint64_t amount);

/* Lets the latest stop stand for `amount` more of CPU time. */
void ts_snapshots_extend(struct ts_snapshots *snapshots, struct ts_thread *thread, uint64_t amount);

/* Before the thread is forgotten. */
void ts_snapshots_deinit(struct ts_snapshots *snapshots, struct ts_thread *thread);

/* A sample with the stack of a thread that is asleep or stopped, or NULL if there is no room. */
struct ts_sample *ts_snapshot_of(struct ts_thread *thread, const struct ts_abi *abi,
                                 const struct ts_registers *registers);
