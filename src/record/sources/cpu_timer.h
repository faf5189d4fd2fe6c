/* A timer on a thread's CPU time, made by calls from inside its process. Its signal stops a traced
 * thread on its way back to user mode, so it interrupts no system call. */
#pragma once

#include "process/inject.h"
#include "process/tasks.h"

/* The kernel looks at such timers only on its tick, so they fire no more often than this. */
uint64_t ts_cpu_timer_tick(void);

/* Why no calls should be made in a thread with this status, or NULL. */
const char *ts_cpu_timer_obstacle(const struct ts_task_status *status);

/* Makes the timers' signal harmless in the process, where it is not already. */
void ts_cpu_timer_prepare(struct ts_injection *injection, const struct ts_task_status *status);

/* Returns the id of a timer on the thread `tid` of the same process, or minus an errno. */
int ts_cpu_timer_create(struct ts_injection *injection, pid_t tid, uint64_t period);
void ts_cpu_timer_delete(struct ts_injection *injection, int timer);

/* Whether such a timer sent the signal, even one of an earlier recorder that was killed. */
bool ts_cpu_timer_sent(const struct ts_event *event);

/* Whether the thread keeps a timer's signal from arriving. */
bool ts_cpu_timer_is_blocked(pid_t tid);
