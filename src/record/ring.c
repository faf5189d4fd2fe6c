#include "record/ring.h"

#include "record/events.h"

#include <sys/mman.h>
#include <unistd.h>

int ts_ring_open(struct ts_ring *ring, int cpu, size_t size)
{
    struct perf_event_attr attr = ts_dummy_attr();
    attr.disabled = attr.watermark = true;
    attr.wakeup_watermark = size / 4;
    /* An event on a thread costs a wait for all CPUs, which one on a CPU does not. */
    int owner = ts_perf_open(&attr, -1, cpu, 0);
    if (owner < 0 && (owner = ts_perf_open(&attr, 0, cpu, 0)) < 0)
        return errno;
    uint8_t *mapped =
        mmap(NULL, getpagesize() + size, PROT_READ | PROT_WRITE, MAP_SHARED, owner, 0);
    if (mapped == MAP_FAILED) {
        close(owner);
        return ENOMEM;
    }
    *ring = (struct ts_ring){
        .owner = owner, .size = size, .control = (void *)mapped, .data = mapped + getpagesize()};
    return 0;
}

void ts_ring_close(struct ts_ring *ring)
{
    for (GList *link; (link = g_queue_pop_head_link(&ring->copies));)
        g_free(link->data);
    munmap(ring->control, getpagesize() + ring->size);
    close(ring->owner);
}

static struct ts_record_copy *new_copy(const struct ts_ring *ring, size_t size)
{
    struct ts_record_copy *copy = g_malloc(sizeof *copy + size);
    *copy = (struct ts_record_copy){.link.data = copy, .ring = ring, .size = size};
    return copy;
}

/* The stack is a sample's last field: its size, its bytes, and how many of those are filled. */
static struct ts_record_copy *copy_of(const struct ts_ring *ring,
                                      const struct ts_perf_layout *layout, const uint8_t *bytes,
                                      size_t size)
{
    struct ts_perf_record record;
    bool has_stack = ((const struct perf_event_header *)bytes)->type == PERF_RECORD_SAMPLE &&
                     ts_perf_record_parse(layout, bytes, size, &record) &&
                     record.type == PERF_RECORD_SAMPLE && record.sample.stack.at;
    if (!has_stack) {
        struct ts_record_copy *whole = new_copy(ring, size);
        memcpy(whole->bytes, bytes, size);
        return whole;
    }
    uint64_t filled = ts_reader_left(&record.sample.stack);
    size_t start = (size_t)(record.sample.stack.at - bytes), end = start + filled;
    struct ts_record_copy *copy = new_copy(ring, end + sizeof filled);
    memcpy(copy->bytes, bytes, end);
    memcpy(copy->bytes + start - sizeof filled, &filled, sizeof filled);
    memcpy(copy->bytes + end, &filled, sizeof filled);
    ((struct perf_event_header *)copy->bytes)->size = (uint16_t)copy->size;
    return copy;
}

/* Headers are aligned, so they never wrap. */
static struct ts_record_copy *copy_at(const struct ts_ring *ring,
                                      const struct ts_perf_layout *layout, uint64_t tail,
                                      size_t *size)
{
    size_t at = tail % ring->size, room = ring->size - at;
    *size = MAX(((const volatile struct perf_event_header *)(ring->data + at))->size,
                sizeof(struct perf_event_header));
    if (*size <= room)
        return copy_of(ring, layout, ring->data + at, *size);
    g_autofree uint8_t *joined = g_malloc(*size);
    memcpy(joined, ring->data + at, room);
    memcpy(joined + room, ring->data, *size - room);
    return copy_of(ring, layout, joined, *size);
}

/* If another thread has taken the record meanwhile, the kernel may have written over it. The copy
 * is then thrown away. */
void ts_ring_empty(struct ts_ring *ring, const struct ts_perf_layout *layout, size_t most_bytes)
{
    __u64 *shared_tail = &ring->control->data_tail;
    uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
    for (uint64_t tail;
         (int64_t)(head - (tail = __atomic_load_n(shared_tail, __ATOMIC_ACQUIRE))) > 0 &&
         __atomic_load_n(&ring->copied_bytes, __ATOMIC_RELAXED) < most_bytes;) {
        size_t size;
        g_autofree struct ts_record_copy *copy = copy_at(ring, layout, tail, &size);
        g_mutex_lock(&ring->lock);
        if (*shared_tail == tail) {
            __atomic_fetch_add(&ring->copied_bytes, sizeof *copy + copy->size, __ATOMIC_RELAXED);
            g_queue_push_tail_link(&ring->copies, &g_steal_pointer(&copy)->link);
            __atomic_store_n(shared_tail, tail + size, __ATOMIC_RELEASE);
        }
        g_mutex_unlock(&ring->lock);
    }
}

GQueue ts_ring_take_copies(struct ts_ring *ring)
{
    g_mutex_lock(&ring->lock);
    GQueue copies = ring->copies;
    g_queue_init(&ring->copies);
    __atomic_store_n(&ring->copied_bytes, 0, __ATOMIC_RELAXED);
    g_mutex_unlock(&ring->lock);
    return copies;
}
