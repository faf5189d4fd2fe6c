/* A hash table from 64-bit keys to non-zero words, in an arena. All zeroes is empty. */
#pragma once

#include "core/base/arena.h"

struct ts_map_entry {
    uint64_t key;
    uintptr_t value; /* 0 in a free entry. */
};

struct ts_map {
    struct ts_map_entry *entries;
    uint32_t capacity, count;
};

/* Mixes `word` into `hash`. The high bits are the good ones. */
static inline uint64_t ts_hash(uint64_t hash, uint64_t word)
{
    return (((hash << 23) | (hash >> 41)) ^ word) * 0x9e3779b97f4a7c15U;
}

/* The entry that holds `key`, or the free one where it belongs. The map must not be empty. */
static inline struct ts_map_entry *ts_map_probe(const struct ts_map *map, uint64_t key)
{
    for (uint32_t i = (uint32_t)(ts_hash(0, key) >> 32);; i++) {
        struct ts_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (entry->key == key || !entry->value)
            return entry;
    }
}

/* The value of `key`, or 0. */
static inline uintptr_t ts_map_get(const struct ts_map *map, uint64_t key)
{
    return map->count ? ts_map_probe(map, key)->value : 0;
}

/* Adds or replaces. `value` must not be 0. False when the arena is full. */
bool ts_map_put(struct ts_map *map, struct ts_arena *arena, uint64_t key, uintptr_t value);

/* Makes room for `count` keys in all. False when the arena is full. */
bool ts_map_reserve(struct ts_map *map, struct ts_arena *arena, uint32_t count);
