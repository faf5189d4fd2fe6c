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
    uint64_t switches;                          /* How often it has left a CPU. */
    bool filtered;                              /* It runs under seccomp. */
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

/* The ids (pid_t) of the processes that one thread has started and not yet waited for. */
GArray *ts_task_children(pid_t tid);

/* The ABI of the program that a process runs, or NULL. */
const struct ts_abi *ts_task_abi(pid_t pid);

/* Where a thread that is not running entered the kernel. */
struct ts_task_wait {
    int64_t system_call; /* Or -1 if it is not in one; there are then no arguments. */
    uint64_t arguments[6], sp, pc;
};

/* False if it is running or gone, or if we may not trace it. */
bool ts_task_wait(pid_t tid, struct ts_task_wait *out);

/* Nanoseconds that a thread has spent on a CPU, as of the last tick or switch. */
bool ts_task_cpu_time(pid_t tid, uint64_t *out);
