/* Bump allocation from memory that the caller owns: the core's only source of memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TS_ARENA_ALIGNMENT = 8 };

struct ts_arena {
    uint8_t *base;
    size_t size;
    size_t used;    /* Save this and store it back to release everything allocated since. */
    bool exhausted; /* Set by a failed allocation, and cleared only by the owner. */
};

void ts_arena_init(struct ts_arena *arena, void *memory, size_t size);

/* Room for `count` items, aligned and not cleared. NULL when the arena is full. */
static inline void *ts_arena_take(struct ts_arena *arena, size_t count, size_t item_size)
{
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > arena->size - arena->used) {
        arena->exhausted = true;
        return NULL;
    }
    void *memory = arena->base + arena->used;
    arena->used += (size + TS_ARENA_ALIGNMENT - 1) / TS_ARENA_ALIGNMENT * TS_ARENA_ALIGNMENT;
    return memory;
}

/* As ts_arena_take, but cleared. */
static inline void *ts_arena_take_zeroed(struct ts_arena *arena, size_t count, size_t item_size)
{
    void *memory = ts_arena_take(arena, count, item_size);
    return memory ? __builtin_memset(memory, 0, count * item_size) : NULL;
}

#define TS_NEW(arena, type, count) ((type *)ts_arena_take_zeroed(arena, count, sizeof(type)))

/* A growing array in an arena. All zeroes is empty. Growing may move the items. */
#define TS_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items;                                                                               \
        uint32_t count, capacity;                                                                  \
    }

/* Doubles an array. `items` is the address of its pointer. */
bool ts_list_grow(struct ts_arena *arena, void *items, uint32_t *capacity, size_t item_size);

/* The address of one more item, not cleared, or NULL when the arena is full. */
#define TS_APPEND(arena, list)                                                                     \
    ((list).count < (list).capacity || ts_list_grow(arena, &(list).items, &(list).capacity,        \
                                                    sizeof(__typeof__(*(list).items)))             \
         ? &(list).items[(list).count++]                                                           \
         : NULL)
