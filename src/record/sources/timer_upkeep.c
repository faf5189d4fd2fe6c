#include "record/sources/timer_upkeep.h"

#include "process/harmless.h"
#include "record/priority.h"
#include "record/sources/cpu_timer.h"
#include "record/tracees.h"

/* The kernel looks through all traced threads for each stop that it reports, so a process with more
 * than this is not traced just for its time in the kernel. */
enum { MOST_THREADS = 300 };

bool ts_timers_are_wanted(const struct ts_recorder *recorder, struct ts_process *process)
{
    const struct timers_process *state = process_state(process);
    bool beside_copies = state->wanted && process->threads.length <= MOST_THREADS;
    return (beside_copies || source_of(recorder)->alone) && !state->refused &&
           !ts_tracees_leave_alone(recorder, process);
}

void ts_timers_refuse(struct ts_thread *thread, const char *why)
{
    struct ts_task_status status;
    if (source_of(thread->recorder)->alone)
        ts_recorder_name_unsampled(thread->recorder, thread->tid, why);
    else if (ts_task_status(thread->pid, &status) && status.state != 'Z')
        ts_recorder_note(thread->recorder, "Time in the kernel has no stacks in %s: %s.",
                         status.name, why);
}

static bool lacks_timer(struct ts_thread *thread)
{
    return ts_thread_is_traced(thread) && !state_of(thread)->has_timer &&
           !state_of(thread)->refused;
}

/* Among a crowd, each injected call waits for its thread's turn on a CPU, and the rings overflow
 * meanwhile. That is worth it only for a process that has shown steady time in the kernel. */
static bool must_wait(const struct ts_recorder *recorder, struct ts_process *process)
{
    return !source_of(recorder)->alone && !process_state(process)->steady &&
           !ts_tracees_leave_alone(recorder, process) && ts_cpus_are_crowded(recorder);
}

static bool has_work(struct ts_thread *thread)
{
    const struct timers_process *state = process_state(thread->process);
    return ts_timers_are_wanted(thread->recorder, thread->process)
               ? state->many_lack_timers || lacks_timer(thread)
               : state->timers > 0;
}

void ts_timers_close_trigger(struct ts_process *process)
{
    struct ts_thread *thread = g_steal_pointer(&process_state(process)->triggered);
    if (thread)
        ts_stop_event_close(state_of(thread)->trigger);
}

uint64_t ts_timers_cpu_time(const struct ts_thread *thread)
{
    struct ts_task_schedule schedule;
    ts_task_schedule(thread->tid, &schedule);
    return schedule.cpu_ns;
}

/* Of the time in the kernel that went by before, the calls that follow get only a little. */
static void start_timer(struct ts_injection *injection, struct ts_thread *thread)
{
    enum { BACKLOG_MS = 20 };
    struct ts_recorder *recorder = thread->recorder;
    struct timers_source *timers = source_of(recorder);
    struct timers_thread *state = state_of(thread);
    state->timer = ts_cpu_timer_create(injection, thread->tid,
                                       timers->alone ? ts_clock_period(recorder) : timers->period);
    state->refused = state->timer < 0;
    if (state->refused && state->timer != -ESRCH && state->timer != -EINVAL)
        ts_timers_refuse(thread, g_strerror(-state->timer));
    if (state->refused)
        return;
    timers->threads += !state->since;
    process_state(thread->process)->timers++;
    state->has_timer = true;
    state->since = ts_now();
    state->stops = 0;
    state->cpu_seen = timers->alone ? ts_timers_cpu_time(thread) : 0;
    struct ts_share old = {.metric = ts_clock_metric(recorder),
                           .time = recorder->now,
                           .amount = ts_excess(ts_thread_unaccounted(thread, recorder->now),
                                               BACKLOG_MS * TS_NS_PER_MS)};
    ts_thread_account(thread, old.metric, timers->alone ? 0 : old.amount);
    if (!timers->alone)
        ts_add_not_sampled(recorder, thread->pid, thread->tid, old);
}

/* With no injection, the timer is given up. */
static void update_timer(struct ts_injection *injection, struct ts_thread *thread, bool wanted)
{
    struct timers_thread *state = state_of(thread);
    if (wanted && lacks_timer(thread)) {
        state->refused = !injection;
        if (injection)
            start_timer(injection, thread);
    } else if (!wanted && state->has_timer) {
        if (injection)
            ts_cpu_timer_delete(injection, state->timer);
        state->has_timer = false;
        process_state(thread->process)->timers--;
    }
}

