#include "core/calls/ledger.h"

#include "core/base/map.h"

enum { GRAPH_KEYS = 1 << 16, KEYS_A_BUCKET = 3, BYTES_A_BUCKET = 64, ALIGNMENT = 8 };

static const uint8_t cell_sizes[] = {
    [TS_ENTRY_MODULE] = 0,
    [TS_ENTRY_FUNCTION] = sizeof(struct ts_activation),
    [TS_ENTRY_ARC] = sizeof(struct ts_arc_counts),
    [TS_ENTRY_TAIL_ARC] = sizeof(struct ts_arc_counts),
    [TS_ENTRY_CONTEXT] = sizeof(uint64_t),
    [TS_ENTRY_TAIL_CONTEXT] = sizeof(uint64_t),
    [TS_ENTRY_BLOCK] = sizeof(uint64_t),
};

static uint32_t aligned(size_t size)
{
    return (uint32_t)(size + ALIGNMENT - 1) & -(uint32_t)ALIGNMENT;
}

void ts_ledger_init(struct ts_ledger *ledger, const struct ts_ledger_limits *limits)
{
    ledger->limits = *limits;
    ledger->bucket_count = 1;
    while (ledger->bucket_count < (GRAPH_KEYS + limits->max_contexts) / KEYS_A_BUCKET &&
           ledger->bucket_count < limits->size / BYTES_A_BUCKET)
        ledger->bucket_count *= 2;
    ledger->used = aligned(sizeof *ledger + ledger->bucket_count * sizeof *ledger->buckets);
    ledger->tally_used = aligned(sizeof(struct ts_tally));
    ledger->spare = ts_ledger_add(ledger, &(struct ts_entry){.kind = TS_ENTRY_FUNCTION}, NULL, 0);
    ((struct ts_entry *)ts_ledger_entry(ledger, ledger->spare))->to = ledger->spare;
}

/* The lists are copied first, so every entry in them is whole by the time that it is copied. */
void ts_ledger_copy(struct ts_ledger *ledger, const struct ts_ledger *parent,
                    const struct ts_ledger_limits *limits)
{
    ts_ledger_init(ledger, limits);
    uint32_t start = ledger->used;
    for (uint32_t i = 0; i < ledger->bucket_count; i++) {
        uint32_t id = __atomic_load_n(&parent->buckets[i], __ATOMIC_ACQUIRE);
        if (id)
            ledger->buckets[i] = id;
    }
    ledger->newest_block = __atomic_load_n(&parent->newest_block, __ATOMIC_ACQUIRE);
    ledger->tally_used = parent->tally_used;
    ledger->contexts = parent->contexts;
    uint32_t used = parent->used;
    if (used < start || used > limits->size) {
        ledger->overflowed = true;
        return;
    }
    ledger->used = used;
    __builtin_memcpy((char *)ledger + start, (const char *)parent + start, used - start);
}

static uint32_t bucket_of(const struct ts_ledger *ledger, const struct ts_entry *key)
{
    uint64_t hash = ts_hash(ts_hash(0, key->address), (uint64_t)key->from << 32 | key->to);
    return (uint32_t)(hash >> 40) & (ledger->bucket_count - 1);
}

uint32_t ts_ledger_find(const struct ts_ledger *ledger, const struct ts_entry *key)
{
    uint32_t id = __atomic_load_n(&ledger->buckets[bucket_of(ledger, key)], __ATOMIC_ACQUIRE);
    while (id) {
        const struct ts_entry *entry = ts_ledger_entry(ledger, id);
        if (entry->to == key->to && entry->from == key->from && entry->address == key->address &&
            entry->kind == key->kind)
            break;
        id = entry->next;
    }
    return id;
}

/* Returns the offset of `size` more bytes, or 0. */
static uint32_t claim(uint32_t *used, uint32_t size, uint32_t limit)
{
    uint32_t start = __atomic_load_n(used, __ATOMIC_RELAXED);
    do {
        if (size > limit - start)
            return 0;
    } while (!__atomic_compare_exchange_n(used, &start, start + size, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    return start;
}

uint32_t ts_ledger_add(struct ts_ledger *ledger, const struct ts_entry *entry, const void *data,
                       size_t size)
{
    uint32_t id =
        claim(&ledger->used, aligned(offsetof(struct ts_entry, data) + size), ledger->limits.size);
    uint32_t cell = entry->cell;
    if (!cell)
        cell = claim(&ledger->tally_used, cell_sizes[entry->kind], ledger->limits.tally_size);
    if (!id || !cell) {
        ledger->overflowed = true;
        return ledger->spare;
    }
    struct ts_entry *added = (struct ts_entry *)ts_ledger_entry(ledger, id);
    __builtin_memcpy(added, entry, offsetof(struct ts_entry, data));
    added->cell = cell;
    if (size)
        __builtin_memcpy(added->data, data, size);

    bool listed = entry->kind == TS_ENTRY_BLOCK || entry->flags & TS_ARC_RESERVED;
    uint32_t *head = listed ? &ledger->newest_block : &ledger->buckets[bucket_of(ledger, entry)];
    added->next = __atomic_load_n(head, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(head, &added->next, id, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {}
    return id;
}

uint32_t ts_ledger_intern(struct ts_ledger *ledger, const struct ts_entry *entry)
{
    uint32_t id = ts_ledger_find(ledger, entry);
    return id ? id : ts_ledger_add(ledger, entry, NULL, 0);
}
