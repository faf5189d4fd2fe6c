/* Suspending and resuming stacks. */
#include "core/calls/stacks.h"

#include "core/calls/pool.h"

/* It takes time in proportion to the functions that are active, however deep their recursion. */
static void suspend(struct ts_calls_thread *thread)
{
    struct ts_call_stack *stack = thread->stack;
    struct ts_counters *counters = thread->counters;

    struct ts_saved_activation *saved = stack->saved, *end = saved + stack->saved_capacity;
    for (uint32_t cell = counters->newest; cell;) {
        if (saved == end) {
            size_t count = stack->saved_capacity;
            stack->saved =
                ts_pool_double(thread->calls, stack->saved, &stack->saved_capacity, sizeof *saved);
            saved = stack->saved + count;
            end = saved + count;
        }
        struct ts_activation *activation = ts_activation_at(counters, cell);
        ts_charge(thread, activation->arc, activation->start);
        *saved++ = (struct ts_saved_activation){activation->arc, cell, (uint32_t)activation->flags};
        activation->flags = activation->arc = 0;
        cell = activation->older;
    }
    counters->newest = 0;
    stack->saved_count = (size_t)(saved - stack->saved);
    stack->top = counters->top;
    stack->context = counters->context;
    stack->running = false;
    ts_set_context(thread, 0);
}

/* Reopens the saved activations from number `first` on. */
static void resume(struct ts_calls_thread *thread, struct ts_call_stack *stack, size_t first)
{
    struct ts_counters *counters = thread->counters;

    uint32_t older = 0;
    const struct ts_saved_activation *saved = stack->saved + stack->saved_count;
    for (const struct ts_saved_activation *end = stack->saved + first; saved > end;
         older = saved->cell) {
        saved--;
        struct ts_activation *activation = ts_activation_at(counters, saved->cell);
        *activation = (struct ts_activation){saved->arc, older, saved->flags};
        ts_read_clock(thread, activation->start);
    }
    counters->newest = older;
    counters->top = stack->top;
    counters->limit = stack->frames + stack->capacity - 1;
    ts_set_context(thread, stack->context);
    stack->running = true;
    thread->stack = stack;
}

void ts_stack_switch(struct ts_calls_thread *thread, struct ts_call_stack *stack)
{
    thread->previous = thread->stack->base;
    suspend(thread);
    resume(thread, stack, 0);
}

/* Programs that live on coroutines spend most of their traced time here. */
__attribute__((flatten)) const struct ts_call_frame *
ts_stack_switch_by_return(struct ts_calls_thread *thread, uint64_t target, uint64_t sp)
{
    ts_calls_lock(thread->calls);
    struct ts_call_stack *stack = ts_stack_above(thread->calls, sp);
    const struct ts_call_frame *frame = NULL;
    if (stack && stack->shared && !stack->running)
        ts_stack_restore_copy(thread->calls, stack, target, sp);
    if (stack && !stack->running && stack->top->sp == sp && stack->top->return_address == target &&
        target) {
        frame = stack->top--;
        stack->context = frame->context;
        size_t closed = 0;
        while (closed < stack->saved_count && stack->saved[closed].cell != frame->newest)
            closed++;
        thread->previous = thread->stack->base;
        suspend(thread);
        resume(thread, stack, closed);
    }
    ts_calls_unlock(thread->calls);
    return frame;
}

__attribute__((noinline, cold)) void ts_calls_maybe_copied(struct ts_calls_thread *thread,
                                                           uint64_t target, uint64_t sp)
{
    ts_calls_lock(thread->calls);
    suspend(thread);
    ts_stack_save_copy(thread->calls, thread->stack);
    ts_stack_restore_copy(thread->calls, thread->stack, target, sp);
    resume(thread, thread->stack, 0);
    ts_calls_unlock(thread->calls);
}

static struct ts_counters *wanted_counters(const struct ts_calls_thread *thread)
{
    bool paused = __atomic_load_n(&thread->calls->paused, __ATOMIC_RELAXED);
    return thread->collecting && !paused ? thread->kept : thread->discarded;
}

