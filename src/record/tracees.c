/* Serves the threads that we trace, whether for stops or for timers. */
#include "record/recorder.h"

#include "process/inject.h"
#include "record/exempt.h"

#include <unistd.h>

static void set_traced(struct ts_thread *thread, bool traced)
{
    thread->recorder->traced_threads += (int)traced - (int)thread->traced;
    thread->traced = traced;
    thread->leaving = false;
}

bool ts_tracees_seize(struct ts_thread *thread, GError **error)
{
    /* Perf events follow forks by themselves, which then run untraced. */
    unsigned follow = !thread->recorder->on_timers
                          ? TS_FOLLOW_THREADS
                          : TS_FOLLOW_THREADS | TS_FOLLOW_PROCESSES | TS_FOLLOW_EXIT;
    g_autoptr(GError) refusal = NULL;
    struct ts_task_status status;
    if (thread->traced)
        return true;
    /* A new thread may be ours already, with its first event still to come. */
    if (!ts_tracee_seize(thread->tid, follow, &refusal) &&
        !(ts_task_status(thread->tid, &status) && status.tracer == getpid())) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return false;
    }
    set_traced(thread, true);
    return true;
}

const char *ts_tracees_exemption(struct ts_process *process)
{
    if (!process->program.examined)
        process->program.exemption = ts_exemption(process->pid);
    process->program.examined = true;
    return process->program.exemption;
}

static bool is_ours(const struct ts_thread *thread, const struct ts_event *event)
{
    return event->kind == TS_EVENT_SIGNAL &&
           (ts_stop_event_sent(thread->stop_number, &event->info) || ts_timers_sent(event));
}

static bool stop_is_coming(const struct ts_thread *thread)
{
    struct ts_task_status status;
    return thread->stop_number != TS_NOT_OPEN && ts_task_status(thread->tid, &status) &&
           (status.pending_here & ts_signal_bit(SIGSTOP));
}

static void lose(struct ts_thread *thread)
{
    ts_thread_close_stop_event(thread);
    set_traced(thread, false);
    if (thread->recorder->on_timers)
        ts_thread_forget(thread);
}

static void note_end(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_perf_record exit = {
        .type = PERF_RECORD_EXIT, .pid = thread->process->pid, .tid = thread->tid};
    if (recorder->on_timers && !recorder->ending)
        ts_samples_note(recorder->samples, &exit);
    ts_copies_drain(recorder);
    if (thread->process)
        ts_thread_forget(thread);
}

/* A thread that leaves a system call with EINTR must first come to a stop where that is mended. */
static bool may_detach(const struct ts_thread *thread, const struct ts_event *event)
{
    return event->kind != TS_EVENT_SYSTEM_CALL && !ts_restart_busy(&thread->restart) &&
           !ts_timers_have_work(thread->recorder, thread->process) && !stop_is_coming(thread);
}

static void resume(struct ts_thread *thread, struct ts_event *event)
{
    bool may_inject = event->kind == TS_EVENT_PAUSED || is_ours(thread, event);
    if (may_inject && !ts_restart_busy(&thread->restart) &&
        ts_timers_have_work(thread->recorder, thread->process))
        ts_timers_work(thread, event);

    if (event->kind == TS_EVENT_ENDED) {
        note_end(thread);
    } else if (thread->leaving && may_detach(thread, event)) {
        ts_restart_detach(&thread->restart, event, is_ours(thread, event));
        lose(thread);
    } else if (!thread->recorder->on_timers && thread->recorder->event.is_clock &&
               is_ours(thread, event)) {
        ts_restart_resume(&thread->restart, thread->tid, 0);
    } else {
        ts_restart_pass(&thread->restart, event, is_ours(thread, event));
    }
}

void ts_tracees_let_go(struct ts_thread *thread)
{
    if (!thread->held)
        return;
    thread->held = false;
    resume(thread, &thread->hold);
}

static void leave_timed_process(struct ts_thread *thread, const char *why)
{
    ts_recorder_name_unsampled(thread->recorder, thread->tid, why);
    thread->leaving = thread->timer_refused = true;
}

