/* Which threads are sampled by stopping them. */
#include "record/recorder.h"

/* Once this many threads of a process have each lost a sample, the others are spared theirs. */
enum { FAILURES_FOR_ALL = 2 };

/* A thread that was deep goes back to copies after this many shallow stacks in a row. */
enum { SHALLOW_STOPS_FOR_COPIES = 4000 };

/* The event that copies goes on for the thread's time in the kernel. With equal periods, it could
 * keep falling inside our own stops. */
static uint64_t stop_period(const struct ts_recorder *recorder)
{
    enum { SKEW = 64 };
    uint64_t period = recorder->event.period * MAX(recorder->stop_spacing, 1);
    return period + (recorder->event.is_clock ? recorder->event.period / SKEW : 0);
}

/* A stop costs some five times what a copy does. Unless stops were asked for, they are spaced out,
 * and weigh more, once there have been enough for a fair picture. So they are where many CPUs are
 * busy, since one thread serves them all. */
void ts_stops_pace(struct ts_recorder *recorder, int64_t now)
{
    enum { SPAN_US = 100000, BUSY_THREADS_AT_FULL_RATE = 8, ENOUGH_STOPS = 250, WIDEST = 4 };
    uint64_t span = (uint64_t)(now - recorder->paced_at);
    if (span < SPAN_US || !recorder->event.is_clock)
        return;
    uint64_t busy_threads = recorder->stopped_time / TS_NS_PER_US / span;
    uint64_t for_cost = recorder->options->capture == TS_CAPTURE_AUTO
                            ? MIN(1 + recorder->stops / ENOUGH_STOPS, WIDEST)
                            : 1;
    recorder->stop_spacing = MAX(1 + busy_threads / BUSY_THREADS_AT_FULL_RATE, for_cost);
    recorder->stopped_time = 0;
    recorder->paced_at = now;
}

/* Random, so that a thread which runs for less than a period has its fair chance. It repeats until
 * the first stop, so it must not be very short. */
static uint64_t first_period(const struct ts_recorder *recorder)
{
    enum { SHORTEST_PART = 16 };
    uint64_t period = stop_period(recorder);
    return 1 + MAX((uint64_t)(g_random_double() * (double)period), period / SHORTEST_PART);
}

static void note_refusal(struct ts_thread *thread, const char *why)
{
    struct ts_task_status status;
    if (ts_task_status(thread->process->pid, &status) && status.state != 'Z')
        ts_recorder_note(thread->recorder, "%s stayed on stack copies: %s.", status.name, why);
}

static bool may_stop(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_program *program = &thread->process->program;
    if (recorder->options->capture == TS_CAPTURE_COPY || recorder->ending || program->refused)
        return false;
    g_autoptr(GError) error = NULL;
    const char *exemption = ts_tracees_exemption(thread->process);
    if (!exemption && ts_tracees_seize(thread, &error))
        return true;
    struct ts_task_status status;
    if (exemption || (ts_task_status(thread->tid, &status) && !strchr("ZX", status.state))) {
        program->refused = true;
        note_refusal(thread, exemption ? exemption : error->message);
    }
    return false;
}

void ts_stops_begin(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_process *process = thread->process;
    thread->demote = false;
    if (thread->stop_event != TS_NOT_OPEN || !may_stop(thread))
        return;
    thread->leaving = false;
    ts_stops_check_continue(thread);
    if (process->program.continue_pending_in)
        return;
    thread->stop_event = ts_stop_event_open(&recorder->event, first_period(recorder), process->pid,
                                            thread->tid, &process->guard);
    if (thread->stop_event < 0) {
        if (errno != ESRCH)
            note_refusal(thread, g_strerror(errno));
        return;
    }
    recorder->stopped_threads += !thread->stops_from;
    thread->stop_number = thread->stop_event;
    thread->stops_from = ts_now_ns();
    thread->stops_until = UINT64_MAX;
    thread->stops = thread->shallow_stops = 0;
    thread->stop_period = stop_period(recorder);
}

