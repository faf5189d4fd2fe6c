/* The core's stable sort by key, with its scratch memory from the heap. An order that is not that
 * of one number, such as by name, is left to GLib's sort, which is stable too. */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

/* Each item starts with a uint64_t key. */
void ts_sort_items(void *items, size_t count, size_t item_size);
void ts_sort_array(GArray *items);

/* An item for sorting indices. */
struct ts_keyed {
    uint64_t key;
    uint32_t index;
};

/* A key that orders by group, and within one by the low half of an address. */
static inline uint64_t ts_address_key(uint32_t group, uint64_t address)
{
    return (uint64_t)group << 32 | (uint32_t)address;
}

static inline uint32_t ts_key_group(uint64_t key)
{
    return (uint32_t)(key >> 32);
}
