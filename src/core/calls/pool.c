/* Memory comes in powers of two, each with a list of unused pieces. */
#include "core/calls/pool.h"

#include "core/calls/stacks.h"

enum { SMALLEST_CLASS = 7, CHUNK_CLASS = 16 };

static unsigned size_class(size_t size)
{
    unsigned bits = SMALLEST_CLASS;
    while (TS_BIT(bits) < size)
        bits++;
    return bits;
}

static void pool_give(struct ts_calls *calls, void *piece, size_t size)
{
    void **list = &calls->unused[size_class(size)];
    *(void **)piece = *list;
    *list = piece;
}

void *ts_pool_take(struct ts_calls *calls, size_t size)
{
    unsigned bits = size_class(size);
    if (!calls->unused[bits]) {
        size_t chunk_size = (size_t)1 << (bits > CHUNK_CLASS ? bits : CHUNK_CLASS);
        char *chunk = calls->allocate(chunk_size);
        for (size_t offset = 0; offset < chunk_size; offset += (size_t)1 << bits)
            pool_give(calls, chunk + offset, size);
    }
    void **piece = calls->unused[bits];
    calls->unused[bits] = *piece;
    return piece;
}

static void *pool_copy(struct ts_calls *calls, const void *items, size_t size, size_t room)
{
    return __builtin_memcpy(ts_pool_take(calls, room), items, size);
}

void *ts_pool_double(struct ts_calls *calls, void *items, size_t *capacity, size_t item_size)
{
    size_t size = *capacity * item_size;
    void *larger = pool_copy(calls, items, size, 2 * size);
    pool_give(calls, items, size);
    *capacity *= 2;
    return larger;
}

struct ts_call_stack *ts_stack_copy(struct ts_calls *calls, const struct ts_call_stack *stack)
{
    struct ts_call_stack *copy = pool_copy(calls, stack, sizeof *stack, sizeof *stack);
    size_t depth = (size_t)(stack->top - stack->frames);
    while (copy->capacity > 2 * depth + TS_FIRST_FRAMES)
        copy->capacity /= 2;
    copy->frames = pool_copy(calls, stack->frames, (depth + 1) * sizeof *stack->frames,
                             copy->capacity * sizeof *stack->frames);
    copy->saved = pool_copy(calls, stack->saved, stack->saved_count * sizeof *stack->saved,
                            stack->saved_capacity * sizeof *stack->saved);
    copy->top = copy->frames + depth;
    return copy;
}

void ts_stack_release(struct ts_calls *calls, struct ts_call_stack *stack)
{
    pool_give(calls, stack->frames, stack->capacity * sizeof *stack->frames);
    pool_give(calls, stack->saved, stack->saved_capacity * sizeof *stack->saved);
    pool_give(calls, stack, sizeof *stack);
}
