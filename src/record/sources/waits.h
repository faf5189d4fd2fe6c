/* For --wall: the time that threads spend off their CPUs, asleep or ready to run. Its length comes
 * from ts_thread_switch. Its stack comes with the switch where BPF has copied it, and otherwise
 * from a look at the sleeping thread. Each function does nothing if the recorder has no such
 * source. */
#pragma once

#include "record/contexts.h"

struct ts_sampler *ts_waits_create(struct ts_recorder *recorder);

/* Takes over a sample of the stack with which the thread has just left its CPU. */
void ts_waits_give_stack(struct ts_thread *thread, struct ts_sample *sample);

/* A sample of the running thread. It is where the thread is preempted, if nothing better is known.
 */
void ts_waits_note_running(struct ts_thread *thread, struct ts_held_context *stack);

/* For polls, which have no switches to go by. */

/* Whether the thread is asleep with no stack. */
bool ts_waits_lacks_stack(struct ts_thread *thread);

/* Looks at it. That counts only if it has still been given a CPU `runs` times afterwards. */
void ts_waits_look(struct ts_thread *thread, uint64_t runs);

/* It has been preempted for this long, in time that was taken to be running. */
void ts_waits_add_runnable(struct ts_thread *thread, uint64_t duration, uint64_t time);
