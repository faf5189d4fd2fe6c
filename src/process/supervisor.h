/* The one user of ptrace. The kernel ties a tracee to the thread that seized it, so all calls about
 * it must come from that thread. A tracee may be killed at any moment: calls then return false or
 * do nothing, and TS_EVENT_ENDED follows. */
#pragma once

#include "base/error.h"
#include "core/isa/abi.h"

#include <signal.h>
#include <sys/types.h>

enum ts_follow {
    TS_FOLLOW_THREADS = 1,   /* Threads that it starts are seized too. */
    TS_FOLLOW_PROCESSES = 2, /* So are its forks and vforks. */
    TS_FOLLOW_EXIT = 4,      /* Report TS_EVENT_EXITING. */
    TS_KILL_WITH_US = 8,     /* For programs that cannot run without their supervisor. */
    TS_FOLLOW_FORKS = 16,    /* Its forks are seized, but not its vforks. */
};

/* After all but the last three, the thread is stopped until it is resumed or detached. */
enum ts_event_kind {
    TS_EVENT_SIGNAL,          /* It is about to receive `signal`, which `info` describes. */
    TS_EVENT_PAUSED,          /* Interrupted by us, newly born, or woken from a real stop. */
    TS_EVENT_REAL_STOP,       /* Its process was stopped by `signal`. */
    TS_EVENT_NEW_TASK,        /* It started `other`, whose first event may come before this one. */
    TS_EVENT_EXEC,            /* It has a new program. `other` was its id until then. */
    TS_EVENT_SYSTEM_CALL,     /* At the entry or exit, after TS_RUN_TO_SYSTEM_CALL. */
    TS_EVENT_EXITING,         /* It is about to end with `status`; its memory is still there. */
    TS_EVENT_ENDED,           /* It is gone, with `status`. */
    TS_EVENT_CHILD_STOPPED,   /* A child that is not traced was stopped by `signal`. */
    TS_EVENT_CHILD_CONTINUED, /* A child was continued. */
};

struct ts_event {
    enum ts_event_kind kind;
    pid_t tid, other;
    int signal;
    int status;    /* As from wait(2). */
    bool is_vfork; /* For TS_EVENT_NEW_TASK: it shares our memory until it execs. */
    siginfo_t info;
};

/* Starts to trace one thread, without disturbing it. `follow` is a set of enum ts_follow. On
 * failure errno is kept (ESRCH: it has gone), and the message gives the cause and the remedy. */
bool ts_tracee_seize(pid_t tid, unsigned follow, GError **error);

/* The next event of `tid`, or with -1 of any child or tracee of the calling thread. False if there
 * is none yet (errno is EAGAIN), or none can come (ECHILD). With `block`, which is for one tracee,
 * EAGAIN means that it has died and its TS_EVENT_ENDED will follow those of its other threads. */
bool ts_supervisor_next(pid_t tid, bool block, struct ts_event *out);

/* Whether the signal is a SIGSTOP that a descriptor sent, as the sampler's perf events do. */
static inline bool ts_is_descriptor_stop(const struct ts_event *event)
{
    return event->kind == TS_EVENT_SIGNAL && event->signal == SIGSTOP &&
           event->info.si_code >= POLL_IN && event->info.si_code <= POLL_HUP;
}

/* Lets the thread do what it would have done untraced: take the signal, stay in a real stop until
 * SIGCONT, or run on. Fit for every kind of event. */
void ts_tracee_pass(const struct ts_event *event);

enum ts_pace { TS_RUN_FREELY, TS_RUN_ONE_STEP, TS_RUN_TO_SYSTEM_CALL };

/* Resumes a stopped thread. After TS_EVENT_SIGNAL it gets `signal` instead, or none if that is 0.
 */
void ts_tracee_resume(pid_t tid, enum ts_pace how, int signal);

/* Asks for TS_EVENT_PAUSED. Beware: a few system calls, such as epoll_wait, then fail with EINTR,
 * and a write may be cut short. process/restart.h mends the first. */
bool ts_tracee_interrupt(pid_t tid);

/* Stops tracing a stopped thread, which gets `signal` as with ts_tracee_resume. */
void ts_tracee_detach(pid_t tid, int signal);

/* The registers of a stopped thread. Returns its ABI, which is a 32-bit one for a 32-bit program
 * under a 64-bit kernel, or NULL. */
const struct ts_abi *ts_tracee_registers(pid_t tid, struct ts_registers *out);

/* A register set (NT_PRSTATUS and so on) as the kernel lays it out. Reading returns its size, or
 * 0. */
size_t ts_tracee_read_set(pid_t tid, unsigned note_type, void *out, size_t capacity);
bool ts_tracee_write_set(pid_t tid, unsigned note_type, const void *bytes, size_t size);

/* After TS_EVENT_SIGNAL: replaces what the thread will be told about the signal. */
bool ts_tracee_set_signal_info(pid_t tid, const siginfo_t *info);

/* The kernel's mask of blocked signals: bit n - 1 for signal n. */
bool ts_tracee_signal_mask(pid_t tid, uint64_t *out);
bool ts_tracee_set_signal_mask(pid_t tid, uint64_t mask);