static void update_timers(struct ts_injection *injection, struct ts_thread *thread, bool wanted)
{
    struct timers_process *state = process_state(thread->process);
    GArray *spent = state->spent;
    for (; injection && spent && spent->len; g_array_set_size(spent, spent->len - 1))
        ts_cpu_timer_delete(injection, g_array_index(spent, int, spent->len - 1));
    update_timer(injection, thread, wanted);
    if (wanted && !state->many_lack_timers)
        return;
    state->many_lack_timers = false;
    for (GList *link = thread->process->threads.head; link; link = link->next)
        update_timer(injection, link->data, wanted);
}

void ts_timers_inject(struct ts_sampler *sampler, struct ts_thread *thread, struct ts_event *event)
{
    struct ts_task_status status;
    struct ts_injection injection;
    if (!has_work(thread) || !ts_task_status(thread->tid, &status))
        return;
    ts_timers_close_trigger(thread->process);
    if (must_wait(sampler->recorder, thread->process))
        return;
    bool wanted = ts_timers_are_wanted(sampler->recorder, thread->process);
    const char *obstacle = ts_cpu_timer_obstacle(&status);
    if (obstacle || !ts_injection_begin(&injection, event)) {
        if (wanted)
            ts_timers_refuse(thread, obstacle ?: "we cannot make calls in it");
        update_timers(NULL, thread, wanted);
        return;
    }
    if (wanted)
        ts_cpu_timer_prepare(&injection, &status);
    update_timers(&injection, thread, wanted);
    ts_injection_end(&injection);
}

enum stop_fitness { GONE, IN_LONG_CALL, RUNNING, UNHARMED, ABOUT_TO_STOP };

static enum stop_fitness fitness_to_stop(struct ts_thread *thread)
{
    struct ts_task_wait wait;
    struct ts_task_status status;
    if (!ts_thread_is_traced(thread) || !ts_task_status(thread->tid, &status) ||
        strchr("ZXD", status.state))
        return GONE;
    if (!ts_task_wait(thread->tid, &wait))
        return state_of(thread)->has_timer && !ts_cpu_timer_is_blocked(thread->tid) ? ABOUT_TO_STOP
                                                                                    : RUNNING;
    return ts_wait_survives_stop(thread->tid, &wait) ? UNHARMED : IN_LONG_CALL;
}

void ts_timers_ask_for_stop(struct ts_process *process)
{
    struct ts_thread *best = process->threads.head->data;
    enum stop_fitness best_fitness = GONE;
    for (GList *link = process->threads.head; link && best_fitness < UNHARMED; link = link->next) {
        enum stop_fitness fitness = fitness_to_stop(link->data);
        if (fitness > best_fitness) {
            best = link->data;
            best_fitness = fitness;
        }
    }
    if (best_fitness == ABOUT_TO_STOP)
        return;
    ts_tracees_note_wait(best, ts_now());
    ts_tracee_interrupt(best->tid);
}

/* A process that lives in the kernel would notice an interrupt: a read of /dev/zero returns early.
 * A stop event catches it in user mode, however briefly it is there. */
static void trigger_stop(struct ts_process *process)
{
    enum { TRIGGER_US = 50 };
    struct ts_thread *busiest = NULL;
    for (GList *link = process->threads.head; link; link = link->next) {
        struct ts_thread *thread = link->data;
        if (ts_thread_is_traced(thread) &&
            (!busiest ||
             (busiest->phase != TS_ON_CPU && thread->phase_since > busiest->phase_since) ||
             thread->phase == TS_ON_CPU))
            busiest = thread;
    }
    if (!busiest || process_state(process)->triggered == busiest ||
        ts_stop_would_discard_continue(busiest->tid))
        return;
    ts_timers_close_trigger(process);
    const struct ts_sampled_events *events = &busiest->recorder->events;
    int trigger = ts_stop_event_open(&events->items[events->clock], TRIGGER_US * TS_NS_PER_US,
                                     process->pid, busiest->tid, &process->guard);
    if (trigger < 0)
        return;
    struct timers_thread *state = state_of(busiest);
    state->trigger = trigger;
    busiest->tracee.gets_stop_signals = state->had_trigger = true;
    process_state(process)->triggered = busiest;
}

void ts_timers_pursue(struct ts_process *process)
{
    struct ts_thread *first = process->threads.head->data;
    if (must_wait(first->recorder, process))
        return;
    g_autoptr(GError) error = NULL;
    const char *exemption = ts_tracees_exemption(process);
    bool some = false;
    for (GList *link = process->threads.head; link && !exemption; link = link->next) {
        some |= ts_tracees_seize(link->data, error ? NULL : &error);
        process_state(process)->many_lack_timers |= lacks_timer(link->data);
    }
    if (!some && (exemption || (error && ts_process_lives(process->pid)))) {
        process_state(process)->refused = true;
        ts_timers_refuse(first, exemption ?: error->message);
    } else if (process_state(process)->many_lack_timers) {
        trigger_stop(process);
    }
}
