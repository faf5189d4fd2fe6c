/* The choice among the ways of sampling. It looks at nothing but its arguments. */
#pragma once

#include "record/events.h"

enum ts_source_kind {
    /* One of the first three gives most samples, and the news of threads and mappings. */
    TS_SOURCE_BPF,
    TS_SOURCE_COPIES,
    TS_SOURCE_TIMERS, /* Beside copies, they sample only time in the kernel. */
    TS_SOURCE_STOPS,
    TS_SOURCE_WAITS,
    TS_SOURCE_POLLS, /* They tell of waits where there are no context-switch records. */
    TS_SOURCE_KINDS,
};

/* What the machine lets us do. Each refusal is a clause with a remedy, or NULL. */
struct ts_abilities {
    const char *bpf_refusal, *perf_refusal;
    bool kernel;    /* Perf events may sample the kernel. */
    bool is_hybrid; /* See struct ts_cpus. */
};

struct ts_plan {
    enum ts_source_kind first;
    bool uses[TS_SOURCE_KINDS];
    bool kernel;       /* The first source samples the kernel. */
    bool all_on_stops; /* Rather than only the threads whose copies are cut. */
    bool may_trace;
    bool needs_shield; /* See ts_launch_shield. */
};

/* Whether the BPF program is worth loading. */
bool ts_policy_wants_bpf(const struct ts_record_options *options);

bool ts_policy_choose(const struct ts_record_options *options,
                      const struct ts_sampled_events *events, const struct ts_abilities *abilities,
                      struct ts_plan *out, GError **error);

/* Whether a thread is to leave BPF for stops, once `cut` of its samples have lacked some memory. */
bool ts_policy_leaves_bpf(uint64_t samples, uint64_t cut);

/* Whether a process has spent enough of its time in the kernel to be given timers. */
bool ts_policy_times_kernel(uint64_t user_ns, uint64_t kernel_ns);
