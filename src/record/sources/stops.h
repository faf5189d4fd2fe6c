/* Samples of the first event that are taken by stopping a thread in user mode, for threads whose
 * stacks cannot be copied. Each function does nothing if the recorder has no such source. */
#pragma once

#include "record/threads.h"

struct ts_sampler *ts_stops_create(struct ts_recorder *recorder);

/* Moves a thread to stops. If that is only `for_depth`, it may go back once it is shallow again. */
void ts_stops_copy_failed(struct ts_thread *thread, bool for_depth);

/* Its copies turn out to be whole after all. */
void ts_stops_not_needed(struct ts_thread *thread);

/* For each copy that is taken: the thread may be one of a process that is all on stops. */
void ts_stops_note_copy(struct ts_thread *thread);

/* Whether stops stand for a copy of this event, which had these user registers. */
bool ts_stops_cover(const struct ts_thread *thread, unsigned event, uint64_t time, bool in_kernel,
                    uint64_t pc, uint64_t sp);