static void note_exec(struct ts_thread *thread, const struct ts_event *event)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_thread *former = ts_thread_find(recorder, event->other);
    ts_copies_drain(recorder);
    if (former && former != thread && former == ts_thread_find(recorder, event->other))
        ts_thread_forget(former);
    ts_thread_close_stop_event(thread);
    ts_process_forget_program(thread->process);
    thread->restart = (struct ts_restart){0};
    thread->held = false;
    thread->exec_again = ts_privilege_withheld(thread->tid);
    thread->leaving = !thread->exec_again && (!recorder->on_timers || recorder->ending);

    if (thread->exec_again) {
        ts_recorder_name_unsampled(recorder, thread->tid, "it runs with privilege");
    } else if (!recorder->on_timers && recorder->options->capture == TS_CAPTURE_STOP) {
        ts_stops_begin_all(recorder, thread->process);
    } else if (recorder->on_timers && ts_tracees_exemption(thread->process)) {
        leave_timed_process(thread, thread->process->program.exemption);
    }
    /* Calls can be made for it only once it has left this one. */
    if (thread->exec_again || (recorder->on_timers && !thread->leaving))
        ts_tracee_interrupt(thread->tid);
}

static void exec_again(struct ts_thread *thread, struct ts_event *event)
{
    struct ts_injection injection;
    if (ts_injection_begin(&injection, event))
        ts_injection_exec_again(&injection);
    else
        ts_tracee_detach(thread->tid, 0);
    thread->exec_again = false;
    lose(thread);
}

/* A thread that we did not seize was started by one that we did. */
static struct ts_thread *greet(struct ts_recorder *recorder, pid_t tid)
{
    struct ts_task_status status;
    if (!ts_task_status(tid, &status))
        return NULL;
    struct ts_thread *thread = ts_thread_get(recorder, status.pid, tid);
    set_traced(thread, true);
    bool in_new_process = status.pid == tid;
    thread->leaving = recorder->ending || (!recorder->on_timers && in_new_process);
    if (!recorder->on_timers && !thread->leaving)
        ts_stops_begin(thread);
    return thread;
}

static void take_sample(struct ts_thread *thread, const struct ts_event *event)
{
    if (thread->recorder->ending)
        return;
    thread->hold = *event;
    if (!thread->recorder->on_timers)
        ts_stops_sample(thread);
    else
        ts_timers_sample(thread, event);
}

static void serve(struct ts_thread *thread, struct ts_event *event)
{
    if (event->kind == TS_EVENT_PAUSED && thread->exec_again) {
        exec_again(thread, event);
        return;
    }
    if (event->kind == TS_EVENT_EXEC)
        note_exec(thread, event);
    else if (event->kind == TS_EVENT_EXITING)
        ts_timers_note_exit(thread);
    else if (event->kind == TS_EVENT_PAUSED && !thread->recorder->on_timers)
        ts_stops_check_continue(thread);
    else if (is_ours(thread, event))
        take_sample(thread, event);

    thread->held &= is_ours(thread, event); /* Only a SIGKILL moves a thread that is held. */
    if (!thread->held)
        resume(thread, event);
}

void ts_tracees_handle(struct ts_recorder *recorder, struct ts_event *event)
{
    struct ts_thread *thread = ts_thread_find(recorder, event->tid);
    if (event->kind > TS_EVENT_ENDED || (event->kind == TS_EVENT_ENDED && !thread))
        return;
    if (event->kind != TS_EVENT_ENDED && (!thread || !thread->traced))
        thread = greet(recorder, event->tid);
    if (!thread) {
        ts_tracee_pass(event);
        return;
    }
    g_rc_box_acquire(thread);
    serve(thread, event);
    ts_thread_release(thread);
}

void ts_tracees_end(struct ts_recorder *recorder)
{
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    recorder->ending = true;
    for (guint i = 0; i < threads->len; i++) {
        struct ts_thread *thread = threads->pdata[i];
        ts_thread_close_stop_event(thread);
        ts_timers_check_blocked(thread);
        thread->leaving = thread->traced;
    }
}

/* A thread that is asleep is left alone: our exit detaches it without waking it. */
bool ts_tracees_settled(struct ts_recorder *recorder)
{
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    bool settled = true;
    for (guint i = 0; i < threads->len; i++) {
        struct ts_thread *thread = threads->pdata[i];
        if (!thread->traced)
            continue;
        if (ts_restart_busy(&thread->restart))
            ts_tracee_interrupt(thread->tid);
        bool timers_left =
            thread->link.prev == NULL && ts_timers_have_work(recorder, thread->process);
        if (timers_left)
            ts_timers_ask_for_stop(thread->process);
        settled &= !timers_left && !thread->held && !thread->exec_again &&
                   !ts_restart_busy(&thread->restart) && !stop_is_coming(thread);
    }
    return settled;
}
