#include "record/rings.h"

#include "samples/record_queue.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Any user may lock the usual smallest size for each CPU, and more as far as RLIMIT_MEMLOCK goes.
 */
enum { USUAL_SMALLEST = 512 << 10, SMALLEST_RING = 128 << 10, ALL_RINGS = 24 << 20 };
enum { LONGEST_RECORD = UINT16_MAX + 1 };

struct ring {
    int owner; /* An idle event of our own, so that the ring outlives any thread of the program. */
    size_t size;
    struct perf_event_mmap_page *control;
    uint8_t *data;
    uint8_t *joined; /* Room for the one record that wraps around. */
    uint64_t tail;
};

struct ring_writer {
    uint64_t id;
    int descriptor;
    unsigned tag;
};

struct ts_rings {
    struct ts_perf_layout layout;
    struct ring *rings; /* For each CPU, one of each kind. */
    unsigned count, kinds;
    GHashTable *writers; /* By id. */
    size_t page_size;
    int poller;
    struct ts_record_queue *queue;
    const struct ring *latest; /* That of the record which was given last. */
};

static void close_writer(void *writer)
{
    close(((struct ring_writer *)writer)->descriptor);
    g_free(writer);
}

static void close_rings(struct ts_rings *rings)
{
    while (rings->count) {
        struct ring *ring = &rings->rings[--rings->count];
        munmap(ring->control, rings->page_size + ring->size);
        close(ring->owner);
        g_free(ring->joined);
    }
}

/* Returns 0, or the errno. */
static int open_ring(struct ts_rings *rings, int cpu, size_t size)
{
    struct perf_event_attr attr = ts_dummy_attr();
    attr.disabled = attr.watermark = true;
    attr.wakeup_watermark = size / 4;
    /* An event on a thread costs a wait for all CPUs, which one on a CPU does not. */
    int owner = ts_perf_open(&attr, -1, cpu, 0);
    if (owner < 0 && (owner = ts_perf_open(&attr, 0, cpu, 0)) < 0)
        return errno;
    uint8_t *mapped =
        mmap(NULL, rings->page_size + size, PROT_READ | PROT_WRITE, MAP_SHARED, owner, 0);
    if (mapped == MAP_FAILED) {
        close(owner);
        return ENOMEM;
    }
    epoll_ctl(rings->poller, EPOLL_CTL_ADD, owner, &(struct epoll_event){.events = EPOLLIN});
    rings->rings[rings->count++] = (struct ring){
        owner, size, (void *)mapped, mapped + rings->page_size, g_malloc(LONGEST_RECORD), 0};
    return 0;
}

static int open_rings(struct ts_rings *rings, const struct ts_cpus *cpus, size_t news_size,
                      size_t sample_size)
{
    int cause = 0;
    rings->kinds = sample_size ? 2 : 1;
    for (unsigned i = 0; i < cpus->online->len * rings->kinds && !cause; i++)
        cause = open_ring(rings, ts_cpu_at(cpus, i / rings->kinds)->number,
                          i % rings->kinds == TS_RING_NEWS ? news_size : sample_size);
    if (cause)
        close_rings(rings);
    return cause;
}

static int open_largest_rings(struct ts_rings *rings, const struct ts_cpus *cpus, size_t news_size,
                              size_t sample_size)
{
    for (;;) {
        bool smallest = MAX(news_size, sample_size) <= USUAL_SMALLEST;
        if (smallest || (news_size + sample_size) * cpus->online->len <= ALL_RINGS) {
            int cause = open_rings(rings, cpus, news_size, sample_size);
            if (cause != ENOMEM || (!sample_size && news_size <= SMALLEST_RING))
                return cause;
        }
        bool share = smallest && sample_size;
        news_size = share ? sample_size : MAX(news_size / 2, SMALLEST_RING);
        sample_size = share ? 0 : sample_size / 2;
    }
}

struct ts_rings *ts_rings_create(const struct ts_cpus *cpus, const struct perf_event_attr *attr,
                                 size_t news_size, size_t sample_size, GError **error)
{
    struct ts_rings *rings = g_new(struct ts_rings, 1);
    *rings = (struct ts_rings){
        .layout = ts_perf_layout_of(attr),
        .rings = g_new(struct ring, 2 * cpus->online->len),
        .writers = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, close_writer),
        .page_size = (size_t)sysconf(_SC_PAGESIZE),
        .poller = epoll_create1(EPOLL_CLOEXEC),
        .queue = ts_record_queue_create()};
    int cause = open_largest_rings(rings, cpus, news_size, sample_size);
    if (!cause)
        return rings;
    if (cause == ENOMEM)
        (void)ts_fail(error, "cannot lock memory for the samples; end other profilers, or raise "
                             "the limit with ulimit -l");
    else
        ts_fail_perf(error, &(struct ts_sampled_event){"a ring", .type = PERF_TYPE_SOFTWARE},
                     cause);
    ts_rings_destroy(rings);
    return NULL;
}

