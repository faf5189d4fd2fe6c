#include "base/intern.h"

#include "base/error.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16, MAX_CAPACITY = 1 << 30, EXIT_NO_MEMORY = 2 };

void ts_intern_deinit(struct ts_intern_table *table)
{
    g_free(table->items);
    g_free(table->slots);
    *table = (struct ts_intern_table){0};
}

static void *or_exit(void *memory)
{
    if (!memory) {
        ts_warn("out of memory: the profile is too large for this machine");
        exit(EXIT_NO_MEMORY);
    }
    return memory;
}

void *ts_double_array(void *items, uint32_t *capacity, size_t item_size)
{
    *capacity = *capacity ? *capacity * 2 : FIRST_CAPACITY;
    return or_exit(*capacity <= MAX_CAPACITY ? g_try_realloc_n(items, *capacity, item_size) : NULL);
}

void ts_intern_grow(struct ts_intern_table *table, size_t item_size)
{
    uint32_t capacity = table->capacity;
    void *items = ts_double_array(table->items, &capacity, item_size);
    struct ts_intern_slot *slots = or_exit(g_try_malloc0_n(capacity, 2 * sizeof *slots));
    for (uint32_t old = 0; old < table->capacity * 2; old++) {
        if (!table->slots[old].number)
            continue;
        uint32_t i = table->slots[old].hash;
        while (slots[i & (capacity * 2 - 1)].number)
            i++;
        slots[i & (capacity * 2 - 1)] = table->slots[old];
    }
    g_free(table->slots);
    *table = (struct ts_intern_table){items, table->count, capacity, slots};
}

void ts_intern_reindex_bytes(struct ts_intern_table *table, size_t item_size, size_t key_size)
{
    if (table->count)
        memset(table->slots, 0, (size_t)table->capacity * 2 * sizeof *table->slots);
    for (uint32_t i = 0; i < table->count; i++) {
        const char *item = (char *)table->items + i * item_size;
        uint32_t hash = ts_intern_hash(item, key_size);
        *ts_intern_probe(table, hash, item, item_size, key_size) =
            (struct ts_intern_slot){.hash = hash, .number = i + 1};
    }
}
