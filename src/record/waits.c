/* Looks at sleeping threads through /proc, which does not wake them: to sample them for --wall, and
 * to know how long a traced thread has been in a call that may have to be restarted. */
#include "record/recorder.h"

/* Looking takes at most this part of our time, however many threads there are. */
enum { TIME_SHARE = 20, RESTART_LOOK_US = 10000 };

static void sample_new_wait(struct ts_thread *thread, uint64_t weight)
{
    struct ts_restart *seen = &thread->restart;
    struct ts_job *job = ts_capture_waiting(thread, &seen->wait);
    uint64_t runs;
    if (!job)
        return;
    if (!ts_task_runs(thread->tid, &runs) || runs != thread->wait_runs) {
        ts_unwinders_release(thread->recorder->unwinders, job); /* It moved while we read. */
        return;
    }
    ts_timers_read_mappings(thread);
    job->weight = weight;
    job->stand_in = &thread->wait;
    thread->wait_sampled = true;
    ts_capture_submit(thread, job);
}

void ts_waits_look_at(struct ts_thread *thread, uint64_t weight)
{
    struct ts_restart *seen = &thread->restart;
    uint64_t runs;
    if (!ts_task_runs(thread->tid, &runs))
        return;
    if (!seen->waiting_since || runs != thread->wait_runs) {
        struct ts_task_wait wait;
        struct ts_task_status status = {0};
        errno = 0;
        bool asleep =
            (!thread->traced || (ts_task_status(thread->tid, &status) && status.state != 't')) &&
            ts_task_wait(thread->tid, &wait);
        if (!asleep && weight && (errno == EPERM || errno == EACCES))
            ts_recorder_note(thread->recorder,
                             "Some waiting threads were not sampled: looking at them needs the "
                             "right to trace them (CAP_SYS_PTRACE).");
        thread->wait_sampled = false;
        seen->waiting_since = asleep ? g_get_monotonic_time() : 0;
        if (!asleep)
            return;
        seen->wait = wait;
        seen->sleeps = status.sleeps;
        thread->wait_runs = runs;
    }
    if (weight && thread->wait_sampled)
        thread->wait.owed += weight;
    else if (weight)
        sample_new_wait(thread, weight);
}

/* What a wait was owed must reach its own stack, before the next wait's replaces that. */
static void settle_wait(struct ts_thread *thread)
{
    if (!thread->wait.pending)
        ts_stand_in_settle(thread->recorder, &thread->wait);
}

void ts_waits_look(struct ts_recorder *recorder, int64_t now)
{
    bool wall = recorder->options->wall;
    if (now < recorder->next_look || (!wall && !recorder->traced_threads))
        return;
    int64_t start = ts_own_time_us();
    uint64_t weight = 0;
    if (wall) {
        recorder->wall_credit += (uint64_t)(now - recorder->last_look) * TS_NS_PER_US;
        weight = recorder->wall_credit / recorder->event.period;
        recorder->wall_credit %= recorder->event.period;
    }
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++) {
        struct ts_thread *thread = threads->pdata[i];
        if (wall ? weight > 0 : thread->traced && thread->stops == thread->stops_at_look)
            ts_waits_look_at(thread, weight);
        thread->stops_at_look = thread->stops;
        settle_wait(thread);
    }
    recorder->last_look = now;
    int64_t rest = TIME_SHARE * (ts_own_time_us() - start);
    recorder->next_look = now + (wall ? rest : MAX(5 * rest, RESTART_LOOK_US));
}
