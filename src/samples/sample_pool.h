/* Unwinds a recording's samples on several threads, while the caller reads on. */
#pragma once

#include "samples/samples.h"

struct ts_sample_pool;

/* `release` is called, on the caller's thread, with the owner of each record that is done with. */
struct ts_sample_pool *ts_sample_pool_create(struct ts_samples *samples,
                                             void (*release)(void *context, void *owner),
                                             void *context);

/* Adds a SAMPLE with a weight of 1, in time order with ts_samples_note. */
void ts_sample_pool_add(struct ts_sample_pool *pool, const struct ts_perf_record *record,
                        void *owner);

/* Waits until every sample is in the profile. */
void ts_sample_pool_destroy(struct ts_sample_pool *pool);
