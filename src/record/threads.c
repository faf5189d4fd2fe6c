#include "record/recorder.h"

#include "process/maps.h"
#include "process/memory.h"

#include <unistd.h>

enum { MAX_NOTES = 8, MAX_NAMED_THREADS = 8, SMALLEST_PAGE = 4096, SURELY_OWN_STACK = 256 << 10 };

/* Farther than this below its top, sp is taken to be on some other stack. */
static const uint64_t DEEPEST_STACK = UINT64_C(1) << 30;

struct ts_thread *ts_thread_find(const struct ts_recorder *recorder, pid_t tid)
{
    return g_hash_table_lookup(recorder->threads, GINT_TO_POINTER(tid));
}

static struct ts_process *get_process(struct ts_recorder *recorder, pid_t pid)
{
    struct ts_process *process = g_hash_table_lookup(recorder->processes, GINT_TO_POINTER(pid));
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
    if (thread && thread->process->pid == pid)
        return thread;
    if (thread)
        ts_thread_forget(thread);
    thread = g_rc_box_new(struct ts_thread);
    *thread =
        (struct ts_thread){.recorder = recorder,
                           .process = get_process(recorder, pid),
                           .link.data = thread,
                           .tid = tid,
                           .credit = (uint64_t)(g_random_double() * (double)recorder->event.period),
                           .stop_event = TS_NOT_OPEN,
                           .stop_number = TS_NOT_OPEN,
                           .timer = TS_NOT_OPEN};
    g_queue_push_tail_link(&thread->process->threads, &thread->link);
    g_hash_table_insert(recorder->threads, GINT_TO_POINTER(tid), thread);
    return thread;
}

void ts_thread_close_stop_event(struct ts_thread *thread)
{
    if (thread->stop_event == TS_NOT_OPEN)
        return;
    close(thread->stop_event);
    thread->stop_event = TS_NOT_OPEN;
    thread->stops_until = MIN(thread->stops_until, ts_now_ns());
}

void ts_process_forget_program(struct ts_process *process)
{
    if (process->program.spent_timers)
        g_array_unref(process->program.spent_timers);
    process->program = (struct ts_program){0};
    for (GList *link = process->threads.head; link; link = link->next) {
        struct ts_thread *thread = link->data;
        thread->stack = (struct ts_stack_bounds){0};
        thread->timer = TS_NOT_OPEN;
        thread->timer_refused = thread->copy_failed = false;
    }
}

void ts_thread_forget(struct ts_thread *thread)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_process *process = g_steal_pointer(&thread->process);
    ts_thread_close_stop_event(thread);
    recorder->traced_threads -= thread->traced;
    if (thread->timer != TS_NOT_OPEN) {
        if (!process->program.spent_timers)
            process->program.spent_timers = g_array_new(false, false, sizeof(int));
        g_array_append_val(process->program.spent_timers, thread->timer);
    }
    g_hash_table_remove(recorder->threads, GINT_TO_POINTER(thread->tid));
    g_queue_unlink(&process->threads, &thread->link);
    if (!process->threads.length) {
        ts_process_forget_program(process);
        ts_stop_guard_deinit(&process->guard);
        g_hash_table_remove(recorder->processes, GINT_TO_POINTER(process->pid));
        g_free(process);
    }
    ts_thread_release(thread);
}

void ts_stand_in_settle(struct ts_recorder *recorder, struct ts_stand_in *stand_in)
{
    if (!stand_in->owed || !stand_in->known)
        return;
    ts_samples_add_again(recorder->samples, stand_in->stack, stand_in->owed);
    stand_in->owed = 0;
}

void ts_thread_settle(struct ts_thread *thread)
{
    ts_stand_in_settle(thread->recorder, &thread->wait);
    for (unsigned i = 0; thread->classes && i < TS_DEPTH_CLASSES; i++)
        ts_stand_in_settle(thread->recorder, &thread->classes[i]);
}

static void clear_thread(void *pointer)
{
    struct ts_thread *thread = pointer;
    ts_thread_settle(thread);
    g_free(thread->classes);
    g_free(thread->event_ids);
}

void ts_thread_release(struct ts_thread *thread)
{
    g_rc_box_release_full(thread, clear_thread);
}

static void release_listed(void *thread)
{
    ts_thread_release(thread);
}

GPtrArray *ts_threads_list(const struct ts_recorder *recorder)
{
    GPtrArray *list = g_ptr_array_new_full(g_hash_table_size(recorder->threads), release_listed);
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, recorder->threads);
    for (void *thread; g_hash_table_iter_next(&threads, NULL, &thread);)
        g_ptr_array_add(list, g_rc_box_acquire(thread));
    return list;
}

/* A copy ends at the first page that was never touched, as in a large local array. Reading such a
 * page maps the shared page of zeroes there, which takes no memory. */
static void touch_stack(struct ts_thread *thread, uint64_t top)
{
    uint8_t byte;
    for (uint64_t below = 0;
         below <= TS_COPY_SIZE && ts_remote_read(thread->tid, top - below, &byte, 1);)
        below += SMALLEST_PAGE;
    thread->stack.touched_at = ts_now_ns();
}

static uint64_t stack_top(struct ts_thread *thread)
{
    struct ts_stack_bounds *stack = &thread->stack;
    if (!stack->top)
        stack->top = thread->tid == thread->process->pid ? ts_task_first_sp(thread->tid)
                                                         : ts_task_control_block(thread->tid);
    return stack->top;
}

/* The main thread's stack has room below it to grow into, but coroutines may lie just below any
 * other. Reading the mappings is slow, so it is left until sp is far down. */
static bool is_below_stack(struct ts_thread *thread, uint64_t sp)
{
    struct ts_stack_bounds *stack = &thread->stack;
    if (stack->top - sp <= SURELY_OWN_STACK || thread->tid == thread->process->pid)
        return false;
    if (!stack->floor) {
        g_autoptr(GArray) maps = ts_maps_read(thread->tid, NULL);
        const struct ts_process_mapping *mapping = maps ? ts_maps_find(maps, stack->top) : NULL;
        stack->floor = mapping ? mapping->start : stack->top;
    }
    return sp < stack->floor;
}

uint64_t ts_thread_depth(struct ts_thread *thread, uint64_t sp)
{
    uint64_t top = stack_top(thread);
    if (sp >= top || top - sp > DEEPEST_STACK || is_below_stack(thread, sp))
        return 0;
    if (thread->recorder->rings && !thread->stack.touched_at)
        touch_stack(thread, top);
    return top - sp;
}

void ts_recorder_note(struct ts_recorder *recorder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (recorder->notes->len < MAX_NOTES &&
        !g_ptr_array_find_with_equal_func(recorder->notes, note, g_str_equal, NULL))
        g_ptr_array_add(recorder->notes, g_steal_pointer(&note));
}

void ts_recorder_name_unsampled(struct ts_recorder *recorder, pid_t tid, const char *why)
{
    struct ts_task_status status;
    if (!ts_task_status(tid, &status) || status.state == 'Z')
        return;
    if (recorder->unsampled_count++ < MAX_NAMED_THREADS)
        g_string_append_printf(recorder->unsampled_threads, "%s%s (thread %d): %s",
                               recorder->unsampled_threads->len ? "; " : "", status.name, tid, why);
    else if (recorder->unsampled_count == MAX_NAMED_THREADS + 1)
        g_string_append(recorder->unsampled_threads, "; and more");
}
