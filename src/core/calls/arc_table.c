#include "core/calls/arc_table.h"

#include "core/base/map.h"

static uint32_t bucket_of(const struct ts_count_layout *layout, const struct ts_entry *key)
{
    uint64_t hash = ts_hash(ts_hash(0, key->address), (uint64_t)key->from << 32 | key->to);
    return (uint32_t)(hash >> 40) & (layout->bucket_count - 1);
}

static uint32_t cell_of(const struct ts_count_layout *layout, uint32_t index)
{
    return layout->table_cells + index * ts_arc_size(layout);
}

static void put(struct ts_arc_table *table, const struct ts_count_layout *layout, uint32_t index,
                struct ts_entry entry)
{
    struct ts_entry *added = &ts_arc_table_entries(table, layout)[index];
    uint32_t *head = &table->buckets[bucket_of(layout, &entry)];
    *added = (struct ts_entry){entry.address, entry.from,
                               entry.to,      TS_ENTRY_UNFINISHED,
                               entry.depth,   __atomic_load_n(head, __ATOMIC_RELAXED)};
    __atomic_store_n(&added->kind, entry.kind, __ATOMIC_RELEASE);
    while (!__atomic_compare_exchange_n(head, &added->next, index + 1, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {}
}

void ts_arc_table_copy(struct ts_arc_table *table, const struct ts_arc_table *parent,
                       const struct ts_count_layout *layout)
{
    const struct ts_entry *entries = ts_arc_table_entries(parent, layout);
    uint32_t count = ts_arc_table_count(parent, layout);
    *table = (struct ts_arc_table){count, parent->contexts, parent->overflowed, parent->guesses};
    for (uint32_t i = 0; i < count; i++)
        if (__atomic_load_n(&entries[i].kind, __ATOMIC_ACQUIRE) != TS_ENTRY_UNFINISHED)
            put(table, layout, i, entries[i]);
}

uint32_t ts_arc_table_find(const struct ts_arc_table *table, const struct ts_count_layout *layout,
                           const struct ts_entry *key)
{
    const struct ts_entry *entries = ts_arc_table_entries(table, layout);
    uint32_t next = __atomic_load_n(&table->buckets[bucket_of(layout, key)], __ATOMIC_ACQUIRE);
    while (next) {
        const struct ts_entry *entry = &entries[next - 1];
        if (entry->to == key->to && entry->from == key->from && entry->address == key->address &&
            entry->kind == key->kind)
            return cell_of(layout, next - 1);
        next = entry->next;
    }
    return 0;
}

uint32_t ts_arc_table_add(struct ts_arc_table *table, const struct ts_count_layout *layout,
                          const struct ts_entry *entry)
{
    /* The last entry stays empty, and stands in for those that find no room. */
    uint32_t last = layout->max_entries - 1;
    uint32_t index =
        table->overflowed ? last : __atomic_fetch_add(&table->count, 1, __ATOMIC_RELAXED);
    if (index >= last) {
        table->overflowed = true;
        return cell_of(layout, last);
    }
    put(table, layout, index, *entry);
    return cell_of(layout, index);
}

uint32_t ts_arc_table_intern(struct ts_arc_table *table, const struct ts_count_layout *layout,
                             const struct ts_entry *entry)
{
    return ts_arc_table_find(table, layout, entry) ?: ts_arc_table_add(table, layout, entry);
}
