#include "record/tracees.h"

#include "process/harmless.h"
#include "process/inject.h"
#include "process/launch.h"
#include "record/exempt.h"

#include <unistd.h>

/* A child that is forked may be about to trace its parent, as crash reporters do, and a thread can
 * have only one tracer. So the child is kept from running until we have left the parent, and we
 * stay away until the child has ended or has started a program that does not use ptrace. Each has a
 * limit.
 */
static const uint64_t LONGEST_CHILD_DELAY = 20 * TS_NS_PER_MS, LONGEST_ABSENCE = 250 * TS_NS_PER_MS;

struct delayed_child {
    struct ts_event first_stop;
    pid_t parent;
    uint64_t deadline;
};

struct ts_tracees {
    GArray *delayed; /* struct delayed_child */
    bool any;        /* Some thread may be traced or left alone. */
    uint64_t next_look;
};

struct ts_tracees *ts_tracees_create(void)
{
    struct ts_tracees *tracees = g_new0(struct ts_tracees, 1);
    tracees->delayed = g_array_new(false, false, sizeof(struct delayed_child));
    return tracees;
}

void ts_tracees_destroy(struct ts_tracees *tracees)
{
    g_array_unref(tracees->delayed);
    g_free(tracees);
}

/* Without perf events, ptrace is all that tells us of threads and processes. */
static bool is_only_news(const struct ts_recorder *recorder)
{
    return recorder->plan.first == TS_SOURCE_TIMERS;
}

const char *ts_tracees_exemption(struct ts_process *process)
{
    if (!process->program.examined)
        process->program.exemption = ts_exemption(ts_task_living(process->pid));
    process->program.examined = true;
    return process->program.exemption;
}

bool ts_tracees_leave_alone(const struct ts_recorder *recorder, const struct ts_process *process)
{
    return recorder->ending || process->left_for;
}

static void note_traced(struct ts_thread *thread)
{
    thread->tracee.state = TS_TRACED;
    thread->recorder->tracees->any = true;
}

bool ts_tracees_seize(struct ts_thread *thread, GError **error)
{
    unsigned follow =
        TS_FOLLOW_THREADS |
        (is_only_news(thread->recorder) ? TS_FOLLOW_PROCESSES | TS_FOLLOW_EXIT : TS_FOLLOW_FORKS);
    g_autoptr(GError) refusal = NULL;
    struct ts_task_status status;
    if (ts_thread_is_traced(thread))
        return true;
    /* A new thread may be ours already, with its first event still to come. */
    if (!ts_tracee_seize(thread->tid, follow, &refusal) &&
        !(ts_task_status(thread->tid, &status) && status.tracer == getpid())) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return false;
    }
    note_traced(thread);
    return true;
}

void ts_tracees_note_wait(struct ts_thread *thread, uint64_t since)
{
    struct ts_restart *seen = &thread->tracee.restart;
    struct ts_task_status status;
    uint64_t runs;
    if (!ts_task_runs(thread->tid, &runs) || (seen->waiting_since && runs == thread->tracee.runs))
        return;
    bool asleep = ts_task_status(thread->tid, &status) && status.state != 't' &&
                  ts_task_wait(thread->tid, &seen->wait);
    seen->waiting_since = asleep ? (int64_t)(since / TS_NS_PER_US) + 1 : 0;
    seen->sleeps = asleep ? status.sleeps : 0;
    thread->tracee.runs = runs;
}

/* A SIGSTOP may be from an event that its source has since replaced. */
static bool is_ours(const struct ts_thread *thread, const struct ts_event *event)
{
    bool ours = thread->tracee.gets_stop_signals && ts_is_descriptor_stop(event);
    TS_EACH_WITH_HOOK (sampler, thread->recorder, sent)
        ours |= event->kind == TS_EVENT_SIGNAL && sampler->hooks->sent(sampler, thread, event);
    return ours;
}

static bool is_kept(const struct ts_thread *thread)
{
    bool kept = thread->tracee.state == TS_EXECUTE_AGAIN;
    TS_EACH_WITH_HOOK (sampler, thread->recorder, keeps)
        kept |= sampler->hooks->keeps(sampler, thread);
    return kept;
}

static bool stop_is_coming(const struct ts_thread *thread)
{
    struct ts_task_status status;
    return thread->tracee.gets_stop_signals && ts_task_status(thread->tid, &status) &&
           (status.pending_here & ts_signal_bit(SIGSTOP));
}

static void note_detached(struct ts_thread *thread)
{
    thread->tracee = (struct ts_tracee){.state = TS_UNTRACED};
    if (is_only_news(thread->recorder))
        ts_thread_forget(thread);
}

static void note_end(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_perf_record exit = {.type = PERF_RECORD_EXIT, .pid = thread->pid, .tid = thread->tid};
    ts_recorder_catch_up(recorder);
    if (thread->process)
        ts_thread_forget(thread);
    if (is_only_news(recorder) && !recorder->ending)
        ts_samples_note(recorder->samples, &exit);
}

