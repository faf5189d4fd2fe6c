#include "record/rings.h"

#include "record/priority.h"
#include "record/ring.h"
#include "samples/record_queue.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Any user may lock the usual smallest size for each CPU, and more as far as RLIMIT_MEMLOCK goes.
 */
enum { USUAL_SMALLEST = 512 << 10, SMALLEST_RING = 128 << 10, ALL_RINGS = 24 << 20 };
enum { MOST_COPIED = 48 << 20 }; /* In all, ahead of the main thread. */
enum { MOST_READERS = 8 };

struct ring_writer {
    uint64_t id;
    int descriptor;
    unsigned tag;
};

struct ts_rings {
    struct ts_perf_layout layout;
    struct ts_ring *rings; /* For each CPU, one of each kind. */
    unsigned count, kinds;
    GHashTable *writers; /* By id. */
    struct ts_record_queue *queue;
    struct ts_record_copy *latest; /* That of the record which was given last. */

    GThread *readers[MOST_READERS]; /* NULL where one could not be started. */
    unsigned reader_count;
    int copied, closing; /* Eventfds, from the readers and to them. */
};

static void close_writer(void *writer)
{
    close(((struct ring_writer *)writer)->descriptor);
    g_free(writer);
}

static void close_rings(struct ts_rings *rings)
{
    while (rings->count)
        ts_ring_close(&rings->rings[--rings->count]);
}

static int open_rings(struct ts_rings *rings, const struct ts_cpus *cpus, size_t news_size,
                      size_t sample_size)
{
    int cause = 0;
    rings->kinds = sample_size ? 2 : 1;
    for (unsigned i = 0; i < cpus->online->len * rings->kinds && !cause; i++) {
        cause = ts_ring_open(&rings->rings[i], ts_cpu_at(cpus, i / rings->kinds)->number,
                             i % rings->kinds == TS_RING_NEWS ? news_size : sample_size);
        rings->count += !cause;
    }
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

/* A ring holds some 60 samples. The main thread may be busy for longer than that, or be owed no CPU
 * time among a crowd. This thread uses so little that it soon gets its turn. */
static void *run_reader(void *argument)
{
    struct ts_rings *rings = argument;
    g_autofree struct pollfd *waits = g_new(struct pollfd, rings->count + 1);
    for (unsigned i = 0; i <= rings->count; i++)
        waits[i] =
            (struct pollfd){i < rings->count ? rings->rings[i].owner : rings->closing, POLLIN, 0};
    ts_priority_raise_thread();
    while (!waits[rings->count].revents) {
        poll(waits, rings->count + 1, -1);
        for (unsigned i = 0; i < rings->count; i++)
            if (waits[i].revents)
                ts_ring_empty(&rings->rings[i], &rings->layout,
                              MOST_COPIED / (rings->count / rings->kinds));
        eventfd_write(rings->copied, 1);
    }
    return NULL;
}

static void start_reader(struct ts_rings *rings)
{
    rings->readers[rings->reader_count++] =
        g_thread_try_new("ring reader", run_reader, rings, NULL);
}

void ts_rings_add_readers(struct ts_rings *rings)
{
    while (rings->reader_count < MOST_READERS)
        start_reader(rings);
}

struct ts_rings *ts_rings_create(const struct ts_cpus *cpus, const struct perf_event_attr *attr,
                                 size_t news_size, size_t sample_size, GError **error)
{
    struct ts_rings *rings = g_new(struct ts_rings, 1);
    *rings = (struct ts_rings){
        .layout = ts_perf_layout_of(attr),
        .rings = g_new(struct ts_ring, 2 * cpus->online->len),
        .writers = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, close_writer),
        .queue = ts_record_queue_create(),
        .copied = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .closing = eventfd(0, EFD_CLOEXEC)};
    int cause = open_largest_rings(rings, cpus, news_size, sample_size);
    if (!cause) {
        start_reader(rings);
        return rings;
    }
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
    eventfd_write(rings->closing, 1);
    for (unsigned i = 0; i < rings->reader_count; i++)
        g_clear_pointer(&rings->readers[i], g_thread_join);
    for (struct ts_perf_record unused; ts_rings_next(rings, UINT64_MAX, &unused);) {}
    g_hash_table_unref(rings->writers);
    close_rings(rings);
    close(rings->copied);
    close(rings->closing);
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
    return rings->copied;
}

void ts_rings_gather(struct ts_rings *rings)
{
    eventfd_read(rings->copied, &(eventfd_t){0});
    for (unsigned i = 0; i < rings->count; i++) {
        ts_ring_empty(&rings->rings[i], &rings->layout, SIZE_MAX);
        GQueue copies = ts_ring_take_copies(&rings->rings[i]);
        for (GList *link; (link = g_queue_pop_head_link(&copies));) {
            struct ts_record_copy *copy = link->data;
            struct ts_perf_record record;
            if (ts_perf_record_parse(&rings->layout, copy->bytes, copy->size, &record))
                ts_record_queue_push(rings->queue, &record, copy);
            else
                g_free(copy);
        }
    }
}

bool ts_rings_next(struct ts_rings *rings, uint64_t until, struct ts_perf_record *out)
{
    void *copy = NULL;
    bool found = ts_record_queue_pop(rings->queue, until, out, &copy);
    g_free(rings->latest);
    rings->latest = copy;
    return found;
}

unsigned ts_rings_tag(const struct ts_rings *rings, const struct ts_perf_record *record)
{
    const struct ring_writer *writer = g_hash_table_lookup(rings->writers, &record->id);
    return writer ? writer->tag : UINT_MAX;
}

bool ts_rings_lost_news(const struct ts_rings *rings)
{
    return (rings->latest->ring - rings->rings) % rings->kinds == TS_RING_NEWS;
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
