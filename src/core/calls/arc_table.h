/* The arcs and contexts that the model has found in one address space. Entries are added without
 * locks, by any thread, and never change. Each is known by its cell.
 *
 * The table may lie in memory that a traced program can write. Only ts_arc_table_count,
 * ts_arc_table_entries and ts_arc_table_copy are for use outside that program: they take all sizes
 * from the layout, and follow no link. */
#pragma once

#include "core/calls/counters.h"

enum ts_entry_kind {
    TS_ENTRY_UNFINISHED,
    TS_ENTRY_ARC, /* From the site at `address` in function `from` to function `to`. */
    TS_ENTRY_TAIL_ARC,
    TS_ENTRY_CONTEXT, /* Function `to` under context `from`. */
    TS_ENTRY_TAIL_CONTEXT,
};

struct ts_entry {
    uint64_t address; /* As the running program sees it. */
    uint32_t from, to;
    uint16_t kind;  /* enum ts_entry_kind. This and the fields above are the key. */
    uint16_t depth; /* Of a context. */
    uint32_t next;  /* 1 + the index of another in its bucket, or 0. */
};

/* Where the model could not tell which frames were live, so that arcs and contexts may be wrong. */
enum ts_guess {
    TS_GUESSED_LANDING = 1, /* Frames were closed by a jump whose sp was not known. */
    TS_GUESSED_COPY = 2,    /* A coroutine was copied back in whose frames had not been kept. */
};

/* The head of ts_arc_table_size bytes, which start as zeroes. The entries follow the buckets. */
struct ts_arc_table {
    uint32_t count;
    uint32_t contexts;
    uint32_t overflowed; /* The counts are not to be trusted. */
    uint32_t guesses;    /* enum ts_guess */
    uint32_t buckets[];
};

static inline size_t ts_arc_table_size(const struct ts_count_layout *layout)
{
    return sizeof(struct ts_arc_table) + layout->bucket_count * sizeof(uint32_t) +
           layout->max_entries * sizeof(struct ts_entry);
}

static inline uint32_t ts_arc_table_count(const struct ts_arc_table *table,
                                          const struct ts_count_layout *layout)
{
    uint32_t count = __atomic_load_n(&table->count, __ATOMIC_ACQUIRE);
    return count < layout->max_entries ? count : layout->max_entries;
}

static inline struct ts_entry *ts_arc_table_entries(const struct ts_arc_table *table,
                                                    const struct ts_count_layout *layout)
{
    return (struct ts_entry *)&table->buckets[layout->bucket_count];
}

/* For the child of a fork, which has not run yet. Threads may be adding to `parent` meanwhile. */
void ts_arc_table_copy(struct ts_arc_table *table, const struct ts_arc_table *parent,
                       const struct ts_count_layout *layout);

static inline const struct ts_entry *ts_arc_table_entry(const struct ts_arc_table *table,
                                                        const struct ts_count_layout *layout,
                                                        uint32_t cell)
{
    return &ts_arc_table_entries(table, layout)[(cell - layout->table_cells) / ts_arc_size(layout)];
}

/* The cell of the entry with this key, or 0. */
uint32_t ts_arc_table_find(const struct ts_arc_table *table, const struct ts_count_layout *layout,
                           const struct ts_entry *key);

/* Adds a copy of `entry`, and gives its cell. Two entries with one key do no harm. */
uint32_t ts_arc_table_add(struct ts_arc_table *table, const struct ts_count_layout *layout,
                          const struct ts_entry *entry);

/* Finds the entry, or adds it. */
uint32_t ts_arc_table_intern(struct ts_arc_table *table, const struct ts_count_layout *layout,
                             const struct ts_entry *entry);
