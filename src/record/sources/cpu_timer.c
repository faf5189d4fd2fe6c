#include "record/sources/cpu_timer.h"

#include "process/memory.h"
#include "record/clocks.h"

#include <sys/syscall.h>
#include <unistd.h>

/* The timers outlive us if we are killed, so their signal must be harmless. This one is reserved by
 * glibc, musl and Go: they keep programs from blocking or catching it, and their own handlers
 * disregard it when a timer sent it. Where it has no handler, we have it ignored. */
enum { TIMER_SIGNAL = 33, TIMER_MARK = 0x74737461 };

#define CALL(injection, number, ...)                                                               \
    ts_injection_call(injection, number, (unsigned long[TS_CALL_ARGUMENTS]){__VA_ARGS__})

uint64_t ts_cpu_timer_tick(void)
{
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return (uint64_t)tick.tv_nsec;
}

/* A filter that we do not share may punish a call that the program never makes by itself. */
const char *ts_cpu_timer_obstacle(const struct ts_task_status *status)
{
    static struct ts_task_status own;
    if (!own.pid)
        ts_task_status(getpid(), &own);
    return status->filters > own.filters ? "it has a seccomp filter of its own" : NULL;
}

void ts_cpu_timer_prepare(struct ts_injection *injection, const struct ts_task_status *status)
{
    unsigned long action[8] = {(unsigned long)SIG_IGN}; /* The kernel's struct sigaction. */
    if ((status->caught | status->ignored) & ts_signal_bit(TIMER_SIGNAL))
        return;
    uint64_t address = ts_injection_put(injection, action, sizeof action);
    CALL(injection, SYS_rt_sigaction, TIMER_SIGNAL, address, 0, sizeof(uint64_t));
}

/* The kernel's id for the CPU clock of a thread of the caller. */
static long thread_clock(pid_t inner_tid)
{
    enum { SCHEDULER_CLOCK = 2, PER_THREAD = 4, ID_SHIFT = 3 };
    return (int)(~(unsigned)inner_tid << ID_SHIFT | PER_THREAD | SCHEDULER_CLOCK);
}

/* Ticks fall at random in a thread's life. So at a rate above the tick's, the first sample is the
 * first tick. At a lower one, the first period is random. */
int ts_cpu_timer_create(struct ts_injection *injection, pid_t tid, uint64_t period)
{
    struct ts_task_status status;
    if (!ts_task_status(tid, &status))
        return -ESRCH;
    uint64_t first = 1;
    if (period > ts_cpu_timer_tick())
        first += (uint64_t)(g_random_double() * (double)period);
    struct timer_request {
        struct sigevent signal;
        long times[4]; /* The kernel's struct itimerspec. */
        int timer;
    } request = {
        .signal = {.sigev_notify = SIGEV_THREAD_ID,
                   .sigev_signo = TIMER_SIGNAL,
                   .sigev_value.sival_int = TIMER_MARK,
                   ._sigev_un._tid = status.inner_tid},
        .times = {period / TS_NS_PER_SECOND, period % TS_NS_PER_SECOND, first / TS_NS_PER_SECOND,
                  first % TS_NS_PER_SECOND},
    };
    uint64_t address = ts_injection_put(injection, &request, sizeof request);
    uint64_t id = address + offsetof(struct timer_request, timer);
    long result = CALL(injection, SYS_timer_create, thread_clock(status.inner_tid), address, id);
    if (result < 0)
        return (int)result;
    if (!ts_remote_read(injection->event->tid, id, &request.timer, sizeof request.timer))
        return -ESRCH;
    CALL(injection, SYS_timer_settime, request.timer, 0,
         address + offsetof(struct timer_request, times));
    return request.timer;
}

void ts_cpu_timer_delete(struct ts_injection *injection, int timer)
{
    CALL(injection, SYS_timer_delete, timer);
}

bool ts_cpu_timer_sent(const struct ts_event *event)
{
    return event->signal == TIMER_SIGNAL && event->info.si_code == SI_TIMER &&
           event->info.si_value.sival_int == TIMER_MARK;
}

bool ts_cpu_timer_is_blocked(pid_t tid)
{
    struct ts_task_status status;
    return ts_task_status(tid, &status) &&
           (status.pending_here & status.blocked & ts_signal_bit(TIMER_SIGNAL));
}
