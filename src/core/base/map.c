#include "core/base/map.h"

enum { FIRST_CAPACITY = 32, MAX_COUNT = 1 << 30 };

bool ts_map_reserve(struct ts_map *map, struct ts_arena *arena, uint32_t count)
{
    if (count <= map->capacity / 2)
        return true;
    if (count > MAX_COUNT)
        return false;
    struct ts_map larger = {.capacity = FIRST_CAPACITY, .count = map->count};
    while (larger.capacity / 2 < count)
        larger.capacity *= 2;
    larger.entries = TS_NEW(arena, struct ts_map_entry, larger.capacity);
    if (!larger.entries)
        return false;
    for (uint32_t i = 0; i < map->capacity; i++)
        if (map->entries[i].value)
            *ts_map_probe(&larger, map->entries[i].key) = map->entries[i];
    *map = larger;
    return true;
}

bool ts_map_put(struct ts_map *map, struct ts_arena *arena, uint64_t key, uintptr_t value)
{
    if (!ts_map_reserve(map, arena, map->count + 1))
        return false;
    struct ts_map_entry *entry = ts_map_probe(map, key);
    map->count += !entry->value;
    *entry = (struct ts_map_entry){key, value};
    return true;
}
