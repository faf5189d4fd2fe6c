/* Where perf events are denied, each thread gets a timer on its own CPU time, which we create from
 * inside it. The timer's signal stops the traced thread on its way back to user mode, so it
 * interrupts no system call, and we then drop the signal. */
#include "record/recorder.h"

#include "process/inject.h"
#include "process/memory.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The timers outlive us if we are killed, so their signal must be harmless. This one is reserved by
 * glibc, musl and Go: they keep programs from blocking or catching it, and their own handlers
 * disregard it when a timer sent it. Where it has no handler, we have it ignored. */
enum { TIMER_SIGNAL = 33, TIMER_MARK = 0x74737461 };

/* The kernel's id for the CPU clock of a thread of the caller. */
static long thread_clock(pid_t inner_tid)
{
    enum { SCHEDULER_CLOCK = 2, PER_THREAD = 4, ID_SHIFT = 3 };
    return (int)(~(unsigned)inner_tid << ID_SHIFT | PER_THREAD | SCHEDULER_CLOCK);
}

uint64_t ts_timers_period(const struct ts_recorder *recorder)
{
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return MAX(recorder->event.period, (uint64_t)tick.tv_nsec);
}

static uint64_t cpu_time(pid_t tid)
{
    struct ts_task_schedule schedule;
    ts_task_schedule(tid, &schedule);
    return schedule.cpu_ns;
}

#define CALL(injection, number, ...)                                                               \
    ts_injection_call(injection, number, (unsigned long[TS_CALL_ARGUMENTS]){__VA_ARGS__})

static long ignore_signal(struct ts_injection *injection)
{
    unsigned long action[8] = {(unsigned long)SIG_IGN}; /* The kernel's struct sigaction. */
    uint64_t address = ts_injection_put(injection, action, sizeof action);
    return CALL(injection, SYS_rt_sigaction, TIMER_SIGNAL, address, 0, sizeof(uint64_t));
}

/* Timers are looked at only on ticks, which fall at random in a thread's life. So at a rate above
 * the tick's, the first sample is the first tick. At a lower one, the first period is random. */
static long start_timer(struct ts_injection *injection, struct ts_thread *thread, pid_t inner_tid)
{
    uint64_t period = thread->recorder->event.period;
    uint64_t first = 1;
    if (period == ts_timers_period(thread->recorder))
        first += (uint64_t)(g_random_double() * (double)period);
    struct request {
        struct sigevent signal;
        long times[4]; /* The kernel's struct itimerspec. */
        int timer;
    } request = {
        .signal = {.sigev_notify = SIGEV_THREAD_ID,
                   .sigev_signo = TIMER_SIGNAL,
                   .sigev_value.sival_int = TIMER_MARK,
                   ._sigev_un._tid = inner_tid},
        .times = {period / TS_NS_PER_SECOND, period % TS_NS_PER_SECOND, first / TS_NS_PER_SECOND,
                  first % TS_NS_PER_SECOND},
    };
    uint64_t address = ts_injection_put(injection, &request, sizeof request);
    uint64_t timer = address + offsetof(struct request, timer);
    long result = CALL(injection, SYS_timer_create, thread_clock(inner_tid), address, timer);
    if (result < 0 ||
        !ts_remote_read(injection->event->tid, timer, &thread->timer, sizeof thread->timer))
        return result;
    thread->stops = 0;
    thread->timed_from = thread->timed_until = cpu_time(thread->tid);
    return CALL(injection, SYS_timer_settime, thread->timer, 0,
                address + offsetof(struct request, times));
}

static bool wants_timer(const struct ts_thread *thread)
{
    return thread->traced && thread->timer == TS_NOT_OPEN && !thread->timer_refused;
}

bool ts_timers_have_work(const struct ts_recorder *recorder, const struct ts_process *process)
{
    if (!recorder->on_timers)
        return false;
    for (const GList *link = process->threads.tail; link; link = link->prev) {
        const struct ts_thread *thread = link->data;
        if (recorder->ending ? thread->timer != TS_NOT_OPEN : wants_timer(thread))
            return true;
    }
    return false;
}

static void delete_timers(struct ts_injection *injection, struct ts_process *process, bool all)
{
    GArray *spent = process->program.spent_timers;
    for (; injection && spent && spent->len; g_array_set_size(spent, spent->len - 1))
        CALL(injection, SYS_timer_delete, g_array_index(spent, int, spent->len - 1));
    for (GList *link = process->threads.head; all && link; link = link->next) {
        struct ts_thread *thread = link->data;
        if (injection && thread->timer != TS_NOT_OPEN)
            CALL(injection, SYS_timer_delete, thread->timer);
        thread->timer = TS_NOT_OPEN;
    }
}

/* With no injection, `why_not` is the reason. */
static void start_timers(struct ts_injection *injection, struct ts_process *process,
                         const char *why_not)
{
    for (GList *link = process->threads.head; link; link = link->next) {
        struct ts_thread *thread = link->data;
        struct ts_task_status status;
        if (!wants_timer(thread))
            continue;
        long result = -ESRCH;
        if (injection && ts_task_status(thread->tid, &status))
            result = start_timer(injection, thread, status.inner_tid);
        thread->timer_refused = result < 0;
        if (!injection || (result < 0 && result != -ESRCH && result != -EINVAL))
            ts_recorder_name_unsampled(thread->recorder, thread->tid,
                                       injection ? g_strerror((int)-result) : why_not);
    }
}

