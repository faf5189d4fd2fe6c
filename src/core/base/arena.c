#include "core/base/arena.h"

enum { FIRST_CAPACITY = 16 };

void ts_arena_init(struct ts_arena *arena, void *memory, size_t size)
{
    size_t skip = -(uintptr_t)memory % TS_ARENA_ALIGNMENT;
    if (skip > size)
        skip = size;
    *arena = (struct ts_arena){.base = (uint8_t *)memory + skip,
                               .size = (size - skip) / TS_ARENA_ALIGNMENT * TS_ARENA_ALIGNMENT};
}

bool ts_list_grow(struct ts_arena *arena, void *items, uint32_t *capacity, size_t item_size)
{
    if (*capacity > UINT32_MAX / 2) {
        arena->exhausted = true;
        return false;
    }
    uint32_t larger = *capacity ? *capacity * 2 : FIRST_CAPACITY;
    void *old, *moved = ts_arena_take(arena, larger, item_size);
    if (!moved)
        return false;
    __builtin_memcpy(&old, items, sizeof old);
    if (old)
        __builtin_memcpy(moved, old, *capacity * item_size);
    __builtin_memcpy(items, &moved, sizeof moved);
    *capacity = larger;
    return true;
}
