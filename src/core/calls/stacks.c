/* The stacks of an address space: their tree, and suspending and resuming them. */
#include "core/calls/stacks.h"

#include "core/base/map.h"
#include "core/calls/pool.h"

enum { FIRST_FRAMES = 16, FIRST_SAVED = 8, SPINS = 200 };

void ts_calls_lock(struct ts_calls *calls)
{
    while (!calls->alone && __atomic_test_and_set(&calls->locked, __ATOMIC_ACQUIRE))
        for (unsigned spins = 1; __atomic_load_n(&calls->locked, __ATOMIC_RELAXED); spins++)
            if (spins % SPINS == 0)
                calls->yield();
}

void ts_calls_unlock(struct ts_calls *calls)
{
    __atomic_clear(&calls->locked, __ATOMIC_RELEASE);
}

/* The tree is a treap, ordered by base and then by the stack's own address. */

static bool precedes(const struct ts_call_stack *a, const struct ts_call_stack *b)
{
    return a->base != b->base ? a->base < b->base : a < b;
}

static uint64_t priority(const struct ts_call_stack *stack)
{
    return ts_hash(ts_hash(0, (uintptr_t)stack), 0);
}

static void insert(struct ts_calls *calls, struct ts_call_stack *stack)
{
    struct ts_call_stack **link = &calls->stacks;
    while (*link && priority(*link) > priority(stack))
        link = precedes(stack, *link) ? &(*link)->lower : &(*link)->higher;
    struct ts_call_stack *rest = *link, **lower = &stack->lower, **higher = &stack->higher;
    while (rest) {
        if (precedes(rest, stack)) {
            *lower = rest;
            lower = &rest->higher;
            rest = rest->higher;
        } else {
            *higher = rest;
            higher = &rest->lower;
            rest = rest->lower;
        }
    }
    *lower = *higher = NULL;
    *link = stack;
}

static void extract(struct ts_calls *calls, const struct ts_call_stack *stack)
{
    struct ts_call_stack **link = &calls->stacks, *lower = stack->lower, *higher = stack->higher;
    while (*link != stack)
        link = precedes(stack, *link) ? &(*link)->lower : &(*link)->higher;
    while (lower && higher) {
        if (priority(lower) > priority(higher)) {
            *link = lower;
            link = &lower->higher;
            lower = lower->higher;
        } else {
            *link = higher;
            link = &higher->lower;
            higher = higher->lower;
        }
    }
    *link = lower ? lower : higher;
}

struct ts_call_stack *ts_stack_above(const struct ts_calls *calls, uint64_t sp)
{
    struct ts_call_stack *best = NULL;
    for (struct ts_call_stack *stack = calls->stacks; stack;) {
        bool above = stack->base >= sp;
        best = above ? stack : best;
        stack = above ? stack->lower : stack->higher;
    }
    return best;
}

struct ts_call_stack *ts_stack_next(const struct ts_calls *calls, const struct ts_call_stack *stack)
{
    struct ts_call_stack *best = NULL;
    for (struct ts_call_stack *other = calls->stacks; other;) {
        bool after = precedes(stack, other);
        best = after ? other : best;
        other = after ? other->lower : other->higher;
    }
    return best;
}

/* Nobody says when a coroutine is over. Once its memory is another's, it is over or was copied out.
 */
static bool evict(struct ts_calls *calls, uint64_t base)
{
    bool evicted = false;
    struct ts_call_stack *stack = ts_stack_above(calls, base - TS_NEARBY);
    while (stack && ts_nearby(stack->base, base)) {
        struct ts_call_stack *next = ts_stack_next(calls, stack);
        if (!stack->running && stack->root == TS_ROOT_COROUTINE) {
            ts_shelve(calls, stack);
            ts_stack_destroy(calls, stack);
            evicted = true;
        }
        stack = next;
    }
    return evicted;
}

struct ts_call_stack *ts_stack_create(struct ts_calls *calls, uint32_t root, uint64_t base)
{
    bool evicted = evict(calls, base);
    struct ts_call_stack *stack = ts_pool_take(calls, sizeof *stack);
    *stack = (struct ts_call_stack){
        .frames = ts_pool_take(calls, FIRST_FRAMES * sizeof *stack->frames),
        .capacity = FIRST_FRAMES,
        .saved = ts_pool_take(calls, FIRST_SAVED * sizeof *stack->saved),
        .saved_capacity = FIRST_SAVED,
        .base = base,
        .root = root,
        .shared = evicted && calls->can_read,
    };
    stack->top = stack->frames;
    *stack->top = (struct ts_call_frame){.sp = base, .return_address = TS_WATCHED_MARK};
    insert(calls, stack);
    return stack;
}

