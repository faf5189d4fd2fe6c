/* Perf events that stop a traced thread with SIGSTOP, and what keeps the program from staying
 * stopped if we are killed.
 *
 * When we die, the kernel closes our descriptors in order, one way or the other. A pipe on each
 * side of a process's events sends it SIGCONT on closing, so one of them comes after the last
 * SIGSTOP. */
#pragma once

#include "process/supervisor.h"
#include "record/events.h"

/* One for each process. Zero it to start. */
struct ts_stop_guard {
    bool armed;
    int below[2], above[2];
};

/* Only once no SIGSTOP of ours can be on its way. It sends nothing. */
void ts_stop_guard_deinit(struct ts_stop_guard *guard);

/* An event that stops the thread after `period`, in user mode only. -1 on failure. */
int ts_stop_event_open(const struct ts_sampled_event *event, uint64_t period, pid_t pid, pid_t tid,
                       struct ts_stop_guard *guard);

void ts_stop_event_close(int descriptor);
void ts_stop_event_set_period(int descriptor, uint64_t period);

/* Whether the thread has a SIGCONT pending, which no stop of ours may come before. */
bool ts_stop_would_discard_continue(pid_t tid);

/* Whether that event, which may have been closed since, sent this signal. */
bool ts_stop_event_sent(int descriptor, const struct ts_event *event);
