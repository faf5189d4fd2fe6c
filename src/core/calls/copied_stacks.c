/* Coroutines that take turns on one stack, each copied out to make room for the next.
 *
 * Addresses cannot tell them apart, and nothing says which one is copied back in. So the frames of
 * each are saved, and those that the stack's memory agrees with are taken. Coroutines that
 * are in the same calls are alike to the model, so one copy serves them all, and it stays there. */
#include "core/base/map.h"
#include "core/calls/stacks.h"

enum { MOST_IN_A_BUCKET = 64, MOST_FRAMES = 1024, PAGE = 4096 };

static struct ts_call_stack **bucket_of(struct ts_calls *calls, uint64_t sp)
{
    return &calls->copies[(ts_hash(0, sp) >> 32) % TS_COPY_BUCKETS];
}

static uint64_t digest_of(const struct ts_call_stack *stack)
{
    uint64_t digest = stack->context;
    for (const struct ts_call_frame *frame = stack->frames; frame <= stack->top; frame++)
        digest = ts_hash(ts_hash(digest, frame->sp), frame->return_address);
    for (size_t i = 0; i < stack->saved_count; i++)
        digest = ts_hash(digest, stack->saved[i].arc);
    return digest;
}

/* Each bucket is a list through `lower`, from the latest used to the one that is dropped next. */
void ts_stack_save_copy(struct ts_calls *calls, const struct ts_call_stack *stack)
{
    if (!calls->can_read)
        return;
    if (stack->top - stack->frames > MOST_FRAMES) {
        calls->lost_a_copy = true;
        return;
    }
    uint64_t digest = digest_of(stack);
    struct ts_call_stack **bucket = bucket_of(calls, stack->top->sp), **link = bucket;
    for (unsigned count = 1; *link && (*link)->digest != digest && count < MOST_IN_A_BUCKET;
         count++)
        link = &(*link)->lower;
    struct ts_call_stack *copy = *link;
    if (copy)
        *link = copy->lower;
    if (copy && copy->digest != digest) {
        ts_stack_release(calls, copy);
        calls->lost_a_copy = true;
        copy = NULL;
    }
    copy = copy ?: ts_stack_copy(calls, stack);
    copy->digest = digest;
    copy->lower = *bucket;
    *bucket = copy;
}

/* How many frames, from the newest on, the memory agrees with. SIZE_MAX if all. */
static size_t agreement(const struct ts_calls *calls, const struct ts_call_stack *stack,
                        uint64_t target, uint64_t sp)
{
    if (stack->top->sp != sp || ts_frame_return_address(stack->top) != target)
        return 0;
    uint64_t readable_page = sp / PAGE;
    for (const struct ts_call_frame *frame = stack->top - 1; frame > stack->frames; frame--) {
        uint64_t slot = frame->sp - sizeof slot, address = ts_frame_return_address(frame);
        if (!address || frame->return_address & TS_SIGNAL_MARK)
            continue;
        if ((slot / PAGE != readable_page && !calls->can_read(slot)) ||
            *(const uint64_t *)(uintptr_t)slot != address)
            return (size_t)(stack->top - frame);
        readable_page = slot / PAGE;
    }
    return SIZE_MAX;
}

void ts_stack_restore_copy(struct ts_calls *calls, struct ts_call_stack *stack, uint64_t target,
                           uint64_t sp)
{
    const struct ts_call_stack *best = NULL;
    size_t most = agreement(calls, stack, target, sp);
    for (const struct ts_call_stack *copy = *bucket_of(calls, sp); copy && most != SIZE_MAX;
         copy = copy->lower) {
        size_t frames = ts_nearby(copy->base, stack->base) ? agreement(calls, copy, target, sp) : 0;
        best = frames > most ? copy : best;
        most = frames > most ? frames : most;
    }
    /* On a stack that is used again, no agreement at all is usual: a new coroutine starts. */
    if (most != SIZE_MAX && calls->lost_a_copy && (most || !stack->shared))
        calls->table->guesses |= TS_GUESSED_COPY;
    if (!best)
        return;
    struct ts_call_stack *taken = ts_stack_copy(calls, best), former = *stack;
    ts_stack_save_copy(calls, stack);
    *stack = *taken;
    stack->base = stack->frames->sp = former.base;
    stack->lower = former.lower;
    stack->higher = former.higher;
    stack->shared = former.shared;
    *taken = former;
    ts_stack_release(calls, taken);
}
