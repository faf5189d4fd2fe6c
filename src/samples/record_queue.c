#include "samples/record_queue.h"

#include <glib.h>

struct slot {
    struct ts_perf_record record;
    void *owner;
};

/* The heap moves these, and the larger slots stay where they are. */
struct entry {
    uint64_t time, order;
    guint slot;
};

struct ts_record_queue {
    GArray *slots;
    GArray *entries; /* A heap of `length`, and after it those whose slots are free. */
    guint length;
    uint64_t pushed;
};

struct ts_record_queue *ts_record_queue_create(void)
{
    struct ts_record_queue *queue = g_new0(struct ts_record_queue, 1);
    queue->slots = g_array_new(false, false, sizeof(struct slot));
    queue->entries = g_array_new(false, false, sizeof(struct entry));
    return queue;
}

void ts_record_queue_destroy(struct ts_record_queue *queue)
{
    g_array_unref(queue->slots);
    g_array_unref(queue->entries);
    g_free(queue);
}

static bool earlier(const struct entry *a, const struct entry *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void ts_record_queue_push(struct ts_record_queue *queue, const struct ts_perf_record *record,
                          void *owner)
{
    guint at = queue->length++;
    if (at == queue->entries->len) {
        g_array_append_vals(queue->entries, &(struct entry){.slot = at}, 1);
        g_array_set_size(queue->slots, queue->length);
    }
    struct entry *heap = &g_array_index(queue->entries, struct entry, 0);
    struct entry entry = {record->time, queue->pushed++, heap[at].slot};
    g_array_index(queue->slots, struct slot, entry.slot) = (struct slot){*record, owner};
    for (; at && earlier(&entry, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

bool ts_record_queue_pop(struct ts_record_queue *queue, uint64_t until, struct ts_perf_record *out,
                         void **owner)
{
    if (!queue->length || g_array_index(queue->entries, struct entry, 0).time > until)
        return false;
    struct entry *heap = &g_array_index(queue->entries, struct entry, 0);
    struct entry first = heap[0], last = heap[--queue->length];
    guint at = 0;
    for (guint child = 1; child < queue->length; at = child, child = 2 * at + 1) {
        child += child + 1 < queue->length && earlier(&heap[child + 1], &heap[child]);
        if (!earlier(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    heap[queue->length] = first;

    const struct slot *slot = &g_array_index(queue->slots, struct slot, first.slot);
    *out = slot->record;
    if (owner)
        *owner = slot->owner;
    return true;
}

size_t ts_record_queue_length(const struct ts_record_queue *queue)
{
    return queue->length;
}
