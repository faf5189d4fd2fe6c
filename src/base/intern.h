/* An array in which no two items have the same key, with a hash index. An item's index is its
 * name. All zeroes is empty.
 *
 * The key is an item's first members. They must leave no padding and fill a multiple of 4 bytes. */
#pragma once

#include "core/base/map.h"

#include <string.h>

#define TS_NONE UINT32_MAX /* The index of no item. */

struct ts_intern_slot {
    uint32_t hash, number; /* The item's index plus one, or 0 in a free slot. */
};

struct ts_intern_table {
    void *items;
    uint32_t count, capacity; /* There are twice `capacity` slots. */
    struct ts_intern_slot *slots;
};

#define TS_INTERNED(type)                                                                          \
    union {                                                                                        \
        struct ts_intern_table table;                                                              \
        struct {                                                                                   \
            __typeof__(type) *items;                                                               \
            uint32_t count;                                                                        \
        };                                                                                         \
    }

#define TS_KEY_SIZE(set, last_key)                                                                 \
    (offsetof(__typeof__(*(set)->items), last_key) + sizeof(set)->items->last_key)

/* The index of the item with the key of `*item`, which is copied in if there is none. The key ends
 * with the member `last_key`. Adding an item moves the others. */
#define ts_intern(set, item, last_key)                                                             \
    ts_intern_bytes(&(set)->table, item, sizeof *(set)->items, TS_KEY_SIZE(set, last_key))

/* As ts_intern, but TS_NONE if there is no such item. */
#define ts_intern_find(set, item, last_key)                                                        \
    ts_intern_find_bytes(&(set)->table, item, sizeof *(set)->items, TS_KEY_SIZE(set, last_key))

/* Brings the index up to date after keys were changed in place. */
#define ts_intern_reindex(set, last_key)                                                           \
    ts_intern_reindex_bytes(&(set)->table, sizeof *(set)->items, TS_KEY_SIZE(set, last_key))

void ts_intern_reindex_bytes(struct ts_intern_table *table, size_t item_size, size_t key_size);

void ts_intern_deinit(struct ts_intern_table *table);

/* These two end the program with a message and status 2 if there is no memory. */
void *ts_double_array(void *items, uint32_t *capacity, size_t item_size);
void ts_intern_grow(struct ts_intern_table *table, size_t item_size);

static inline uint32_t ts_intern_hash(const void *key, size_t size)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)key + at, sizeof word);
        hash = ts_hash(hash, word);
    }
    return (uint32_t)(hash >> 32);
}

static inline struct ts_intern_slot *ts_intern_probe(const struct ts_intern_table *table,
                                                     uint32_t hash, const void *item,
                                                     size_t item_size, size_t key_size)
{
    for (uint32_t i = hash;; i++) {
        struct ts_intern_slot *slot = &table->slots[i & (table->capacity * 2 - 1)];
        if (!slot->number ||
            (slot->hash == hash &&
             !memcmp((char *)table->items + (slot->number - 1) * item_size, item, key_size)))
            return slot;
    }
}

static inline uint32_t ts_intern_find_bytes(const struct ts_intern_table *table, const void *item,
                                            size_t item_size, size_t key_size)
{
    if (!table->count)
        return TS_NONE;
    uint32_t hash = ts_intern_hash(item, key_size);
    return ts_intern_probe(table, hash, item, item_size, key_size)->number - 1;
}

static inline uint32_t ts_intern_bytes(struct ts_intern_table *table, const void *item,
                                       size_t item_size, size_t key_size)
{
    if (table->count == table->capacity)
        ts_intern_grow(table, item_size);
    uint32_t hash = ts_intern_hash(item, key_size);
    struct ts_intern_slot *slot = ts_intern_probe(table, hash, item, item_size, key_size);
    if (!slot->number) {
        memcpy((char *)table->items + table->count * item_size, item, item_size);
        *slot = (struct ts_intern_slot){.hash = hash, .number = ++table->count};
    }
    return slot->number - 1;
}
