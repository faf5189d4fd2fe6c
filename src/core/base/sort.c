#include "core/base/sort.h"

static uint64_t key_at(const uint8_t *item)
{
    return *(const uint64_t *)item;
}

/* The end of the ascending run that starts at `item`. */
static const uint8_t *run_end(const uint8_t *item, const uint8_t *end, size_t size)
{
    if (item < end)
        for (item += size; item < end && key_at(item - size) <= key_at(item); item += size) {}
    return item;
}

static void merge(const uint8_t *left, const uint8_t *middle, const uint8_t *end, size_t size,
                  uint8_t *out)
{
    for (const uint8_t *right = middle; left < middle || right < end; out += size) {
        const uint8_t **next =
            right == end || (left < middle && key_at(left) <= key_at(right)) ? &left : &right;
        __builtin_memcpy(out, *next, size);
        *next += size;
    }
}

/* A natural merge sort, since code is mostly found in ascending runs. */
bool ts_sort(void *items, size_t count, size_t item_size, struct ts_arena *scratch)
{
    size_t mark = scratch->used, bytes = count * item_size;
    uint8_t *from = items;
    if (count < 2 || run_end(from, from + bytes, item_size) == from + bytes)
        return true;
    uint8_t *to = ts_arena_take(scratch, count, item_size);
    if (!to)
        return false;
    for (size_t runs = 0; runs != 1;) {
        const uint8_t *left = from, *end = from + bytes;
        for (runs = 0; left < end; runs++) {
            const uint8_t *middle = run_end(left, end, item_size);
            const uint8_t *right_end = run_end(middle, end, item_size);
            merge(left, middle, right_end, item_size, to + (left - from));
            left = right_end;
        }
        uint8_t *merged = to;
        to = from;
        from = merged;
    }
    if (from != items)
        __builtin_memcpy(items, from, bytes);
    scratch->used = mark;
    return true;
}