static void each_live_thread(struct ts_recorder *recorder, const struct ts_process *process,
                             void (*visit)(struct ts_thread *thread))
{
    g_autoptr(GArray) threads = ts_task_list(process->pid, NULL);
    for (guint i = 0; threads && i < threads->len; i++)
        visit(ts_thread_get(recorder, process->pid, g_array_index(threads, pid_t, i)));
}

void ts_stops_begin_all(struct ts_recorder *recorder, struct ts_process *process)
{
    process->program.all_on_stops = true;
    each_live_thread(recorder, process, ts_stops_begin);
}

static void seize_bystander(struct ts_thread *thread)
{
    ts_tracees_seize(thread, NULL);
}

void ts_stops_copy_failed(struct ts_thread *thread, bool for_depth)
{
    struct ts_process *process = thread->process;
    bool first = !thread->copy_failed;
    thread->copy_failed = true;
    thread->for_depth_only = for_depth && (first || thread->for_depth_only);
    if (thread->stop_event != TS_NOT_OPEN && !first)
        return;
    ts_stops_begin(thread);
    if (!first || thread->stop_event == TS_NOT_OPEN || process->program.all_on_stops)
        return;
    if (++process->program.failed_threads >= FAILURES_FOR_ALL)
        ts_stops_begin_all(thread->recorder, process);
    /* Signals that the process ignores are now queued, and wake some other thread whenever this
     * one is stopped. That can be hidden only from a thread that is traced. */
    else if (thread->tid == process->pid)
        each_live_thread(thread->recorder, process, seize_bystander);
}

static bool others_on_stops(const struct ts_process *process)
{
    for (GList *link = process->threads.head; link; link = link->next)
        if (((const struct ts_thread *)link->data)->stop_event != TS_NOT_OPEN)
            return true;
    return false;
}

void ts_stops_sample(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    uint64_t period = thread->stop_period;
    if (thread->stop_event == TS_NOT_OPEN)
        return;
    thread->stop_period = stop_period(recorder);
    if (!thread->stops || thread->stop_period != period)
        ts_stop_event_set_period(thread->stop_event, thread->stop_period);
    recorder->stopped_time += period;
    recorder->stops++;
    recorder->widest_spacing = MAX(recorder->widest_spacing, period / recorder->event.period);
    ts_capture_stopped(thread, period);

    bool shallow_again =
        thread->for_depth_only && thread->shallow_stops >= SHALLOW_STOPS_FOR_COPIES;
    if (recorder->options->capture == TS_CAPTURE_AUTO && (thread->demote || shallow_again)) {
        ts_thread_close_stop_event(thread);
        thread->leaving = !others_on_stops(thread->process);
    }
}

static bool has_continue_pending(pid_t tid)
{
    struct ts_task_status status;
    return ts_task_status(tid, &status) && (status.pending & ts_signal_bit(SIGCONT));
}

/* Our SIGSTOP would discard a pending SIGCONT, so the process is on copies until it has taken it.
 * Sending SIGCONT makes each traced thread pause, which is when this is called. */
void ts_stops_check_continue(struct ts_thread *thread)
{
    struct ts_process *process = thread->process;
    if (process->program.continue_pending_in || !has_continue_pending(thread->tid))
        return;
    process->program.continue_pending_in = thread->tid;
    thread->recorder->some_paused = true;
    for (GList *link = process->threads.head; link; link = link->next)
        ts_thread_close_stop_event(link->data);
}

void ts_stops_resume_paused(struct ts_recorder *recorder)
{
    if (!recorder->some_paused)
        return;
    recorder->some_paused = false;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *value; g_hash_table_iter_next(&processes, NULL, &value);) {
        struct ts_process *process = value;
        pid_t tid = process->program.continue_pending_in;
        if (tid && has_continue_pending(tid)) {
            recorder->some_paused = true;
        } else if (tid) {
            process->program.continue_pending_in = 0;
            for (GList *link = process->threads.head; link; link = link->next) {
                struct ts_thread *thread = link->data;
                if (thread->traced &&
                    (thread->stops_from || thread->copy_failed || process->program.all_on_stops))
                    ts_stops_begin(thread);
            }
        }
    }
}
