/* For timers.c: its state, and the making and deleting of timers. That is done by calls that are
 * injected at a stop, and any thread of a process can do it for all. */
#pragma once

#include "record/snapshots.h"

struct timers_source {
    struct ts_sampler sampler;
    bool alone;      /* There are no perf events. */
    uint64_t period; /* As far as the tick allows. */
    unsigned threads;
    uint64_t next_review;
};

struct timers_thread {
    bool has_timer, refused;
    int timer;
    uint64_t since, stops;
    uint64_t in_kernel;             /* The time that its stops have stood for. */
    uint64_t cpu_seen, unaccounted; /* At its latest stop. */
    bool had_trigger;               /* A stop event, for a stop in which to make the timers. */
    int trigger;
    struct ts_snapshots snapshots;
};

struct timers_process {
    bool wanted, refused;
    bool steady;   /* It was wanted over a whole second of CPU time. */
    GArray *spent; /* int: the timers of threads that have gone. */
    unsigned timers;
    bool many_lack_timers;       /* Otherwise only a new thread may, and makes its own. */
    struct ts_thread *triggered; /* The one whose trigger is open. */
    bool reviewed;
    struct ts_task_stat before; /* When we last started to count its time in the kernel. */
    uint64_t faults;            /* As of the last reading of its mappings. */
    uint64_t next_reading, samples;
};

static inline struct timers_source *source_of(const struct ts_recorder *recorder)
{
    return (struct timers_source *)recorder->sources[TS_SOURCE_TIMERS];
}

static inline struct timers_thread *state_of(struct ts_thread *thread)
{
    return ts_state(thread->states, TS_SOURCE_TIMERS, sizeof(struct timers_thread));
}

static inline struct timers_process *process_state(struct ts_process *process)
{
    return ts_state(process->states, TS_SOURCE_TIMERS, sizeof(struct timers_process));
}

/* Whether its threads are to have timers now. */
bool ts_timers_are_wanted(const struct ts_recorder *recorder, struct ts_process *process);

/* Says in the summary why a thread has none. */
void ts_timers_refuse(struct ts_thread *thread, const char *why);

uint64_t ts_timers_cpu_time(const struct ts_thread *thread);

/* The source's `inject`. */
void ts_timers_inject(struct ts_sampler *sampler, struct ts_thread *thread, struct ts_event *event);

/* Interrupts the thread in which that is least likely to show. */
void ts_timers_ask_for_stop(struct ts_process *process);

/* Beside copies: traces the process, and brings about a stop if some thread lacks its timer. */
void ts_timers_pursue(struct ts_process *process);
void ts_timers_close_trigger(struct ts_process *process);
