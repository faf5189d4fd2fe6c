/* A way of getting samples: perf rings, BPF, stops, timers, waits, a debug stub or perf.data.
 *
 * A source embeds struct ts_source as its first member, and keeps its own state for each thread. It
 * tells a struct ts_samples what the processes do, and submits its samples to the unwinders. All
 * calls come from one thread. Only `drain` and `destroy` are required. */
#pragma once

#include "samples/unwinders.h"

struct ts_source {
    const struct ts_source_type *type;
    struct ts_samples *samples;
    struct ts_unwinders *unwinders;
};

struct ts_source_type {
    const char *name;
    bool (*start)(struct ts_source *source, GError **error);
    /* Readable when there is something to drain, or -1. */
    int (*descriptor)(const struct ts_source *source);
    /* Submits what has come. False once nothing more will. */
    bool (*drain)(struct ts_source *source);
    /* Takes no more samples. What was taken before can still be drained. */
    void (*stop)(struct ts_source *source);
    /* Tells the profile, which is locked, how it was made and what was lost. */
    void (*describe)(struct ts_source *source, struct ts_profile *profile);
    /* Every sample of its own is done by now. */
    void (*destroy)(struct ts_source *source);
};
