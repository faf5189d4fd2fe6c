#include "record/sources/stops.h"

#include "record/snapshots.h"
#include "record/sources/waits.h"
#include "record/tracees.h"

/* Once this many threads of a process have each lost a sample, the others are spared theirs. */
enum { FAILURES_FOR_ALL = 2 };

/* A thread that was deep goes back to copies after this many shallow stacks in a row. */
enum { SHALLOW_STOPS_FOR_COPIES = 4000, SHALLOW = 32 << 10 };

struct stops_source {
    struct ts_sampler sampler;
    unsigned threads; /* That have been on stops. */
    bool some_paused;

    unsigned spacing, widest_spacing; /* The periods that a stop stands for. */
    uint64_t stops;
    uint64_t stopped_time, paced_at; /* The CPU time that stops have stood for since then. */
};

struct stops_thread {
    bool is_open, copy_failed, for_depth_only, not_needed;
    int event;                       /* The descriptor. Its number is kept after it is closed. */
    uint64_t period;                 /* That of its next stop. */
    uint64_t from, until;            /* When its user-mode samples come from stops. */
    uint64_t earlier_pc, earlier_sp; /* At the stop before the latest. */
    unsigned shallow_stops;
    struct ts_snapshots snapshots;
};

struct stops_process {
    unsigned open_events, failed_threads;
    bool refused, all_on_stops;
    bool paused;               /* Its threads are to go back to stops as soon as they may. */
    pid_t continue_pending_in; /* While this thread has a SIGCONT pending, we do not stop. */
};

static struct stops_source *source_of(const struct ts_recorder *recorder)
{
    return (struct stops_source *)recorder->sources[TS_SOURCE_STOPS];
}

static struct stops_thread *state_of(struct ts_thread *thread)
{
    return ts_state(thread->states, TS_SOURCE_STOPS, sizeof(struct stops_thread));
}

static struct stops_process *process_state(struct ts_process *process)
{
    return ts_state(process->states, TS_SOURCE_STOPS, sizeof(struct stops_process));
}

/* The event that copies goes on for the thread's time in the kernel. With equal periods, it could
 * keep falling inside our own stops. */
static uint64_t stop_period(const struct ts_recorder *recorder)
{
    enum { SKEW = 64 };
    const struct ts_sampled_event *event = &recorder->events.items[0];
    return event->period * source_of(recorder)->spacing +
           (event->is_clock ? event->period / SKEW : 0);
}

/* Early, so that even a short thread has a stack, and at random, so that it is not always the same.
 * It repeats until the first stop, so it must not be very short. */
static uint64_t first_period(const struct ts_recorder *recorder)
{
    enum { SHORTEST_PART = 16 };
    uint64_t period = recorder->events.items[0].period;
    return 1 + MAX((uint64_t)(g_random_double() * (double)period), period / SHORTEST_PART);
}

/* A stop costs some five times what a copy does. Unless stops were asked for, they are spaced out,
 * and weigh more, once there have been enough for a fair picture. So they are where many CPUs are
 * busy, since one thread serves them all. */
static void pace(struct stops_source *stops, uint64_t now)
{
    enum { SPAN_MS = 100, BUSY_THREADS_AT_FULL_RATE = 8, ENOUGH_STOPS = 250, WIDEST = 4 };
    const struct ts_recorder *recorder = stops->sampler.recorder;
    uint64_t span = now - stops->paced_at;
    if (span < SPAN_MS * TS_NS_PER_MS || !recorder->events.items[0].is_clock)
        return;
    uint64_t busy_threads = stops->stopped_time / span;
    uint64_t for_cost =
        recorder->plan.all_on_stops ? 1 : MIN(1 + stops->stops / ENOUGH_STOPS, WIDEST);
    stops->spacing = MAX(1 + busy_threads / BUSY_THREADS_AT_FULL_RATE, for_cost);
    stops->stopped_time = 0;
    stops->paced_at = now;
}