void ts_rings_destroy(struct ts_rings *rings)
{
    g_hash_table_unref(rings->writers);
    close_rings(rings);
    close(rings->poller);
    g_free(rings->rings);
    ts_record_queue_destroy(rings->queue);
    g_free(rings);
}

bool ts_rings_add(struct ts_rings *rings, int descriptor, unsigned cpu, enum ts_ring_kind kind,
                  unsigned tag)
{
    struct ring_writer writer = {.descriptor = descriptor, .tag = tag};
    if (descriptor < 0)
        return false;
    if (ioctl(descriptor, PERF_EVENT_IOC_SET_OUTPUT,
              rings->rings[cpu * rings->kinds + kind % rings->kinds].owner) ||
        ioctl(descriptor, PERF_EVENT_IOC_ID, &writer.id)) {
        int cause = errno;
        close(descriptor);
        errno = cause;
        return false;
    }
    g_hash_table_add(rings->writers, g_memdup2(&writer, sizeof writer));
    return true;
}

void ts_rings_disable(struct ts_rings *rings)
{
    GHashTableIter writers;
    g_hash_table_iter_init(&writers, rings->writers);
    for (void *writer; g_hash_table_iter_next(&writers, &writer, NULL);)
        ioctl(((struct ring_writer *)writer)->descriptor, PERF_EVENT_IOC_DISABLE, 0);
}

int ts_rings_descriptor(const struct ts_rings *rings)
{
    return rings->poller;
}

/* Headers are aligned, so they never wrap. */
static void gather(struct ts_rings *rings, struct ring *ring, uint64_t until)
{
    uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
    while (ring->tail != head) {
        size_t at = ring->tail % ring->size, room = ring->size - at;
        const uint8_t *bytes = ring->data + at;
        size_t size = ((const struct perf_event_header *)bytes)->size;
        if (size > room) {
            memcpy(ring->joined, bytes, room);
            memcpy(ring->joined + room, ring->data, size - room);
            bytes = ring->joined;
        }
        struct ts_perf_record record;
        if (ts_perf_record_parse(&rings->layout, bytes, size, &record)) {
            if (record.time > until)
                break;
            ts_record_queue_push(rings->queue, &record, ring);
        }
        ring->tail += size;
    }
}

void ts_rings_gather(struct ts_rings *rings, uint64_t until)
{
    for (unsigned i = 0; i < rings->count; i++)
        gather(rings, &rings->rings[i], until);
}

/* The kernel may write over the records once none is left in the queue. */
bool ts_rings_next(struct ts_rings *rings, uint64_t until, struct ts_perf_record *out)
{
    void *ring;
    if (ts_record_queue_pop(rings->queue, until, out, &ring)) {
        rings->latest = ring;
        return true;
    }
    if (rings->latest && !ts_record_queue_length(rings->queue)) {
        rings->latest = NULL;
        for (struct ring *each = rings->rings; each < rings->rings + rings->count; each++)
            __atomic_store_n(&each->control->data_tail, each->tail, __ATOMIC_RELEASE);
    }
    return false;
}

unsigned ts_rings_tag(const struct ts_rings *rings, const struct ts_perf_record *record)
{
    const struct ring_writer *writer = g_hash_table_lookup(rings->writers, &record->id);
    return writer ? writer->tag : UINT_MAX;
}

bool ts_rings_lost_news(const struct ts_rings *rings)
{
    return (rings->latest - rings->rings) % rings->kinds == TS_RING_NEWS;
}

struct ts_ring_totals ts_rings_totals(const struct ts_rings *rings, unsigned tag)
{
    struct ts_ring_totals totals = {0};
    GHashTableIter writers;
    g_hash_table_iter_init(&writers, rings->writers);
    for (void *key; g_hash_table_iter_next(&writers, &key, NULL);) {
        const struct ring_writer *writer = key;
        struct ts_ring_totals one = {0};
        if (writer->tag == tag && read(writer->descriptor, &one, sizeof one) > 0) {
            totals.events += one.events;
            totals.lost += one.lost;
        }
    }
    return totals;
}
