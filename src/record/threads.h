/* The threads and processes that a recording follows. */
#pragma once

#include "process/restart.h"
#include "record/recorder.h"
#include "record/stop_events.h"

struct ts_process {
    pid_t pid;
    GQueue threads;
    void *states[TS_SOURCE_KINDS];

    struct ts_stop_guard guard;
    pid_t left_for; /* A child that may want to trace it: see tracees.c. */
    uint64_t left_until;

    /* All that exec starts afresh. */
    struct ts_program {
        const struct ts_abi *abi;
        bool examined;
        const char *exemption; /* Once examined, why it must not be traced. */
        bool needs_in_place;   /* Its rules read more than the stack. */
        bool met_unknown_code; /* So what we know of its mappings may be out of date. */
    } program;
};

enum ts_ptrace_state {
    TS_UNTRACED,
    TS_TRACED,
    TS_HELD,         /* It stays stopped while its stack is unwound in place. */
    TS_EXECUTE_AGAIN /* ptrace has withheld privilege from its program: see ts_injection_exec_again.
                      */
};

enum ts_phase { TS_ON_CPU, TS_READY, TS_ASLEEP };

/* Samples hold references (g_rc_box), so it may outlive the thread. */
struct ts_thread {
    struct ts_recorder *recorder;
    struct ts_process *process; /* NULL once it has gone. */
    GList link;
    pid_t pid, tid;
    void *states[TS_SOURCE_KINDS];

    struct ts_tracee {
        enum ts_ptrace_state state;
        struct ts_event held_at;
        struct ts_restart restart;
        bool gets_stop_signals; /* One of ours may be on its way. */
        bool has_stopped;       /* Since we last looked at how long it has been waiting. */
        uint64_t runs;          /* At that look. */
    } tracee;

    /* Where there are context-switch records. */
    enum ts_phase phase;
    uint64_t phase_since; /* 0 until its phase is known. */
    bool may_be_running;  /* It was runnable when we came, and has shown no more yet. */
    uint64_t cpu_before;  /* Its CPU time until then. */
    uint64_t cpu_accounted;

    struct ts_stack_bounds {
        uint64_t top, floor, touched_at; /* Each is 0 until it is needed. */
    } stack;
};

/* The state that the source of this kind has for a thread or a process. It starts as all zeroes. */
static inline void *ts_state(void *states[], enum ts_source_kind kind, size_t size)
{
    if (!states[kind])
        states[kind] = g_malloc0(size);
    return states[kind];
}

struct ts_thread *ts_thread_find(const struct ts_recorder *recorder, pid_t tid);
struct ts_process *ts_process_find(const struct ts_recorder *recorder, pid_t pid);
struct ts_thread *ts_thread_get(struct ts_recorder *recorder, pid_t pid, pid_t tid);

/* The thread has ended, or we follow it no longer. */
void ts_thread_forget(struct ts_thread *thread);
void ts_thread_release(struct ts_thread *thread);

/* The threads, held, so that a loop over them may forget some. */
GPtrArray *ts_threads_list(const struct ts_recorder *recorder);

void ts_thread_switch(struct ts_thread *thread, enum ts_phase phase, uint64_t time);

/* It has been sampled or is leaving its CPU, so it was on one. */
void ts_thread_was_running(struct ts_thread *thread);

/* The thread has started another program. */
void ts_thread_executed(struct ts_thread *thread);

/* The CPU time that it had used by `time`, and that is not in the profile yet. */
uint64_t ts_thread_unaccounted(const struct ts_thread *thread, uint64_t time);

/* Takes note that this much of the thread's has gone into the profile, if the metric is CPU time.
 */
void ts_thread_account(struct ts_thread *thread, uint32_t metric, uint64_t amount);

static inline bool ts_thread_is_traced(const struct ts_thread *thread)
{
    return thread->tracee.state != TS_UNTRACED;
}
