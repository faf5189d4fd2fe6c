#include "base/radix.h"

#include "core/base/sort.h"

#include <string.h>

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

void ts_radix_sort(struct ts_keyed *items, size_t count)
{
    uint64_t varying = 0;
    for (size_t i = 1; i < count; i++)
        varying |= items[i].key ^ items[0].key;
    g_autofree struct ts_keyed *spare = g_new(struct ts_keyed, count);
    struct ts_keyed *from = items, *to = spare;
    for (; varying; varying &= ~((uint64_t)(DIGITS - 1) << __builtin_ctzll(varying))) {
        unsigned shift = (unsigned)__builtin_ctzll(varying);
        size_t places[DIGITS + 1] = {0};
        for (size_t i = 0; i < count; i++)
            places[(from[i].key >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[places[(from[i].key >> shift) % DIGITS]++] = from[i];
        struct ts_keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}

void ts_sort_array(GArray *items)
{
    size_t item_size = g_array_get_element_size(items),
           room = (items->len + 1) * item_size + TS_ARENA_ALIGNMENT;
    g_autofree void *memory = g_malloc(room);
    struct ts_arena scratch;
    ts_arena_init(&scratch, memory, room);
    ts_sort(items->data, items->len, item_size, &scratch);
}
