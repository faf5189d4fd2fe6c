/* Tells the model of calls what each step from one block to the next is: a call, a return, a jump,
 * a signal or a restart. */
#pragma once

#include "trace/qemu/replay_state.h"

static inline uint64_t ts_sp_plus(uint64_t sp, int32_t step)
{
    return sp == TS_UNKNOWN_SP ? TS_UNKNOWN_SP : sp + (uint64_t)step;
}

/* Goes from the thread's last block to `to`. `sp` is the one at the start of `to`, where the plugin
 * watched that block. */
void ts_replay_transfer(struct ts_replay *replay, struct ts_replay_thread *thread,
                        struct ts_traced_block *to, uint64_t sp);

/* For a sigreturn. */
void ts_replay_signal_return(struct ts_replay *replay, struct ts_replay_thread *thread);

/* Counts a run of the block, and a tail call wherever it falls into another function. */
void ts_replay_count_block(struct ts_replay_thread *thread, struct ts_traced_block *block);

/* Adds `times` runs, which may be negative, to `tail` and the parts after it. */
void ts_replay_count_tail(const struct ts_replay_thread *thread, const struct ts_block_part *tail,
                          int times);
