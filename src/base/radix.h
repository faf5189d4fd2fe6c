/* Sorting hundreds of thousands of indices by a number, several times faster than qsort. */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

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

/* Stable. */
void ts_radix_sort(struct ts_keyed *items, size_t count);

/* Sorts items that start with a 64-bit key. It is quick where they are nearly in order. */
void ts_sort_array(GArray *items);
