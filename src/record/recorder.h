/* What the sources of one recording share. Only the main thread touches it. That thread also
 * supervises the traced threads, so it does nothing slow: see samples/unwinders.h and saver.h. */
#pragma once

#include "record/clocks.h"
#include "record/policy.h"
#include "samples/source.h"

struct ts_event;
struct ts_launch;
struct ts_process;
struct ts_thread;

/* A source of a live recording. Each keeps its own state for a thread or process in their `states`,
 * at its kind. */
struct ts_sampler {
    struct ts_source source;
    const struct ts_sampler_hooks *hooks;
    struct ts_recorder *recorder;
};

/* All are optional. */
struct ts_sampler_hooks {
    /* How long it can wait for its next drain. */
    uint64_t (*patience)(const struct ts_sampler *sampler);
    /* Adds what it has been holding back to the profile. If `closing`, nothing can follow in this
     * profile, so what has no stack yet is [not sampled]. It comes for each thread, then with NULL.
     */
    void (*flush)(struct ts_sampler *sampler, struct ts_thread *thread, bool closing);

    /* The thread has got or left a CPU, or been woken, as its `phase` now says. */
    void (*switched)(struct ts_sampler *sampler, struct ts_thread *thread);
    /* The process has a new program. This may come twice for one exec. */
    void (*executed)(struct ts_sampler *sampler, struct ts_thread *thread);
    /* These two release what the source's state holds. The state itself is freed for it. */
    void (*thread_ended)(struct ts_sampler *sampler, struct ts_thread *thread);
    void (*process_ended)(struct ts_sampler *sampler, struct ts_process *process);

    /* For sources that trace threads: see tracees.h. */

    /* Whether it needs the thread to stay traced. */
    bool (*keeps)(const struct ts_sampler *sampler, const struct ts_thread *thread);
    /* Whether it sent the signal that the thread is about to get, which is then dropped. */
    bool (*sent)(const struct ts_sampler *sampler, const struct ts_thread *thread,
                 const struct ts_event *event);
    /* The thread has stopped, by the source's own signal if `own`. It may be held. */
    void (*stopped)(struct ts_sampler *sampler, struct ts_thread *thread,
                    const struct ts_event *event, bool own);
    /* The thread is about to go on from a stop in which calls can be made for it. */
    void (*inject)(struct ts_sampler *sampler, struct ts_thread *thread, struct ts_event *event);
    /* The process is to be left alone for a while, or for good. */
    void (*withdraw)(struct ts_sampler *sampler, struct ts_process *process);
    /* After that: whether nothing of the source's is left in it. If not, it hurries that along. */
    bool (*has_withdrawn)(struct ts_sampler *sampler, struct ts_process *process);
};

struct ts_recorder {
    const struct ts_record_options *options;
    struct ts_sampled_events events;
    struct ts_cpus cpus;
    struct ts_plan plan;
    struct ts_launch *launch; /* NULL if we started no command. */
    pid_t command;            /* Its process, or 0. */
    int cgroup;               /* The folder of --cgroup. */

    struct ts_samples *samples;
    struct ts_unwinders *unwinders;
    struct ts_sampler *sources[TS_SOURCE_KINDS]; /* NULL for those that are not used. */
    GHashTable *threads, *processes;             /* By id. */
    struct ts_tracees *tracees;

    uint64_t started;
    uint64_t now;        /* The first source has told of all that happened until then. */
    unsigned generation; /* How many profiles have been closed. */
    bool ending;
    bool closed; /* The last profile is the saver's, and must not be touched. */

    size_t latest_snapshot; /* Its size. */
    uint64_t cpu_accounted; /* The CPU time that is in the profiles, with a stack or without. */
    char *why_not_bpf;
    GPtrArray *notes; /* For the summary. */
    GString *unsampled_threads;
    unsigned unsampled_count;
};

/* Runs its statement with `sampler` at each source that has the hook. */
#define TS_EACH_WITH_HOOK(sampler, recorder, hook)                                                 \
    for (struct ts_sampler *const *at_ = (recorder)->sources, *(sampler);                          \
         at_ < (recorder)->sources + TS_SOURCE_KINDS; at_++)                                       \
        if (((sampler) = *at_) && (sampler)->hooks->hook)

/* All but `tracees`, `events`, `plan` and what ts_profiles_init makes. */
void ts_recorder_init(struct ts_recorder *recorder, const struct ts_record_options *options);
void ts_recorder_deinit(struct ts_recorder *recorder);

/* A zeroed source of `size` bytes, which starts with its struct ts_sampler. */
void *ts_sampler_create(struct ts_recorder *recorder, size_t size,
                        const struct ts_source_type *type, const struct ts_sampler_hooks *hooks);

/* The `destroy` of a source that holds nothing else. */
void ts_sampler_destroy(struct ts_source *source);

/* Has the first source tell what has happened by now, such as new mappings. */
void ts_recorder_catch_up(struct ts_recorder *recorder);

/* The command, or the first process of -p, or 0. What belongs to no known thread is put there. */
pid_t ts_recorder_main_process(const struct ts_recorder *recorder);

/* Only where there is CPU time among the events. */
static inline uint32_t ts_clock_metric(const struct ts_recorder *recorder)
{
    return (uint32_t)recorder->events.clock;
}

static inline uint64_t ts_clock_period(const struct ts_recorder *recorder)
{
    return recorder->events.items[recorder->events.clock].period;
}

/* Adds a sentence to the summary. Only the first few are kept. */
void ts_recorder_note(struct ts_recorder *recorder, const char *format, ...) G_GNUC_PRINTF(2, 3);
void ts_recorder_name_unsampled(struct ts_recorder *recorder, pid_t tid, const char *why);
#define TS_HIDDEN_PROGRAM "it is set-ID or cannot be read, so only root may watch it"

/* Adds a few words to what the profile says of how it was sampled. */
void ts_describe_capture(struct ts_profile *profile, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Has the profile, which is locked, say how it was made. */
void ts_recorder_describe(struct ts_recorder *recorder, struct ts_profile *profile);