static void close_event(struct ts_thread *thread)
{
    struct stops_thread *state = thread->states[TS_SOURCE_STOPS];
    if (!state || !state->is_open)
        return;
    ts_stop_event_close(state->event);
    state->is_open = false;
    state->until = ts_now();
    process_state(thread->process)->open_events--;
}

static void withdraw(struct ts_sampler *sampler, struct ts_process *process)
{
    struct stops_process *state = process_state(process);
    state->paused |= state->open_events || state->continue_pending_in;
    ((struct stops_source *)sampler)->some_paused |= state->paused;
    for (GList *link = process->threads.head; link; link = link->next)
        close_event(link->data);
}

/* Our SIGSTOP would discard a pending SIGCONT, so the process is on copies until it has taken it.
 * Sending SIGCONT makes each traced thread pause, which is when this is called. */
static bool awaits_continue(struct ts_thread *thread)
{
    struct stops_process *state = process_state(thread->process);
    if (!state->continue_pending_in && ts_stop_would_discard_continue(thread->tid)) {
        state->continue_pending_in = thread->tid;
        withdraw(&source_of(thread->recorder)->sampler, thread->process);
    }
    return state->continue_pending_in;
}

static void note_refusal(struct ts_thread *thread, const char *why)
{
    struct ts_task_status status;
    if (ts_task_status(thread->pid, &status) && status.state != 'Z')
        ts_recorder_note(thread->recorder, "%s stayed on stack copies: %s.", status.name, why);
}

static bool may_stop(struct ts_thread *thread)
{
    struct stops_process *state = process_state(thread->process);
    if (ts_tracees_leave_alone(thread->recorder, thread->process))
        source_of(thread->recorder)->some_paused = state->paused = true;
    if (ts_tracees_leave_alone(thread->recorder, thread->process) || state->refused ||
        thread->tracee.state == TS_EXECUTE_AGAIN)
        return false;
    g_autoptr(GError) error = NULL;
    const char *exemption = ts_tracees_exemption(thread->process);
    if (!exemption && ts_tracees_seize(thread, &error))
        return !awaits_continue(thread);
    struct ts_task_stat stat;
    if (exemption || (ts_thread_stat(thread->tid, &stat) && !stat.is_ending)) {
        state->refused = true;
        note_refusal(thread, exemption ? exemption : error->message);
    }
    return false;
}

static void begin(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct stops_thread *state = state_of(thread);
    state->not_needed = false;
    if (state->is_open || !may_stop(thread))
        return;
    state->period = first_period(recorder);
    int event = ts_stop_event_open(&recorder->events.items[0], state->period, thread->pid,
                                   thread->tid, &thread->process->guard);
    if (event < 0) {
        if (errno != ESRCH)
            note_refusal(thread, g_strerror(errno));
        return;
    }
    source_of(recorder)->threads += !state->from;
    process_state(thread->process)->open_events++;
    thread->tracee.gets_stop_signals = state->is_open = true;
    state->event = event;
    state->from = ts_now();
    state->until = UINT64_MAX;
    state->shallow_stops = 0;
}

/* Those that we have not heard of yet are met at their first stop or copy. */
static void begin_all(struct ts_process *process)
{
    process_state(process)->all_on_stops = true;
    for (GList *link = process->threads.head; link; link = link->next)
        begin(link->data);
}

void ts_stops_copy_failed(struct ts_thread *thread, bool for_depth)
{
    if (!source_of(thread->recorder))
        return;
    struct ts_process *process = thread->process;
    struct stops_thread *state = state_of(thread);
    bool first = !state->copy_failed;
    state->copy_failed = true;
    state->for_depth_only = for_depth && (first || state->for_depth_only);
    if (state->is_open && !first)
        return;
    begin(thread);
    if (!first || !state->is_open || process_state(process)->all_on_stops)
        return;
    if (++process_state(process)->failed_threads >= FAILURES_FOR_ALL) {
        begin_all(process);
        return;
    }
    /* Signals that the process ignores are now queued, and wake some other thread whenever this one
     * is stopped. That can be hidden only from a thread that is traced. */
    for (GList *link = process->threads.head; link && thread->tid == thread->pid;
         link = link->next) {
        state_of(link->data);
        ts_tracees_seize(link->data, NULL);
    }
}

