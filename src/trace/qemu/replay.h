/* Replays one thread's events into the model of calls. */
#pragma once

#include "trace/qemu/replay_state.h"

/* The last few events may be held back, unless `is_end` says that no more will come. */
void ts_replay_events(struct ts_replay *replay, struct ts_replay_thread *thread,
                      const uint32_t *events, size_t count, bool is_end);
