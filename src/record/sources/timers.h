/* Samples that are taken when a timer on a thread's CPU time stops it. A tick in the kernel stops
 * the thread as it leaves, so that time goes to the call that entered the kernel.
 *
 * Where perf events are denied, timers take every sample. Beside copies, they take only time in the
 * kernel, in the processes that have enough of it: copies may not see the kernel, or may be cut. */
#pragma once

#include "record/threads.h"

struct ts_sampler *ts_timers_create(struct ts_recorder *recorder);

/* Each of these does nothing if the recorder has no such source. */

/* Has timers take the process's time in the kernel from now on. */
void ts_timers_want(struct ts_recorder *recorder, struct ts_process *process);

/* Whether timers stand for a copy of this event that was taken in the kernel. */
bool ts_timers_cover(const struct ts_thread *thread, unsigned event, uint64_t time);

/* Without perf events nothing tells us of new mappings, so call this before each sample. */
void ts_timers_read_mappings(struct ts_thread *thread);
