/* The threads that turn samples into calling contexts, while the thread that gets them goes on. All
 * these calls are for that one thread.
 *
 *     struct ts_sample *sample = ts_unwinders_new_sample(pool, pid, tid, size);
 *     ... copy the stack to ts_sample_room(sample), and fill in the rest ...
 *     ts_unwinders_submit(pool, sample);
 *     ts_unwinders_collect(pool);
 */
#pragma once

#include "samples/samples.h"

struct ts_unwinders;

/* With live processes the submitting thread never unwinds. With a recording it does its share. */
struct ts_unwinders *ts_unwinders_create(struct ts_samples *samples);
/* It finishes first. */
void ts_unwinders_destroy(struct ts_unwinders *pool);

/* A sample of the thread as it is now, otherwise zeroed, with room for `size` bytes. NULL if `size`
 * is not 0, the processes are live, and 40 MB of samples are waiting already. */
struct ts_sample *ts_unwinders_new_sample(struct ts_unwinders *pool, int pid, int tid, size_t size);
uint8_t *ts_sample_room(struct ts_sample *sample);

/* Each new sample goes to one of these two. */
void ts_unwinders_submit(struct ts_unwinders *pool, struct ts_sample *sample);
void ts_unwinders_discard(struct ts_unwinders *pool, struct ts_sample *sample);

/* Has the pages for a sample of this size ready, so that a stopped thread need not wait for them.
 */
void ts_unwinders_preallocate(struct ts_unwinders *pool, size_t size);

/* Starts the samples that are due, and calls `done` for those that are done. Never waits. Call it
 * after each round of draining: only a stopped thread's sample is sure to start without it. */
void ts_unwinders_collect(struct ts_unwinders *pool);

/* Readable when a sample is done that cannot wait for the next ts_unwinders_collect. */
int ts_unwinders_descriptor(const struct ts_unwinders *pool);

/* Waits until every sample is done. */
void ts_unwinders_finish(struct ts_unwinders *pool);
