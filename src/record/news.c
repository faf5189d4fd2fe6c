#include "record/news.h"

#include "record/contexts.h"

struct throttling {
    uint64_t event, since;
    pid_t pid, tid;
};

void ts_news_request(struct perf_event_attr *attr, bool switches)
{
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = true;
    attr->context_switch = switches;
}

void ts_news_deinit(struct ts_news *news)
{
    g_clear_pointer(&news->throttled, g_hash_table_unref);
}

bool ts_news_adopt(struct ts_recorder *recorder, pid_t pid)
{
    g_autoptr(GArray) tids = ts_task_list(pid, NULL);
    bool lives = false;
    for (guint i = 0; tids && i < tids->len; i++) {
        struct ts_task_stat stat;
        pid_t tid = g_array_index(tids, pid_t, i);
        if (!ts_thread_stat(tid, &stat) || stat.is_ending)
            continue;
        lives = true;
        struct ts_thread *thread = ts_thread_get(recorder, pid, tid);
        bool asleep = stat.state != 'R';
        if (thread->phase_since && (thread->phase == TS_ASLEEP) == asleep)
            continue;
        ts_thread_switch(thread, asleep ? TS_ASLEEP : TS_READY, recorder->now);
        thread->may_be_running = !asleep;
    }
    g_autoptr(GError) error = NULL;
    if (lives && !ts_samples_adopt(recorder->samples, pid, &error) && ts_process_lives(pid))
        ts_recorder_note(recorder, "Some code has no names: %s; run as root.", error->message);
    return lives;
}

static void take_exec(struct ts_recorder *recorder, const struct ts_perf_record *record)
{
    struct ts_thread *thread = ts_thread_get(recorder, record->pid, record->tid);
    for (GList *link = thread->process->threads.head, *next; link; link = next) {
        struct ts_thread *other = link->data;
        next = link->next;
        if (other != thread && !ts_thread_is_traced(other))
            ts_thread_forget(other);
    }
    ts_thread_switch(thread, TS_ON_CPU, record->time);
    ts_thread_executed(thread);
}

/* A traced thread is forgotten when ptrace tells of its end. */
static void take_exit(struct ts_thread *thread, uint64_t time)
{
    ts_thread_was_running(thread);
    ts_thread_switch(thread, TS_ON_CPU, time);
    thread->phase_since = 0;
    if (!ts_thread_is_traced(thread))
        ts_thread_forget(thread);
}

static enum ts_phase phase_after(const struct ts_perf_record *record)
{
    if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
        return TS_ON_CPU;
    return record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? TS_READY : TS_ASLEEP;
}

void ts_news_take(struct ts_recorder *recorder, const struct ts_perf_record *record)
{
    struct ts_thread *thread = ts_thread_find(recorder, record->tid);
    if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        if (thread && phase_after(record) != TS_ON_CPU)
            ts_thread_was_running(thread);
        if (thread && thread->phase_since)
            ts_thread_switch(thread, phase_after(record), record->time);
        return;
    }
    if (record->type == PERF_RECORD_FORK && !ts_process_find(recorder, record->parent.pid))
        ts_news_adopt(recorder, record->parent.pid);
    if (record->type == PERF_RECORD_EXIT && thread)
        take_exit(thread, record->time);
    ts_samples_note(recorder->samples, record);
    if (record->type == PERF_RECORD_FORK)
        ts_thread_switch(ts_thread_get(recorder, record->pid, record->tid), TS_READY, record->time);
    else if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC)
        take_exec(recorder, record);
    else if (record->type == PERF_RECORD_MMAP2 && !ts_process_find(recorder, record->pid))
        ts_news_adopt(recorder, record->pid);
}

void ts_news_throttle(struct ts_news *news, struct ts_recorder *recorder,
                      const struct ts_perf_record *record, bool followed)
{
    if (!news->throttled)
        news->throttled = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    const struct throttling *begun = g_hash_table_lookup(news->throttled, &record->id);
    if (begun) {
        ts_add_not_sampled(recorder, begun->pid, begun->tid,
                           (struct ts_share){.metric = ts_clock_metric(recorder),
                                             .time = record->time,
                                             .amount = ts_excess(record->time, begun->since)});
        g_hash_table_remove(news->throttled, &record->id);
    }
    struct throttling throttling = {record->id, record->time, record->pid, record->tid};
    if (followed && record->type == PERF_RECORD_THROTTLE)
        g_hash_table_add(news->throttled, g_memdup2(&throttling, sizeof throttling));
}

void ts_news_recover(struct ts_news *news, struct ts_recorder *recorder)
{
    enum { TIME_SHARE = 10 };
    if (!news->lost || recorder->now < news->next_recovery || recorder->ending)
        return;
    uint64_t start = ts_own_time();
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++) {
        struct ts_thread *thread = threads->pdata[i];
        struct ts_task_stat stat;
        if (!ts_thread_stat(thread->tid, &stat) && !ts_thread_is_traced(thread))
            ts_thread_forget(thread);
    }
    g_autoptr(GList) pids = g_hash_table_get_keys(recorder->processes);
    for (const GList *link = pids; link; link = link->next)
        ts_news_adopt(recorder, GPOINTER_TO_INT(link->data));
    news->lost = false;
    news->next_recovery = ts_now() + TIME_SHARE * (ts_own_time() - start);
}