void ts_stops_not_needed(struct ts_thread *thread)
{
    if (source_of(thread->recorder))
        state_of(thread)->not_needed = true;
}

void ts_stops_note_copy(struct ts_thread *thread)
{
    if (!source_of(thread->recorder))
        return;
    bool all = process_state(thread->process)->all_on_stops;
    if (!all && thread->recorder->plan.all_on_stops)
        begin_all(thread->process);
    else if (all && !state_of(thread)->from)
        begin(thread);
}

/* While a thread is on stops, only its own work in the kernel is left to copies. A sample with the
 * registers of the stop before or after it fell in our work of stopping the thread. */
bool ts_stops_cover(const struct ts_thread *thread, unsigned event, uint64_t time, bool in_kernel,
                    uint64_t pc, uint64_t sp)
{
    const struct stops_thread *state = thread->states[TS_SOURCE_STOPS];
    if (!state || event || time < state->from || time >= state->until)
        return false;
    return !in_kernel || (pc == state->snapshots.pc && sp == state->snapshots.sp) ||
           (pc == state->earlier_pc && sp == state->earlier_sp);
}

static void take_sample(struct stops_source *stops, struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct stops_thread *state = state_of(thread);
    uint64_t amount = state->period;
    state->period = stop_period(recorder);
    if (state->period != amount)
        ts_stop_event_set_period(state->event, state->period);
    stops->stopped_time += amount;
    stops->stops++;
    stops->widest_spacing = MAX(stops->widest_spacing, amount / recorder->events.items[0].period);
    state->earlier_pc = state->snapshots.pc;
    state->earlier_sp = state->snapshots.sp;
    ts_snapshots_take(&state->snapshots, thread, 0, amount);
    if (recorder->events.clock == 0)
        ts_waits_note_running(thread, state->snapshots.latest);

    uint64_t depth = state->snapshots.depth;
    state->shallow_stops = depth && depth < SHALLOW ? state->shallow_stops + 1 : 0;
    if (!recorder->plan.all_on_stops &&
        (state->not_needed ||
         (state->for_depth_only && state->shallow_stops >= SHALLOW_STOPS_FOR_COPIES)))
        close_event(thread);
}

static bool sent(const struct ts_sampler *sampler, const struct ts_thread *thread,
                 const struct ts_event *event)
{
    const struct stops_thread *state = thread->states[TS_SOURCE_STOPS];
    (void)sampler;
    return state && state->from && ts_stop_event_sent(state->event, event);
}

/* The threads that one on stops starts are likely to need them too. */
static void stopped(struct ts_sampler *sampler, struct ts_thread *thread,
                    const struct ts_event *event, bool own)
{
    if (own && state_of(thread)->is_open)
        take_sample((struct stops_source *)sampler, thread);
    if (event->kind != TS_EVENT_PAUSED || !process_state(thread->process)->open_events)
        return;
    if (!thread->states[TS_SOURCE_STOPS])
        begin(thread);
    else
        awaits_continue(thread);
}

static bool keeps(const struct ts_sampler *sampler, const struct ts_thread *thread)
{
    const struct stops_process *state = process_state(thread->process);
    return !ts_tracees_leave_alone(sampler->recorder, thread->process) &&
           (state->open_events || state->continue_pending_in);
}

static void executed(struct ts_sampler *sampler, struct ts_thread *thread)
{
    struct ts_process *process = thread->process;
    for (GList *link = process->threads.head; link; link = link->next)
        close_event(link->data);
    *process_state(process) = (struct stops_process){0};
    if (thread->states[TS_SOURCE_STOPS])
        state_of(thread)->copy_failed = false;
    if (sampler->recorder->plan.all_on_stops)
        begin_all(process);
}

