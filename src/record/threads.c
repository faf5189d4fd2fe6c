#include "record/threads.h"

struct ts_thread *ts_thread_find(const struct ts_recorder *recorder, pid_t tid)
{
    return g_hash_table_lookup(recorder->threads, GINT_TO_POINTER(tid));
}

struct ts_process *ts_process_find(const struct ts_recorder *recorder, pid_t pid)
{
    return g_hash_table_lookup(recorder->processes, GINT_TO_POINTER(pid));
}

static struct ts_process *get_process(struct ts_recorder *recorder, pid_t pid)
{
    struct ts_process *process = ts_process_find(recorder, pid);
    if (!process) {
        process = g_new0(struct ts_process, 1);
        process->pid = pid;
        g_hash_table_insert(recorder->processes, GINT_TO_POINTER(pid), process);
    }
    return process;
}

struct ts_thread *ts_thread_get(struct ts_recorder *recorder, pid_t pid, pid_t tid)
{
    struct ts_thread *thread = ts_thread_find(recorder, tid);
    if (thread && thread->pid == pid)
        return thread;
    if (thread)
        ts_thread_forget(thread);
    thread = g_rc_box_new(struct ts_thread);
    *thread = (struct ts_thread){.recorder = recorder,
                                 .process = get_process(recorder, pid),
                                 .link.data = thread,
                                 .pid = pid,
                                 .tid = tid};
    g_queue_push_tail_link(&thread->process->threads, &thread->link);
    g_hash_table_insert(recorder->threads, GINT_TO_POINTER(tid), thread);
    return thread;
}

static void free_states(void *states[])
{
    for (unsigned i = 0; i < TS_SOURCE_KINDS; i++)
        g_clear_pointer(&states[i], g_free);
}

static void forget_process(struct ts_recorder *recorder, struct ts_process *process)
{
    TS_EACH_WITH_HOOK (sampler, recorder, process_ended)
        sampler->hooks->process_ended(sampler, process);
    free_states(process->states);
    ts_stop_guard_deinit(&process->guard);
    g_hash_table_remove(recorder->processes, GINT_TO_POINTER(process->pid));
    g_free(process);
}

/* The first source comes last, since it accounts for the time that the others leave. */
void ts_thread_forget(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_process *process = thread->process;
    for (unsigned kind = TS_SOURCE_KINDS; kind--;) {
        struct ts_sampler *sampler = recorder->sources[kind];
        if (sampler && sampler->hooks->thread_ended)
            sampler->hooks->thread_ended(sampler, thread);
        g_clear_pointer(&thread->states[kind], g_free);
    }
    thread->process = NULL;
    g_hash_table_remove(recorder->threads, GINT_TO_POINTER(thread->tid));
    g_queue_unlink(&process->threads, &thread->link);
    if (!process->threads.length)
        forget_process(recorder, process);
    ts_thread_release(thread);
}

void ts_thread_release(struct ts_thread *thread)
{
    g_rc_box_release(thread);
}

GPtrArray *ts_threads_list(const struct ts_recorder *recorder)
{
    GPtrArray *list = g_ptr_array_new_full(g_hash_table_size(recorder->threads), g_rc_box_release);
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, recorder->threads);
    for (void *thread; g_hash_table_iter_next(&threads, NULL, &thread);)
        g_ptr_array_add(list, g_rc_box_acquire(thread));
    return list;
}

static uint64_t cpu_time(const struct ts_thread *thread, uint64_t time)
{
    bool running = thread->phase == TS_ON_CPU && thread->phase_since;
    return thread->cpu_before + (running ? ts_excess(time, thread->phase_since) : 0);
}

void ts_thread_switch(struct ts_thread *thread, enum ts_phase phase, uint64_t time)
{
    thread->cpu_before = cpu_time(thread, time);
    thread->may_be_running = false;
    thread->phase = phase;
    thread->phase_since = MAX(time, thread->phase_since);
    TS_EACH_WITH_HOOK (sampler, thread->recorder, switched)
        sampler->hooks->switched(sampler, thread);
}

void ts_thread_was_running(struct ts_thread *thread)
{
    if (thread->may_be_running)
        ts_thread_switch(thread, TS_ON_CPU, thread->phase_since);
}

void ts_thread_executed(struct ts_thread *thread)
{
    thread->process->program = (struct ts_program){0};
    thread->stack = (struct ts_stack_bounds){0};
    TS_EACH_WITH_HOOK (sampler, thread->recorder, executed)
        sampler->hooks->executed(sampler, thread);
}

uint64_t ts_thread_unaccounted(const struct ts_thread *thread, uint64_t time)
{
    return ts_excess(cpu_time(thread, time), thread->cpu_accounted);
}

void ts_thread_account(struct ts_thread *thread, uint32_t metric, uint64_t amount)
{
    if ((int)metric != thread->recorder->events.clock)
        return;
    thread->cpu_accounted += amount;
    thread->recorder->cpu_accounted += amount;
}