/* A thread that leaves a system call with EINTR must first come to a stop where that is mended. */
static bool may_detach(const struct ts_thread *thread, const struct ts_event *event)
{
    return event->kind != TS_EVENT_SYSTEM_CALL && !ts_restart_busy(&thread->tracee.restart) &&
           !is_kept(thread) && !stop_is_coming(thread);
}

/* A stop event signals only in user mode, unless it counts what the kernel does for the thread. */
static bool is_outside_calls(const struct ts_thread *thread, const struct ts_event *event)
{
    return event->signal == SIGSTOP && thread->recorder->events.items[0].is_clock;
}

static void resume(struct ts_thread *thread, struct ts_event *event)
{
    struct ts_restart *restart = &thread->tracee.restart;
    if ((event->kind == TS_EVENT_PAUSED || is_ours(thread, event)) && !ts_restart_busy(restart)) {
        TS_EACH_WITH_HOOK (sampler, thread->recorder, inject)
            sampler->hooks->inject(sampler, thread, event);
    }
    bool ours = is_ours(thread, event);
    if (event->kind == TS_EVENT_ENDED) {
        note_end(thread);
    } else if (may_detach(thread, event)) {
        ts_restart_detach(restart, event, ours);
        note_detached(thread);
    } else if (ours && is_outside_calls(thread, event)) {
        ts_restart_resume(restart, thread->tid, 0);
    } else {
        ts_restart_pass(restart, event, ours);
    }
}

void ts_tracees_hold(struct ts_thread *thread)
{
    thread->tracee.state = TS_HELD;
}

/* The command may end during injected calls, and that is told only once. */
void ts_tracees_let_go(struct ts_thread *thread)
{
    if (thread->tracee.state != TS_HELD)
        return;
    struct ts_event event = thread->tracee.held_at;
    thread->tracee.state = TS_TRACED;
    resume(thread, &event);
    if (event.kind == TS_EVENT_ENDED && thread->recorder->launch)
        ts_launch_observe(thread->recorder->launch, &event);
}

static void note_exec(struct ts_thread *thread, const struct ts_event *event)
{
    struct ts_recorder *recorder = thread->recorder;
    ts_recorder_catch_up(recorder);
    struct ts_thread *former = ts_thread_find(recorder, event->other);
    if (former && former != thread)
        ts_thread_forget(former);
    thread->tracee.restart = (struct ts_restart){0};
    if (ts_privilege_withheld(thread->tid)) {
        thread->tracee.state = TS_EXECUTE_AGAIN;
        ts_recorder_name_unsampled(recorder, thread->tid, TS_HIDDEN_PROGRAM);
        ts_tracee_interrupt(thread->tid); /* Calls can be made once it has left this one. */
    }
    ts_thread_executed(thread);
}

static void execute_again(struct ts_thread *thread, struct ts_event *event)
{
    struct ts_injection injection;
    if (ts_injection_begin(&injection, event))
        ts_injection_exec_again(&injection);
    else
        ts_tracee_detach(thread->tid, 0);
    note_detached(thread);
}

static void withdraw(struct ts_recorder *recorder, struct ts_process *process)
{
    TS_EACH_WITH_HOOK (sampler, recorder, withdraw)
        sampler->hooks->withdraw(sampler, process);
}

/* Threads that are running, or whose calls a stop would disturb, leave at their next stop. */
static void leave_for_child(struct ts_thread *forker, pid_t child)
{
    struct ts_process *process = forker->process;
    process->left_for = child;
    process->left_until = ts_now() + LONGEST_ABSENCE;
    withdraw(forker->recorder, process);
    for (const GList *link = process->threads.head; link; link = link->next) {
        const struct ts_thread *thread = link->data;
        struct ts_task_wait wait;
        if (thread == forker || (ts_thread_is_traced(thread) && ts_task_wait(thread->tid, &wait) &&
                                 ts_wait_survives_stop(thread->tid, &wait)))
            ts_tracee_interrupt(thread->tid);
    }
}

static bool has_traced_threads(const struct ts_process *process)
{
    for (const GList *link = process ? process->threads.head : NULL; link; link = link->next)
        if (ts_thread_is_traced(link->data))
            return true;
    return false;
}

static void release_children(struct ts_recorder *recorder)
{
    GArray *delayed = recorder->tracees->delayed;
    for (guint i = delayed->len; i--;) {
        const struct delayed_child *child = &g_array_index(delayed, struct delayed_child, i);
        if (ts_now() < child->deadline &&
            has_traced_threads(ts_process_find(recorder, child->parent)))
            continue;
        const struct ts_event *stop = &child->first_stop;
        ts_tracee_detach(stop->tid, stop->kind == TS_EVENT_SIGNAL ? stop->signal : 0);
        g_array_remove_index_fast(delayed, i);
    }
}

/* A thread that we did not seize was started by one that we did, or has taken its process's id by
 * exec. NULL if it needs no more from us. */