struct ts_call_stack *ts_stack_copy(struct ts_calls *calls, const struct ts_call_stack *stack)
{
    struct ts_call_stack *copy = ts_pool_copy(calls, stack, sizeof *stack, sizeof *stack);
    size_t depth = (size_t)(stack->top - stack->frames);
    while (copy->capacity > 2 * depth + FIRST_FRAMES)
        copy->capacity /= 2;
    copy->frames = ts_pool_copy(calls, stack->frames, (depth + 1) * sizeof *stack->frames,
                                copy->capacity * sizeof *stack->frames);
    copy->saved = ts_pool_copy(calls, stack->saved, stack->saved_count * sizeof *stack->saved,
                               stack->saved_capacity * sizeof *stack->saved);
    copy->top = copy->frames + depth;
    return copy;
}

void ts_stack_release(struct ts_calls *calls, struct ts_call_stack *stack)
{
    ts_pool_give(calls, stack->frames, stack->capacity * sizeof *stack->frames);
    ts_pool_give(calls, stack->saved, stack->saved_capacity * sizeof *stack->saved);
    ts_pool_give(calls, stack, sizeof *stack);
}

void ts_stack_destroy(struct ts_calls *calls, struct ts_call_stack *stack)
{
    extract(calls, stack);
    ts_stack_release(calls, stack);
}

void ts_stack_rebase(struct ts_calls *calls, struct ts_call_stack *stack, uint64_t base)
{
    extract(calls, stack);
    evict(calls, base);
    stack->base = stack->frames->sp = base;
    insert(calls, stack);
}

/* It takes time in proportion to the functions that are active, however deep their recursion. */
static void suspend(struct ts_calls_thread *thread)
{
    struct ts_call_stack *stack = thread->stack;
    struct ts_tally *tally = thread->tally;
    uint64_t clock = tally->clock;
    struct ts_saved_activation *saved = stack->saved, *end = saved + stack->saved_capacity;
    for (uint32_t cell = tally->newest; cell;) {
        if (saved == end) {
            size_t count = stack->saved_capacity;
            stack->saved =
                ts_pool_double(thread->calls, stack->saved, &stack->saved_capacity, sizeof *saved);
            saved = stack->saved + count;
            end = saved + count;
        }
        struct ts_activation *activation = ts_activation_at(tally, cell), open = *activation;
        ((struct ts_arc_counts *)ts_tally_cell(tally, open.arc))->inclusive += clock - open.start;
        *saved++ = (struct ts_saved_activation){open.arc, cell, open.forwarded_arc, open.toggled};
        activation->arc = activation->forwarded_arc = activation->toggled = 0;
        cell = open.older;
    }
    tally->newest = 0;
    stack->saved_count = (size_t)(saved - stack->saved);
    stack->top = tally->top;
    stack->context = tally->context;
    stack->running = false;
    ts_tally_set_context(tally, thread->calls->ledger, 0);
}

/* Reopens the saved activations from number `first` on. */
static void resume(struct ts_calls_thread *thread, struct ts_call_stack *stack, size_t first)
{
    struct ts_tally *tally = thread->tally;
    uint64_t clock = tally->clock;
    uint32_t older = 0;
    const struct ts_saved_activation *saved = stack->saved + stack->saved_count;
    for (const struct ts_saved_activation *end = stack->saved + first; saved > end;
         older = saved->cell) {
        saved--;
        *ts_activation_at(tally, saved->cell) =
            (struct ts_activation){saved->arc, older, clock, saved->forwarded_arc, saved->toggled};
    }
    tally->newest = older;
    tally->top = stack->top;
    tally->limit = stack->frames + stack->capacity - 1;
    ts_tally_set_context(tally, thread->calls->ledger, stack->context);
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
        ts_unshelve(thread->calls, stack, target, sp);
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
    ts_shelve(thread->calls, thread->stack);
    ts_unshelve(thread->calls, thread->stack, target, sp);
    resume(thread, thread->stack, 0);
    ts_calls_unlock(thread->calls);
}

