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
    unsigned filters;      /* How many seccomp filters it runs under. */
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

/* The ABI of the program that a process runs, or NULL. */
const struct ts_abi *ts_task_abi(pid_t pid);

/* Where a thread that is not running entered the kernel. */
struct ts_task_wait {
    int64_t system_call; /* Or -1 if it is not in one; there are then no arguments. */
    uint64_t arguments[6], sp, pc;
};

/* False if it is running or gone, or if we may not trace it. */
bool ts_task_wait(pid_t tid, struct ts_task_wait *out);

/* Nanoseconds that a thread has spent on a CPU: exact while it is stopped, and 0 if it has gone. */
uint64_t ts_task_cpu_time(pid_t tid);

/* How many times a thread has been given a CPU. While that stays the same, so does its stack. */
bool ts_task_runs(pid_t tid, uint64_t *out);

/* The address of argc, which the main thread's frames lie below. 0 if it is not known. */
uint64_t ts_task_first_sp(pid_t pid);

/* How many page faults a process has had. Until that grows, it has run no new library. */
uint64_t ts_task_faults(pid_t pid);

/* An address in the C library's record of a thread, which glibc keeps just above the frames of the
 * threads that it starts. 0 if it is not known. */
uint64_t ts_task_control_block(pid_t tid);