static struct ts_thread *greet(struct ts_recorder *recorder, const struct ts_event *event)
{
    struct ts_task_status status;
    if (!ts_task_status(event->tid, &status)) {
        ts_tracee_pass(event);
        return NULL;
    }
    if (status.pid == event->tid && event->kind != TS_EVENT_EXEC && !is_only_news(recorder)) {
        struct delayed_child child = {*event, status.parent, ts_now() + LONGEST_CHILD_DELAY};
        g_array_append_val(recorder->tracees->delayed, child);
        return NULL;
    }
    struct ts_thread *thread = ts_thread_get(recorder, status.pid, event->tid);
    note_traced(thread);
    return thread;
}

static bool is_new_process(const struct ts_thread *thread, pid_t tid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%d", thread->pid, tid);
    return access(path, F_OK) != 0 && ts_process_lives(tid);
}

static void serve(struct ts_thread *thread, struct ts_event *event)
{
    struct ts_tracee *tracee = &thread->tracee;
    if (event->kind == TS_EVENT_PAUSED && tracee->state == TS_EXECUTE_AGAIN) {
        execute_again(thread, event);
        return;
    }
    if (tracee->state == TS_HELD) /* Only a SIGKILL or another thread's exec moves it then. */
        tracee->state = TS_TRACED;
    tracee->has_stopped = true;
    tracee->held_at = *event;
    if (event->kind == TS_EVENT_EXEC)
        note_exec(thread, event);
    else if (event->kind == TS_EVENT_NEW_TASK && !is_only_news(thread->recorder) &&
             is_new_process(thread, event->other))
        leave_for_child(thread, event->other);
    TS_EACH_WITH_HOOK (sampler, thread->recorder, stopped) {
        bool own = event->kind == TS_EVENT_SIGNAL && sampler->hooks->sent &&
                   sampler->hooks->sent(sampler, thread, event);
        if (event->kind != TS_EVENT_ENDED)
            sampler->hooks->stopped(sampler, thread, event, own);
    }
    if (tracee->state != TS_HELD)
        resume(thread, event);
}

void ts_tracees_handle(struct ts_recorder *recorder, struct ts_event *event)
{
    struct ts_thread *thread = ts_thread_find(recorder, event->tid);
    if (thread && !ts_thread_is_traced(thread))
        thread = NULL;
    if (!thread && event->kind < TS_EVENT_ENDED)
        thread = greet(recorder, event);
    if (thread && event->kind <= TS_EVENT_ENDED) {
        g_rc_box_acquire(thread);
        serve(thread, event);
        ts_thread_release(thread);
    }
    release_children(recorder);
}

static bool child_may_trace(const struct ts_process *process)
{
    return ts_now() < process->left_until && ts_process_lives(process->left_for) &&
           (ts_runs_same_program(process->pid, process->left_for) ||
            ts_exemption(process->left_for));
}

/* The kernel does not say when a call began, so we look at the traced threads now and then. */
uint64_t ts_tracees_tick(struct ts_recorder *recorder)
{
    enum { TIME_SHARE = 100, SHORTEST_REST_MS = 10 };
    struct ts_tracees *tracees = recorder->tracees;
    release_children(recorder);
    if (!tracees->any || ts_now() < tracees->next_look)
        return tracees->delayed->len ? TS_NS_PER_MS : UINT64_MAX;
    uint64_t start = ts_own_time();
    tracees->any = false;
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, recorder->threads);
    for (void *value; g_hash_table_iter_next(&threads, NULL, &value);) {
        struct ts_thread *thread = value;
        if (!thread->link.prev && thread->process->left_for && !child_may_trace(thread->process))
            thread->process->left_for = 0;
        if (ts_thread_is_traced(thread) && !thread->tracee.has_stopped)
            ts_tracees_note_wait(thread, ts_now());
        thread->tracee.has_stopped = false;
        tracees->any |= ts_thread_is_traced(thread) || thread->process->left_for;
    }
    tracees->next_look =
        ts_now() + MAX(TIME_SHARE * (ts_own_time() - start), SHORTEST_REST_MS * TS_NS_PER_MS);
    return tracees->delayed->len ? TS_NS_PER_MS : UINT64_MAX;
}

void ts_tracees_end(struct ts_recorder *recorder)
{
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *process; g_hash_table_iter_next(&processes, NULL, &process);)
        withdraw(recorder, process);
}

/* A thread that is asleep is left alone: our exit detaches it without waking it. */
bool ts_tracees_settled(struct ts_recorder *recorder, bool hurry)
{
    release_children(recorder);
    bool settled = !recorder->tracees->delayed->len;
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, recorder->threads);
    for (void *value; g_hash_table_iter_next(&threads, NULL, &value);) {
        struct ts_thread *thread = value;
        TS_EACH_WITH_HOOK (sampler, recorder, has_withdrawn)
            settled &= thread->link.prev || sampler->hooks->has_withdrawn(sampler, thread->process);
        if (!ts_thread_is_traced(thread))
            continue;
        if (hurry && ts_restart_busy(&thread->tracee.restart))
            ts_tracee_interrupt(thread->tid);
        settled &= thread->tracee.state == TS_TRACED && !ts_restart_busy(&thread->tracee.restart) &&
                   !stop_is_coming(thread);
    }
    return settled;
}