static struct ts_tally *wanted_tally(const struct ts_calls_thread *thread)
{
    bool paused = __atomic_load_n(&thread->calls->paused, __ATOMIC_RELAXED);
    return thread->collecting && !paused ? thread->kept : thread->discarded;
}

__attribute__((noinline)) static void change_tally(struct ts_calls_thread *thread,
                                                   struct ts_tally *tally)
{
    ts_calls_lock(thread->calls);
    suspend(thread);
    thread->tally = tally;
    resume(thread, thread->stack, 0);
    ts_calls_unlock(thread->calls);
}

void ts_calls_select_tally(struct ts_calls_thread *thread)
{
    struct ts_tally *tally = wanted_tally(thread);
    if (tally != thread->tally)
        change_tally(thread, tally);
}

void ts_calls_make_room(struct ts_calls_thread *thread)
{
    struct ts_call_stack *stack = thread->stack;
    struct ts_tally *tally = thread->tally;
    size_t depth = (size_t)(tally->top - stack->frames);
    if (depth == stack->capacity - 1) {
        ts_calls_lock(thread->calls);
        stack->frames =
            ts_pool_double(thread->calls, stack->frames, &stack->capacity, sizeof *stack->frames);
        ts_calls_unlock(thread->calls);
    }
    tally->top = stack->frames + depth;
    tally->limit = stack->frames + stack->capacity - 1;
}

static void start_on_new_stack(struct ts_calls_thread *thread, uint32_t root, uint64_t base)
{
    thread->tally = wanted_tally(thread);
    ts_calls_lock(thread->calls);
    thread->home = ts_stack_create(thread->calls, root, base);
    resume(thread, thread->home, 0);
    ts_calls_unlock(thread->calls);
}

void ts_calls_start(struct ts_calls_thread *thread, uint32_t root, uint32_t function, uint64_t sp)
{
    start_on_new_stack(thread, root, sp + thread->calls->pushed_by_call);
    ts_calls_set_root(thread, function);
    ts_calls_select_tally(thread);
}

static void copy_activations(struct ts_tally *tally, const struct ts_tally *parent)
{
    for (uint32_t cell = parent->newest; cell;) {
        struct ts_activation *activation = ts_activation_at(tally, cell);
        *activation = *ts_activation_at((struct ts_tally *)parent, cell);
        activation->start = tally->clock;
        cell = activation->older;
    }
    tally->newest = parent->newest;
    tally->context = parent->context;
    tally->context_start = tally->clock;
}

void ts_calls_start_as(struct ts_calls_thread *thread, const struct ts_calls_thread *parent)
{
    const struct ts_call_frame *frame = parent->stack->frames;
    start_on_new_stack(thread, TS_ROOT_THREAD, frame->sp);
    thread->stack->signal_frames = parent->stack->signal_frames;
    *thread->tally->top = *frame;
    while (frame < parent->tally->top) {
        ts_calls_make_room(thread);
        *++thread->tally->top = *++frame;
    }
    copy_activations(thread->tally, parent->tally);
}

void ts_calls_copy_suspended(struct ts_calls *calls, const struct ts_calls *parent)
{
    for (const struct ts_call_stack *old = ts_stack_above(parent, 0); old;
         old = ts_stack_next(parent, old))
        if (!old->running)
            insert(calls, ts_stack_copy(calls, old));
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

void ts_tally_inherit(struct ts_tally *tally, const struct ts_tally *parent)
{
    copy_activations(tally, parent);
    tally->top = parent->top;
    tally->limit = parent->limit;
}

static void forget_resumes(struct ts_call_frame *frame, const struct ts_call_frame *top)
{
    for (; frame <= top; frame++)
        if (!(frame->return_address & TS_SIGNAL_MARK)) {
            frame->resume = 0;
            frame->return_address |= TS_WATCHED_MARK;
        }
}

void ts_calls_forked(struct ts_calls_thread *thread)
{
    struct ts_calls *calls = thread->calls;
    ts_calls_unlock(calls); /* Whoever held it is not in this process. */
    for (struct ts_call_stack *stack = ts_stack_above(calls, 0); stack;
         stack = ts_stack_next(calls, stack))
        if (!stack->running || stack == thread->stack)
            forget_resumes(stack->frames, stack->running ? thread->tally->top : stack->top);
    for (unsigned i = 0; i < TS_CALLS_SHELVES; i++)
        for (struct ts_call_stack *copy = calls->shelves[i]; copy; copy = copy->lower)
            forget_resumes(copy->frames, copy->top);
}