/* A filter that we do not share may punish a call that the program never makes by itself. */
static const char *why_not_inject(const struct ts_task_status *status)
{
    static struct ts_task_status own;
    if (!own.pid)
        ts_task_status(getpid(), &own);
    return status->filters > own.filters ? "it has a seccomp filter of its own" : NULL;
}

void ts_timers_work(struct ts_thread *thread, struct ts_event *event)
{
    struct ts_task_status status;
    struct ts_injection storage, *injection = NULL;
    if (!ts_task_status(thread->tid, &status))
        return;
    const char *why_not = why_not_inject(&status);
    if (!why_not && ts_injection_begin(&storage, event))
        injection = &storage;

    bool ending = thread->recorder->ending;
    delete_timers(injection, thread->process, ending);
    if (injection && !ending && !((status.caught | status.ignored) & ts_signal_bit(TIMER_SIGNAL)))
        ignore_signal(injection);
    if (!ending)
        start_timers(injection, thread->process, why_not ? why_not : "we cannot make calls in it");
    if (injection)
        ts_injection_end(injection);
}

/* How unlikely it is that a stop now would show: a thread in a long write must be mended. */
static int fitness_to_stop(const struct ts_thread *thread)
{
    struct ts_task_wait wait;
    struct ts_task_status status;
    if (!thread->traced || !ts_task_status(thread->tid, &status) || strchr("ZXD", status.state))
        return 0;
    if (!ts_task_wait(thread->tid, &wait))
        return 2;
    return wait.system_call == SYS_futex || wait.system_call == SYS_clock_nanosleep ? 3 : 1;
}

void ts_timers_ask_for_stop(struct ts_process *process)
{
    enum { BEST = 3 };
    struct ts_thread *best = process->threads.head->data;
    int best_fitness = 0;
    for (GList *link = process->threads.head; link && best_fitness < BEST; link = link->next) {
        int fitness = fitness_to_stop(link->data);
        if (fitness > best_fitness) {
            best = link->data;
            best_fitness = fitness;
        }
    }
    ts_waits_look_at(best, 0);
    ts_tracee_interrupt(best->tid);
}

/* A thread that starts while we attach is either followed or found by the next round. */
bool ts_timers_attach(struct ts_recorder *recorder, pid_t pid, GError **error)
{
    g_autoptr(GError) refusal = NULL;
    for (unsigned before = UINT_MAX; before != recorder->traced_threads;) {
        before = recorder->traced_threads;
        g_autoptr(GArray) threads = ts_task_list(pid, error);
        if (!threads)
            return false;
        for (guint i = 0; i < threads->len; i++) {
            struct ts_thread *thread =
                ts_thread_get(recorder, pid, g_array_index(threads, pid_t, i));
            if (!ts_tracees_seize(thread, refusal ? NULL : &refusal))
                ts_thread_forget(thread);
        }
    }
    if (!recorder->traced_threads) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return false;
    }
    ts_timers_ask_for_stop(g_hash_table_lookup(recorder->processes, GINT_TO_POINTER(pid)));
    return true;
}

/* That includes the timers of an earlier recorder that was killed. */
bool ts_timers_sent(const struct ts_event *event)
{
    return event->signal == TIMER_SIGNAL && event->info.si_code == SI_TIMER &&
           event->info.si_value.sival_int == TIMER_MARK;
}

/* Nothing tells us of new mappings, so we read them all, for at most a small share of the time. */
void ts_timers_read_mappings(struct ts_thread *thread)
{
    enum { TIME_SHARE = 25, EARLY_STOPS = 25 }; /* Most libraries are loaded early. */
    struct ts_program *program = &thread->process->program;
    int64_t now = g_get_monotonic_time();
    if (!thread->recorder->on_timers ||
        (now < program->next_reading && program->faults && thread->stops > EARLY_STOPS))
        return;
    struct ts_task_stat stat;
    ts_process_stat(thread->process->pid, &stat);
    uint64_t faults = stat.faults;
    if (faults == program->faults && thread->stops)
        return;
    int64_t start = ts_own_time_us();
    program->faults = faults;
    ts_samples_adopt(thread->recorder->samples, thread->process->pid, NULL);
    program->next_reading = now + TIME_SHARE * (ts_own_time_us() - start);
}

void ts_timers_sample(struct ts_thread *thread, const struct ts_event *event)
{
    if (event->info.si_timerid != thread->timer)
        return;
    uint64_t amount = (1 + (uint64_t)event->info.si_overrun) * thread->recorder->event.period;
    thread->timed_until += amount;
    ts_timers_read_mappings(thread);
    ts_capture_stopped(thread, amount);
}

/* The time since its last tick goes to its last stack. A thread that ran for less than a tick was
 * lucky to meet one, and also stands for those that did not. */
void ts_timers_note_exit(struct ts_thread *thread)
{
    uint64_t tick = ts_timers_period(thread->recorder);
    ts_timers_check_blocked(thread);
    if (!thread->stops || thread->recorder->ending || tick == thread->recorder->event.period)
        return;
    uint64_t end = MAX(cpu_time(thread->tid), thread->timed_from + tick);
    ts_capture_extend(thread, end - MIN(end, thread->timed_until));
}

void ts_timers_check_blocked(struct ts_thread *thread)
{
    struct ts_task_status status;
    if (thread->timer != TS_NOT_OPEN && !thread->stops && ts_task_status(thread->tid, &status) &&
        (status.pending_here & status.blocked & ts_signal_bit(TIMER_SIGNAL)))
        ts_recorder_name_unsampled(thread->recorder, thread->tid, "it blocks the timer's signal");
}
