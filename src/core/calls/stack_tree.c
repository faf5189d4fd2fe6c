/* The stacks of an address space, by where they are. */
#include "core/base/map.h"
#include "core/calls/pool.h"
#include "core/calls/stacks.h"

enum { FIRST_SAVED = 8, SPINS = 200 };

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
            ts_stack_save_copy(calls, stack);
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
        .frames = ts_pool_take(calls, TS_FIRST_FRAMES * sizeof *stack->frames),
        .capacity = TS_FIRST_FRAMES,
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

void ts_calls_copy_suspended(struct ts_calls *calls, const struct ts_calls *parent)
{
    for (const struct ts_call_stack *old = ts_stack_above(parent, 0); old;
         old = ts_stack_next(parent, old))
        if (!old->running)
            insert(calls, ts_stack_copy(calls, old));
}
