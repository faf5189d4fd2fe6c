/* What one unwinding thread needs to take a sample to its calling context. */
#pragma once

#include "samples/samples_private.h"

struct ts_collector;

/* Destroy it before `samples`. */
struct ts_collector *ts_collector_create(struct ts_samples *samples);
void ts_collector_destroy(struct ts_collector *collector);

/* Unwinds the sample, adds it to the profile, and sets its results. */
void ts_collector_take(struct ts_collector *collector, struct ts_sample *sample);
