/* What /proc says about processes and threads. None of this disturbs them. */
#pragma once

#include "base/error.h"
#include "core/isa/abi.h"

#include <sys/types.h>

enum { TS_TASK_NAME_SIZE = 64 };

struct ts_task_status {
    char name[TS_TASK_NAME_SIZE];
    char state; /* R, S, D, T, t, Z and so on. */
    pid_t pid, parent, tracer;
    pid_t inner_pid, inner_tid; /* As it knows them, in its own PID namespace. */
    uid_t user;
    uint64_t pending, blocked, ignored, caught; /* Sets of ts_signal_bit. */
    uint64_t pending_here; /* The part of `pending` that is for this thread alone. */
    uint64_t sleeps;       /* How often it has waited or stopped. */
    uint64_t preemptions;
    unsigned filters; /* How many seccomp filters it runs under. */
};

static inline uint64_t ts_signal_bit(int signal)
{
    return UINT64_C(1) << (signal - 1);
}

/* The text of /proc/TID/NAME, or NULL with errno set. */
char *ts_task_file(pid_t tid, const char *name);

/* False if the thread has gone. */
bool ts_task_status(pid_t tid, struct ts_task_status *out);

/* The ids (pid_t) of a process's threads, the main one first. */
GArray *ts_task_list(pid_t pid, GError **error);

/* `pid` or, once its main thread has ended, another of its threads. /proc shows a process's memory
 * and files only under a thread that lives. */
pid_t ts_task_living(pid_t pid);

/* The ids (pid_t) of all processes. */
GArray *ts_process_list(void);

/* The ABI of the program that a process runs, or NULL. */
const struct ts_abi *ts_task_abi(pid_t pid);

/* Where a thread that is not running entered the kernel. */
struct ts_task_wait {
    int64_t system_call; /* Or -1 if it is not in one; there are then no arguments. */
    uint64_t arguments[6], sp, pc;
};

/* False if it is running or gone, or if we may not trace it. */
bool ts_task_wait(pid_t tid, struct ts_task_wait *out);

struct ts_task_schedule {
    uint64_t cpu_ns;      /* Exact while it is stopped. */
    uint64_t runnable_ns; /* Spent waiting for a CPU. */
    uint64_t runs;        /* While this stays the same and it is asleep, so does its stack. */
};

/* False if the thread has gone. Without CONFIG_SCHED_INFO, `cpu_ns` goes in steps of 10 ms and
 * `runnable_ns` is 0. */
bool ts_task_schedule(pid_t tid, struct ts_task_schedule *out);

/* Only the `runs` of that. */
bool ts_task_runs(pid_t tid, uint64_t *out);

/* Of a whole process, or of one thread. */
struct ts_task_stat {
    char state;
    pid_t parent;
    bool is_ending; /* It is in exit, or is past it. For a process, that is its main thread. */
    bool is_kernel;
    uint64_t faults; /* Until a process has more page faults, it has run no new library. */
    uint64_t user_ns, kernel_ns; /* In steps of 10 ms. */
    uint64_t first_sp;           /* The address of argc, or 0 if we may not know it. */
};

/* False, with all zeroes, if it has gone. */
bool ts_process_stat(pid_t pid, struct ts_task_stat *out);
bool ts_thread_stat(pid_t tid, struct ts_task_stat *out);

/* Whether some thread of the process has yet to call exit. */
bool ts_process_lives(pid_t pid);

/* The address of argc, which the main thread's frames lie below. 0 if it is not known. */
uint64_t ts_task_first_sp(pid_t pid);

/* An address in the C library's record of a thread, which glibc keeps just above the frames of the
 * threads that it starts. 0 if it is not known. */
uint64_t ts_task_control_block(pid_t tid);
