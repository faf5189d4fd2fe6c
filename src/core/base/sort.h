/* Sorting and searching arrays of structs whose first member is a uint64_t key. */
#pragma once

#include "core/base/arena.h"

/* A stable sort by key. It borrows room from `scratch`, and is false when there is too little. */
bool ts_sort(void *items, size_t count, size_t item_size, struct ts_arena *scratch);

/* How many of the sorted items have a key of at most `key`. */
static inline size_t ts_count_up_to(const void *items, size_t count, size_t item_size, uint64_t key)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (*(const uint64_t *)((const uint8_t *)items + middle * item_size) <= key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}
