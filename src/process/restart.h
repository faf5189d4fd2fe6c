/* Hides that a traced thread was woken for nothing.
 *
 * The kernel drops an ignored signal (SIGCHLD, SIGWINCH) as it is sent, unless the thread is
 * traced. Then it wakes the thread, as ts_tracee_interrupt and SIGCONT do, so that epoll_wait fails
 * with EINTR and a long write returns early. This makes such a call again, for the time or the
 * bytes that are left, and gives the program one result. */
#pragma once

#include "process/call_state.h"
#include "process/supervisor.h"
#include "process/tasks.h"

enum ts_restart_stage { TS_RESTART_IDLE, TS_RESTART_REWOUND, TS_RESTART_RUNNING };

/* One for each thread. Zero it to start. */
struct ts_restart {
    /* Optional, from the caller: where the thread was last seen waiting, how often it had slept
     * (ts_task_status), and since when (g_get_monotonic_time). The kernel does not say when a call
     * began, so without this the first restart gets the whole timeout again. */
    struct ts_task_wait wait;
    uint64_t sleeps;
    int64_t waiting_since;

    /* Private. */
    enum ts_restart_stage stage;
    struct ts_call_state interrupted;
    int64_t began;
    long done;
    bool cut_again, has_watched;
    unsigned stops_to_watch;
    struct ts_task_wait watched;
};

/* As ts_tracee_pass, for every event of the thread. If `ours`, the event's signal is dropped. */
void ts_restart_pass(struct ts_restart *restart, const struct ts_event *event, bool ours);

/* Whether this call times out within a second, and ts_restart_pass can make it go on with the time
 * that is left. */
bool ts_restart_times_out_soon(pid_t tid, const struct ts_task_wait *wait);

/* Whether an untraced thread would have slept through the event. */
bool ts_restart_is_harmless(const struct ts_event *event);

/* For an event that is not, if the caller resumes the thread itself: lets the call fail after all.
 */
void ts_restart_abandon(struct ts_restart *restart, pid_t tid);

/* A quicker way on from a stop that is known not to be in a system call. */
void ts_restart_resume(const struct ts_restart *restart, pid_t tid, int signal);

/* Whether a call of ours is under way, so that the thread must be resumed through
 * ts_restart_pass, and must not be detached or have calls injected. */
static inline bool ts_restart_busy(const struct ts_restart *restart)
{
    return restart->stage != TS_RESTART_IDLE;
}

/* Detaches a stopped thread that is not busy. A call that failed with EINTR is made again, with its
 * whole timeout. */
void ts_restart_detach(struct ts_restart *restart, const struct ts_event *event, bool ours);

/* For a caller that stopped the thread for one look: detaches it. If the stop has cut a write
 * short, this first stays, for up to two seconds, while the rest is written. */
void ts_restart_release(struct ts_event *event);
