/* Samples of running firmware, each taken by halting it through its gdb stub. */
#pragma once

#include "firmware/remote.h"
#include "samples/source.h"

/* The samples go to metric 0, and each stands for the nanoseconds that the target ran before it.
 * Its time is CLOCK_MONOTONIC's. `executable` is the firmware. */
struct ts_source *ts_stub_source_create(struct ts_samples *samples, struct ts_unwinders *unwinders,
                                        const struct ts_remote_options *options,
                                        const char *executable, unsigned frequency, GError **error);

/* After `stop`: false if the stub failed, which ended the samples early. */
bool ts_stub_source_check(struct ts_source *source, GError **error);
