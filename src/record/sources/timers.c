#include "record/sources/timers.h"

#include "process/harmless.h"
#include "record/snapshots.h"
#include "record/sources/cpu_timer.h"
#include "record/sources/waits.h"
#include "record/targets.h"
#include "record/tracees.h"

/* The kernel looks through all traced threads for each stop that it reports, so a process with more
 * than this is not traced just for its time in the kernel. */
enum { MOST_THREADS = 300 };

struct timers_source {
    struct ts_sampler sampler;
    bool alone;      /* There are no perf events. */
    uint64_t period; /* As far as the tick allows. */
    unsigned threads;
    uint64_t next_review;
};

struct timers_thread {
    bool has_timer, refused;
    int timer;
    uint64_t since, stops;
    uint64_t in_kernel;             /* The time that its stops have stood for. */
    uint64_t cpu_seen, unaccounted; /* At its latest stop. */
    bool had_trigger;               /* A stop event, for a stop in which to make the timers. */
    int trigger;
    struct ts_snapshots snapshots;
};

struct timers_process {
    bool wanted, refused;
    GArray *spent; /* int: the timers of threads that have gone. */
    unsigned timers;
    bool many_lack_timers;       /* Otherwise only a new thread may, and makes its own. */
    struct ts_thread *triggered; /* The one whose trigger is open. */
    bool reviewed;
    struct ts_task_stat before; /* When we last started to count its time in the kernel. */
    uint64_t faults;            /* As of the last reading of its mappings. */
    uint64_t next_reading, samples;
};

static struct timers_source *source_of(const struct ts_recorder *recorder)
{
    return (struct timers_source *)recorder->sources[TS_SOURCE_TIMERS];
}

static struct timers_thread *state_of(struct ts_thread *thread)
{
    return ts_state(thread->states, TS_SOURCE_TIMERS, sizeof(struct timers_thread));
}

static struct timers_process *process_state(struct ts_process *process)
{
    return ts_state(process->states, TS_SOURCE_TIMERS, sizeof(struct timers_process));
}

static bool is_wanted(const struct ts_recorder *recorder, struct ts_process *process)
{
    const struct timers_process *state = process_state(process);
    bool beside_copies = state->wanted && process->threads.length <= MOST_THREADS;
    return (beside_copies || source_of(recorder)->alone) && !state->refused &&
           !ts_tracees_leave_alone(recorder, process);
}

static void refuse(struct ts_thread *thread, const char *why)
{
    struct ts_task_status status;
    if (source_of(thread->recorder)->alone)
        ts_recorder_name_unsampled(thread->recorder, thread->tid, why);
    else if (ts_task_status(thread->pid, &status) && status.state != 'Z')
        ts_recorder_note(thread->recorder, "Time in the kernel has no stacks in %s: %s.",
                         status.name, why);
}

/* Making and deleting timers. Any thread of a process can do that for all. */

static bool lacks_timer(struct ts_thread *thread)
{
    return ts_thread_is_traced(thread) && !state_of(thread)->has_timer &&
           !state_of(thread)->refused;
}

static bool has_work(struct ts_thread *thread)
{
    const struct timers_process *state = process_state(thread->process);
    return is_wanted(thread->recorder, thread->process)
               ? state->many_lack_timers || lacks_timer(thread)
               : state->timers > 0;
}

static void close_trigger(struct ts_process *process)
{
    struct ts_thread *thread = g_steal_pointer(&process_state(process)->triggered);
    if (thread)
        ts_stop_event_close(state_of(thread)->trigger);
}

static uint64_t own_cpu_time(const struct ts_thread *thread)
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
        refuse(thread, g_strerror(-state->timer));
    if (state->refused)
        return;
    timers->threads += !state->since;
    process_state(thread->process)->timers++;
    state->has_timer = true;
    state->since = ts_now();
    state->stops = 0;
    state->cpu_seen = timers->alone ? own_cpu_time(thread) : 0;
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

