#include "base/sort.h"

#include "core/base/sort.h"

void ts_sort_items(void *items, size_t count, size_t item_size)
{
    enum { SPARE = 32 << 10 }; /* For alignment, and a radix sort's counts. */
    size_t room = count * item_size + SPARE;
    g_autofree void *memory = g_malloc(room);
    struct ts_arena scratch;
    ts_arena_init(&scratch, memory, room);
    ts_sort(items, count, item_size, &scratch);
}

void ts_sort_array(GArray *items)
{
    ts_sort_items(items->data, items->len, g_array_get_element_size(items));
}
