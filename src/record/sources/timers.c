#include "record/sources/timers.h"

#include "record/sources/cpu_timer.h"
#include "record/sources/timer_upkeep.h"
#include "record/sources/waits.h"
#include "record/targets.h"
#include "record/tracees.h"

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
            state->steady = ts_policy_times_kernel(user, kernel);
            state->before = now;
        }
    }
    if (ts_timers_are_wanted(recorder, process))
        ts_timers_pursue(process);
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
    if (!timers || !timers->alone || thread->recorder->closed)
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
    uint64_t rest = state->since ? ts_excess(ts_timers_cpu_time(thread), state->cpu_seen) : 0;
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
        ts_timers_refuse(thread, "it blocks the timer's signal");
}

static bool sent(const struct ts_sampler *sampler, const struct ts_thread *thread,
                 const struct ts_event *event)
{
    const struct timers_thread *state = thread->states[TS_SOURCE_TIMERS];
    (void)sampler;
    return ts_cpu_timer_sent(event) ||
           (state && state->had_trigger && ts_stop_event_sent(state->trigger, event));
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
        ts_timers_close_trigger(thread->process);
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
    return ts_timers_are_wanted(sampler->recorder, thread->process) ||
           process_state(thread->process)->timers;
}

static void withdraw(struct ts_sampler *sampler, struct ts_process *process)
{
    (void)sampler;
    ts_timers_close_trigger(process);
}

static bool has_withdrawn(struct ts_sampler *sampler, struct ts_process *process)
{
    (void)sampler;
    if (!process_state(process)->timers)
        return true;
    ts_timers_ask_for_stop(process);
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
    ts_timers_close_trigger(thread->process);
    process_ended(sampler, thread->process);
    *state = (struct timers_process){.reviewed = state->reviewed, .before = state->before};
    for (GList *link = thread->process->threads.head; link; link = link->next)
        state_of(link->data)->has_timer = state_of(link->data)->refused = false;
    if (!source_of(sampler->recorder)->alone || thread->tracee.state == TS_EXECUTE_AGAIN)
        return;
    account_for_rest(thread);
    state->refused = ts_tracees_exemption(thread->process);
    if (state->refused)
        ts_timers_refuse(thread, thread->process->program.exemption);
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
        ts_timers_close_trigger(thread->process);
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
        ts_timers_ask_for_stop(process);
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
                                                  .inject = ts_timers_inject,
                                                  .withdraw = withdraw,
                                                  .has_withdrawn = has_withdrawn};
    struct timers_source *timers = ts_sampler_create(recorder, sizeof *timers, &type, &hooks);
    timers->alone = recorder->plan.first == TS_SOURCE_TIMERS;
    timers->period = MAX(ts_clock_period(recorder), ts_cpu_timer_tick());
    return &timers->sampler;
}