static void inject(struct ts_sampler *sampler, struct ts_thread *thread, struct ts_event *event)
{
    struct ts_task_status status;
    struct ts_injection injection;
    if (!has_work(thread) || !ts_task_status(thread->tid, &status))
        return;
    close_trigger(thread->process);
    bool wanted = is_wanted(sampler->recorder, thread->process);
    const char *obstacle = ts_cpu_timer_obstacle(&status);
    if (obstacle || !ts_injection_begin(&injection, event)) {
        if (wanted)
            refuse(thread, obstacle ?: "we cannot make calls in it");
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

/* Of the thread in which that is least likely to show. */
static void ask_for_stop(struct ts_process *process)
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
    close_trigger(process);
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

static void pursue(struct ts_process *process)
{
    struct ts_thread *first = process->threads.head->data;
    g_autoptr(GError) error = NULL;
    const char *exemption = ts_tracees_exemption(process);
    bool some = false;
    for (GList *link = process->threads.head; link && !exemption; link = link->next) {
        some |= ts_tracees_seize(link->data, error ? NULL : &error);
        process_state(process)->many_lack_timers |= lacks_timer(link->data);
    }
    if (!some && (exemption || ts_process_lives(process->pid))) {
        process_state(process)->refused = true;
        refuse(first, exemption ?: error->message);
    } else if (process_state(process)->many_lack_timers) {
        trigger_stop(process);
    }
}

void ts_timers_want(struct ts_recorder *recorder, struct ts_process *process)
{
    if (source_of(recorder))
        process_state(process)->wanted = true;
}

/* Goes by the last second or so of its CPU time. */
static void review(struct ts_recorder *recorder, struct ts_process *process)
{
    struct timers_process *state = process_state(process);
    struct ts_task_stat now;
    if (!((const struct ts_thread *)process->threads.tail->data)->phase_since)
        return; /* It has yet to exec, or perf events do not follow it. */
    if (!recorder->plan.kernel && !state->refused && ts_process_stat(process->pid, &now)) {
        if (!state->reviewed && recorder->options->scope == TS_SCOPE_PROCESSES)
            state->before = now;
        state->reviewed = true;
        uint64_t user = ts_excess(now.user_ns, state->before.user_ns);
        uint64_t kernel = ts_excess(now.kernel_ns, state->before.kernel_ns);
        state->wanted |= ts_policy_times_kernel(user, kernel);
        if (user + kernel >= TS_NS_PER_SECOND) {
            state->wanted &= ts_policy_times_kernel(user, 2 * kernel);
            state->before = now;
        }
    }
    if (is_wanted(recorder, process))
        pursue(process);
}

static bool drain(struct ts_source *source)
{
    enum { TIME_SHARE = 100, SHORTEST_REST_MS = 4 };
    struct timers_source *timers = (struct timers_source *)source;
    struct ts_recorder *recorder = timers->sampler.recorder;
    if (timers->alone)
        recorder->now = ts_now();
    if (timers->alone || recorder->now < timers->next_review)
        return true;
    uint64_t start = ts_own_time();
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *process; g_hash_table_iter_next(&processes, NULL, &process);)
        review(recorder, process);
    timers->next_review =
        recorder->now + MAX(TIME_SHARE * (ts_own_time() - start), SHORTEST_REST_MS * TS_NS_PER_MS);
    return true;
}

/* Samples. */

void ts_timers_read_mappings(struct ts_thread *thread)
{
    enum { TIME_SHARE = 25, EARLY_STOPS = 25 }; /* Most libraries are loaded early. */
    const struct timers_source *timers = source_of(thread->recorder);
    if (!timers || !timers->alone)
        return;
    struct timers_process *state = process_state(thread->process);
    bool *stale = &thread->process->program.met_unknown_code;
    uint64_t now = ts_now();
    if (state->samples++ > EARLY_STOPS && now < state->next_reading && !*stale)
        return;
    uint64_t start = ts_own_time();
    struct ts_task_stat stat;
    ts_process_stat(thread->pid, &stat);
    if (stat.faults != state->faults || *stale)
        ts_samples_adopt(thread->recorder->samples, thread->pid, NULL);
    *stale = false;
    state->faults = stat.faults;
    state->next_reading = now + TIME_SHARE * (ts_own_time() - start);
}

/* Where a fault leaves no sign, a tick is taken to be the kernel's if most of the time since the
 * last one was. */
static bool tick_was_in_kernel(const struct ts_thread *thread, uint64_t new_time, uint64_t period)
{
    struct ts_call_state registers;
    if (!ts_call_state_read(thread->tid, &registers))
        return false;
    return ts_call_just_made(thread->tid, &registers) ||
           (TS_CALL_TELLS_FAULTS ? ts_call_after_fault(&registers) : new_time > period / 4 * 3);
}

/* The thread's clock, less its other samples, is its time in the kernel. Each tick there takes what
 * has built up, within reason, so the total is exact however few the ticks are. */
static void sample_kernel(struct timers_source *timers, struct ts_thread *thread)
{
    enum { MOST_TICKS = 4 };
    struct ts_recorder *recorder = thread->recorder;
    struct timers_thread *state = state_of(thread);
    ts_recorder_catch_up(recorder);
    uint64_t owed = ts_thread_unaccounted(thread, recorder->now);
    if (tick_was_in_kernel(thread, ts_excess(owed, state->unaccounted), timers->period) && owed) {
        uint64_t amount = MIN(owed, MOST_TICKS * timers->period);
        ts_snapshots_take(&state->snapshots, thread, ts_clock_metric(recorder), amount);
        ts_waits_note_running(thread, state->snapshots.latest);
        state->in_kernel += amount;
        owed -= amount;
    }
    state->unaccounted = owed;
}

static void sample_all(struct ts_thread *thread, const struct ts_event *event)
{
    struct timers_thread *state = state_of(thread);
    uint64_t amount = (1 + (uint64_t)event->info.si_overrun) * ts_clock_period(thread->recorder);
    state->cpu_seen += amount;
    ts_timers_read_mappings(thread);
    ts_snapshots_take(&state->snapshots, thread, ts_clock_metric(thread->recorder), amount);
    ts_waits_note_running(thread, state->snapshots.latest);
}

/* The time since its last tick goes to its last stack, unless ticks could not reach it. */
static void account_for_rest(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct timers_thread *state = state_of(thread);
    uint64_t rest = state->since ? ts_excess(own_cpu_time(thread), state->cpu_seen) : 0;
    uint64_t last = state->snapshots.latest ? MIN(rest, 2 * source_of(recorder)->period) : 0;
    state->cpu_seen += rest;
    if (last)
        ts_snapshots_extend(&state->snapshots, thread, last);
    if (!state->stops)
        ts_timers_read_mappings(thread); /* For its name. */
    ts_thread_account(thread, ts_clock_metric(recorder), rest - last);
    ts_add_not_sampled(recorder, thread->pid, thread->tid,
                       (struct ts_share){ts_clock_metric(recorder), NULL, ts_now(), rest - last});
    if (state->has_timer && !state->stops && rest && ts_cpu_timer_is_blocked(thread->tid))
        refuse(thread, "it blocks the timer's signal");
}

static bool sent(const struct ts_sampler *sampler, const struct ts_thread *thread,
                 const struct ts_event *event)
{
    const struct timers_thread *state = thread->states[TS_SOURCE_TIMERS];
    (void)sampler;
    return ts_cpu_timer_sent(event) ||
           (state && state->had_trigger && ts_stop_event_sent(state->trigger, &event->info));
}

static void stopped(struct ts_sampler *sampler, struct ts_thread *thread,
                    const struct ts_event *event, bool own)
{
    struct timers_source *timers = (struct timers_source *)sampler;
    if (sampler->recorder->ending)
        return;
    if (event->kind == TS_EVENT_EXITING)
        account_for_rest(thread);
    if (own && !ts_cpu_timer_sent(event))
        close_trigger(thread->process);
    if (!own || !ts_cpu_timer_sent(event) || !state_of(thread)->has_timer ||
        event->info.si_timerid != state_of(thread)->timer)
        return;
    if (timers->alone)
        sample_all(thread, event);
    else
        sample_kernel(timers, thread);
    state_of(thread)->stops++;
}

bool ts_timers_cover(const struct ts_thread *thread, unsigned event, uint64_t time)
{
    const struct timers_thread *state = thread->states[TS_SOURCE_TIMERS];
    return state && state->has_timer && time >= state->since &&
           (int)event == thread->recorder->events.clock;
}

/* The life of threads and processes. */

static bool keeps(const struct ts_sampler *sampler, const struct ts_thread *thread)
{
    return is_wanted(sampler->recorder, thread->process) || process_state(thread->process)->timers;
}

static void withdraw(struct ts_sampler *sampler, struct ts_process *process)
{
    (void)sampler;
    close_trigger(process);
}

static bool has_withdrawn(struct ts_sampler *sampler, struct ts_process *process)
{
    (void)sampler;
    if (!process_state(process)->timers)
        return true;
    ask_for_stop(process);
    return false;
}

static void process_ended(struct ts_sampler *sampler, struct ts_process *process)
{
    (void)sampler;
    g_clear_pointer(&process_state(process)->spent, g_array_unref);
}

/* exec has deleted the timers. */
static void executed(struct ts_sampler *sampler, struct ts_thread *thread)
{
    struct timers_process *state = process_state(thread->process);
    close_trigger(thread->process);
    process_ended(sampler, thread->process);
    *state = (struct timers_process){.reviewed = state->reviewed, .before = state->before};
    for (GList *link = thread->process->threads.head; link; link = link->next)
        state_of(link->data)->has_timer = state_of(link->data)->refused = false;
    if (!source_of(sampler->recorder)->alone || thread->tracee.state == TS_EXECUTE_AGAIN)
        return;
    account_for_rest(thread);
    state->refused = ts_tracees_exemption(thread->process);
    if (state->refused)
        refuse(thread, thread->process->program.exemption);
    else if (!sampler->recorder->ending)
        ts_tracee_interrupt(thread->tid); /* Calls can be made once it has left this one. */
}

/* A thread that was mostly in the kernel is likely to have ended there. */
static void flush(struct ts_sampler *sampler, struct ts_thread *thread, bool closing)
{
    const struct timers_source *timers = (const struct timers_source *)sampler;
    struct timers_thread *state = thread ? thread->states[TS_SOURCE_TIMERS] : NULL;
    if (!state)
        return;
    if (closing && timers->alone)
        account_for_rest(thread);
    else if (closing && state->has_timer && state->in_kernel > thread->cpu_accounted / 2)
        ts_snapshots_extend(
            &state->snapshots, thread,
            MIN(ts_thread_unaccounted(thread, sampler->recorder->now), 2 * timers->period));
    ts_stand_ins_flush(&state->snapshots.stand_ins, thread, closing);
}

static void thread_ended(struct ts_sampler *sampler, struct ts_thread *thread)
{
    struct timers_thread *state = thread->states[TS_SOURCE_TIMERS];
    if (!state)
        return;
    if (!sampler->recorder->ending && !source_of(sampler->recorder)->alone)
        flush(sampler, thread, true);
    ts_snapshots_deinit(&state->snapshots, thread);
    if (process_state(thread->process)->triggered == thread)
        close_trigger(thread->process);
    if (!state->has_timer)
        return;
    process_state(thread->process)->timers--;
    GArray **spent = &process_state(thread->process)->spent;
    *spent = *spent ?: g_array_new(false, false, sizeof(int));
    g_array_append_val(*spent, state->timer);
}

/* A thread that starts while we attach is either followed or found by the next round. */
static bool attach(void *context, pid_t pid, bool named, GError **error)
{
    struct ts_recorder *recorder = context;
    g_autoptr(GError) refusal = NULL;
    for (bool some = true; some;) {
        g_autoptr(GArray) tids = ts_task_list(pid, NULL);
        some = false;
        for (guint i = 0; tids && i < tids->len; i++) {
            struct ts_thread *thread = ts_thread_get(recorder, pid, g_array_index(tids, pid_t, i));
            if (ts_thread_is_traced(thread))
                continue;
            if (ts_tracees_seize(thread, refusal ? NULL : &refusal))
                some = true;
            else
                ts_thread_forget(thread);
        }
    }
    struct ts_process *process = ts_process_find(recorder, pid);
    if (process) {
        process_state(process)->many_lack_timers = true;
        ask_for_stop(process);
    } else if (refusal && !named) {
        ts_recorder_name_unsampled(recorder, pid, refusal->message);
    }
    return process || !named ||
           ts_fail(error, "%s", refusal ? refusal->message : "the process has ended");
}

static bool start(struct ts_source *source, GError **error)
{
    const struct timers_source *timers = (const struct timers_source *)source;
    struct ts_recorder *recorder = timers->sampler.recorder;
    if (timers->alone && recorder->command)
        return ts_tracees_seize(ts_thread_get(recorder, recorder->command, recorder->command),
                                error);
    return !timers->alone || ts_targets_visit(recorder->options, -1, attach, recorder, error);
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    const struct timers_source *timers = (const struct timers_source *)source;
    double rate = (double)TS_NS_PER_SECOND / (double)timers->period;
    if (timers->alone)
        ts_describe_capture(profile, "CPU-time timers at %.0f Hz", rate);
    else if (timers->threads)
        ts_describe_capture(profile, "timers at %.0f Hz for the kernel time of %u thread%s", rate,
                            timers->threads, timers->threads > 1 ? "s" : "");
}

struct ts_sampler *ts_timers_create(struct ts_recorder *recorder)
{
    static const struct ts_source_type type = {.name = "timers",
                                               .start = start,
                                               .drain = drain,
                                               .describe = describe,
                                               .destroy = ts_sampler_destroy};
    static const struct ts_sampler_hooks hooks = {.flush = flush,
                                                  .executed = executed,
                                                  .thread_ended = thread_ended,
                                                  .process_ended = process_ended,
                                                  .keeps = keeps,
                                                  .sent = sent,
                                                  .stopped = stopped,
                                                  .inject = inject,
                                                  .withdraw = withdraw,
                                                  .has_withdrawn = has_withdrawn};
    struct timers_source *timers = ts_sampler_create(recorder, sizeof *timers, &type, &hooks);
    timers->alone = recorder->plan.first == TS_SOURCE_TIMERS;
    timers->period = MAX(ts_clock_period(recorder), ts_cpu_timer_tick());
    return &timers->sampler;
}