static void carry_clock(struct ts_counters *counters, const struct ts_counters *from)
{
    uint64_t now = from->clock[TS_COST_IR];
    counters->skipped += now - counters->clock[TS_COST_IR];
    counters->clock[TS_COST_IR] = now;
}

__attribute__((noinline)) static void change_counters(struct ts_calls_thread *thread,
                                                      struct ts_counters *counters)
{
    ts_calls_lock(thread->calls);
    suspend(thread);
    carry_clock(counters, thread->counters);
    thread->counters = counters;
    resume(thread, thread->stack, 0);
    ts_calls_unlock(thread->calls);
}

void ts_calls_select_counters(struct ts_calls_thread *thread)
{
    struct ts_counters *counters = wanted_counters(thread);
    if (counters != thread->counters)
        change_counters(thread, counters);
}

void ts_calls_make_room(struct ts_calls_thread *thread)
{
    struct ts_call_stack *stack = thread->stack;
    struct ts_counters *counters = thread->counters;
    size_t depth = (size_t)(counters->top - stack->frames);
    if (depth == stack->capacity - 1) {
        ts_calls_lock(thread->calls);
        stack->frames =
            ts_pool_double(thread->calls, stack->frames, &stack->capacity, sizeof *stack->frames);
        ts_calls_unlock(thread->calls);
    }
    counters->top = stack->frames + depth;
    counters->limit = stack->frames + stack->capacity - 1;
}

void ts_stack_start(struct ts_calls_thread *thread, uint32_t root, uint64_t base)
{
    thread->counters = wanted_counters(thread);
    ts_calls_lock(thread->calls);
    thread->home = ts_stack_create(thread->calls, root, base);
    resume(thread, thread->home, 0);
    ts_calls_unlock(thread->calls);
}

static void copy_activations(struct ts_counters *counters, const struct ts_counters *parent,
                             const struct ts_count_layout *layout)
{
    size_t clock_size = layout->width * sizeof *counters->clock;
    uint32_t first = sizeof *counters, room = layout->table_cells - ts_activation_size(layout);
    uint32_t cell = counters->newest = parent->newest;
    /* An activation that is open already shows a loop. */
    while (cell >= first && cell <= room && cell % sizeof(uint64_t) == 0 &&
           !ts_activation_at(counters, cell)->arc) {
        struct ts_activation *activation = ts_activation_at(counters, cell);
        *activation = *ts_activation_at((struct ts_counters *)parent, cell);
        __builtin_memcpy(activation->start, counters->clock, clock_size);
        cell = activation->arc ? activation->older : 0;
    }
    counters->context = parent->context;
    __builtin_memcpy(counters->context_start, counters->clock, clock_size);
}

void ts_calls_start_as(struct ts_calls_thread *thread, const struct ts_calls_thread *parent)
{
    const struct ts_call_frame *frame = parent->stack->frames;
    ts_stack_start(thread, TS_ROOT_THREAD, frame->sp);
    thread->stack->signal_frames = parent->stack->signal_frames;
    *thread->counters->top = *frame;
    while (frame < parent->counters->top) {
        ts_calls_make_room(thread);
        *++thread->counters->top = *++frame;
    }
    copy_activations(thread->counters, parent->counters, &thread->calls->layout);
}

void ts_calls_finish(struct ts_calls_thread *thread)
{
    ts_calls_lock(thread->calls);
    suspend(thread);
    if (thread->stack->root == TS_ROOT_COROUTINE)
        ts_stack_destroy(thread->calls, thread->stack);
    if (!thread->home->running)
        ts_stack_destroy(thread->calls, thread->home);
    ts_calls_unlock(thread->calls);
    thread->stack = thread->home = NULL;
}

void ts_counters_inherit(struct ts_counters *counters, const struct ts_counters *parent,
                         const struct ts_count_layout *layout)
{
    carry_clock(counters, parent);
    copy_activations(counters, parent, layout);
    counters->top = parent->top;
    counters->limit = parent->limit;
}

void ts_calls_unlock_in_child(struct ts_calls *calls)
{
    ts_calls_unlock(calls);
}