/* Returns whether it is still paused. */
static bool try_to_resume(struct ts_recorder *recorder, struct ts_process *process)
{
    struct stops_process *state = process_state(process);
    if (ts_tracees_leave_alone(recorder, process) ||
        (state->continue_pending_in && ts_stop_would_discard_continue(state->continue_pending_in)))
        return true;
    state->paused = false;
    state->continue_pending_in = 0;
    for (GList *link = process->threads.head; link; link = link->next) {
        const struct stops_thread *each = ((struct ts_thread *)link->data)->states[TS_SOURCE_STOPS];
        if (state->all_on_stops || (each && (each->from || each->copy_failed)))
            begin(link->data);
    }
    return state->paused;
}

static bool drain(struct ts_source *source)
{
    struct stops_source *stops = (struct stops_source *)source;
    struct ts_recorder *recorder = stops->sampler.recorder;
    pace(stops, ts_now());
    if (!stops->some_paused)
        return true;
    stops->some_paused = false;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *process; g_hash_table_iter_next(&processes, NULL, &process);)
        if (process_state(process)->paused && try_to_resume(recorder, process))
            stops->some_paused = true;
    return true;
}

/* If the command cannot be traced, the summary will say so. */
static bool start(struct ts_source *source, GError **error)
{
    struct ts_recorder *recorder = ((struct ts_sampler *)source)->recorder;
    (void)error;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *value;
         recorder->plan.all_on_stops && g_hash_table_iter_next(&processes, NULL, &value);) {
        struct ts_process *process = value;
        if (process->pid == recorder->command)
            ts_tracees_seize(process->threads.head->data, NULL);
        else
            begin_all(process);
    }
    return true;
}

/* The part of a period since its latest stop goes to that stack. */
static void flush(struct ts_sampler *sampler, struct ts_thread *thread, bool closing)
{
    struct stops_thread *state = thread ? thread->states[TS_SOURCE_STOPS] : NULL;
    const struct ts_recorder *recorder = sampler->recorder;
    if (!state)
        return;
    if (closing && state->until >= recorder->now && state->snapshots.latest &&
        recorder->events.clock == 0 && recorder->plan.first == TS_SOURCE_COPIES)
        ts_snapshots_extend(&state->snapshots, thread,
                            MIN(ts_thread_unaccounted(thread, recorder->now), state->period));
    ts_stand_ins_flush(&state->snapshots.stand_ins, thread, closing);
}

static void thread_ended(struct ts_sampler *sampler, struct ts_thread *thread)
{
    if (!thread->states[TS_SOURCE_STOPS])
        return;
    if (!sampler->recorder->ending)
        flush(sampler, thread, true);
    close_event(thread);
    ts_snapshots_deinit(&state_of(thread)->snapshots, thread);
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    const struct stops_source *stops = (const struct stops_source *)source;
    g_autofree char *spacing =
        stops->widest_spacing > 1
            ? g_strdup_printf(" (spaced out to stand for up to %u samples each)",
                              stops->widest_spacing)
            : g_strdup("");
    if (stops->threads)
        ts_describe_capture(profile, "stops for %u thread%s%s", stops->threads,
                            stops->threads > 1 ? "s" : "", spacing);
}

struct ts_sampler *ts_stops_create(struct ts_recorder *recorder)
{
    static const struct ts_source_type type = {.name = "stops",
                                               .start = start,
                                               .drain = drain,
                                               .describe = describe,
                                               .destroy = ts_sampler_destroy};
    static const struct ts_sampler_hooks hooks = {.flush = flush,
                                                  .executed = executed,
                                                  .thread_ended = thread_ended,
                                                  .keeps = keeps,
                                                  .sent = sent,
                                                  .stopped = stopped,
                                                  .withdraw = withdraw};
    struct stops_source *stops = ts_sampler_create(recorder, sizeof *stops, &type, &hooks);
    stops->spacing = 1;
    stops->paced_at = ts_now();
    return &stops->sampler;
}
