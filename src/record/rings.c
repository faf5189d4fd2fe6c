#include "record/rings.h"

#include "core/isa/abi.h"
#include "samples/record_queue.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

/* A sample takes 64 KB of a ring, however little of that is filled. Any user may lock the smallest
 * size for each CPU, and more as far as RLIMIT_MEMLOCK goes. */
enum { LARGEST_RING = 4 << 20, USUAL_SMALLEST = 512 << 10, SMALLEST_RING = 128 << 10 };
enum { ALL_RINGS = 16 << 20, LONGEST_RECORD = UINT16_MAX + 1 };

struct ring {
    int owner; /* An idle event of our own, so that the ring outlives any thread of the program. */
    unsigned cpu;
    struct perf_event_mmap_page *control;
    uint8_t *data;
    uint8_t *joined; /* Room for the one record that wraps around. */
    uint64_t tail;
};

struct ring_source {
    int descriptor;
    bool counted;
};

struct ts_rings {
    struct perf_event_attr attr;
    struct ts_perf_layout layout;
    GArray *rings, *sources;
    size_t size, page_size;
    int poller;
    struct ts_record_queue *queue;
};

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration takes none.
#define EACH(type, item, array)                                                                    \
    for (type *item = (type *)(array)->data; item && item < (type *)(array)->data + (array)->len;  \
         item++)
// NOLINTEND(bugprone-macro-parentheses)

/* The kernel refuses the vector length on a CPU whose vectors have a fixed one. */
static uint64_t register_mask(bool with_vector_length)
{
    unsigned left_out = with_vector_length ? TS_NO_REGISTER : ts_abi_native()->vector_length;
    const struct ts_register_layout *layout = &ts_abi_native()->perf;
    uint64_t mask = 0;
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->slots[i] != TS_NO_REGISTER && layout->slots[i] != left_out)
            mask |= TS_BIT(i);
    return mask;
}

static struct perf_event_attr copy_attr(const struct ts_sampled_event *event, bool kernel)
{
    struct perf_event_attr attr = ts_sampled_event_attr(event);
    attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                       PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
                       (kernel ? PERF_SAMPLE_CALLCHAIN : 0);
    attr.sample_regs_user = register_mask(false);
    attr.sample_stack_user = TS_COPY_SIZE;
    attr.exclude_kernel = attr.exclude_callchain_kernel = !kernel;
    attr.exclude_callchain_user = true;
    attr.inherit = attr.disabled = true;
    attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.sample_id_all = true;
    attr.use_clockid = true;
    attr.clockid = CLOCK_MONOTONIC;
    return attr;
}

/* The first event on any thread makes the kernel wait for all CPUs, some 15 ms. An event for a
 * thread that cannot exist fails before that, but after the checks of privilege. */
static int refusal(const struct perf_event_attr *attr)
{
    int descriptor = ts_perf_open(attr, INT32_MAX, 0);
    if (descriptor >= 0)
        close(descriptor);
    return descriptor >= 0 || errno == ESRCH ? 0 : errno;
}

int ts_rings_probe(const struct ts_sampled_event *event, bool kernel)
{
    struct perf_event_attr attr = copy_attr(event, kernel);
    return refusal(&attr);
}

static void close_rings(struct ts_rings *rings)
{
    EACH(struct ring, ring, rings->rings)
    {
        if (ring->control)
            munmap(ring->control, rings->page_size + rings->size);
        close(ring->owner);
        g_free(ring->joined);
    }
    g_array_set_size(rings->rings, 0);
}

/* Opens a ring of `size` on each CPU, or returns the errno. */
static int open_rings(struct ts_rings *rings, unsigned cpus)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .disabled = true,
                                   .exclude_kernel = true,
                                   .watermark = true,
                                   .wakeup_watermark = rings->size / 3,
                                   .use_clockid = true,
                                   .clockid = CLOCK_MONOTONIC};
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        struct ring ring = {.owner = ts_perf_open(&attr, 0, (int)cpu), .cpu = cpu};
        if (ring.owner < 0 && (errno == ENODEV || errno == EINVAL) && cpu)
            continue;
        if (ring.owner < 0)
            return errno;
        void *mapped = mmap(NULL, rings->page_size + rings->size, PROT_READ | PROT_WRITE,
                            MAP_SHARED, ring.owner, 0);
        int cause = mapped == MAP_FAILED ? ENOMEM : 0;
        if (!cause) {
            ring.control = mapped;
            ring.data = (uint8_t *)mapped + rings->page_size;
            ring.joined = g_malloc(LONGEST_RECORD);
            epoll_ctl(rings->poller, EPOLL_CTL_ADD, ring.owner,
                      &(struct epoll_event){.events = EPOLLIN});
        }
        g_array_append_val(rings->rings, ring);
        if (cause)
            return cause;
    }
    return 0;
}

struct ts_rings *ts_rings_create(const struct ts_sampled_event *event, bool kernel, GError **error)
{
    struct ts_rings *rings = g_new(struct ts_rings, 1);
    *rings = (struct ts_rings){.attr = copy_attr(event, kernel),
                               .rings = g_array_new(false, false, sizeof(struct ring)),
                               .sources = g_array_new(false, false, sizeof(struct ring_source)),
                               .size = LARGEST_RING,
                               .page_size = (size_t)sysconf(_SC_PAGESIZE),
                               .poller = epoll_create1(EPOLL_CLOEXEC),
                               .queue = ts_record_queue_create()};
    rings->attr.read_format = PERF_FORMAT_LOST; /* From Linux 6.0. */
    if (refusal(&rings->attr))
        rings->attr.read_format = 0;
    rings->attr.sample_regs_user = register_mask(true);
    if (refusal(&rings->attr))
        rings->attr.sample_regs_user = register_mask(false);
    rings->layout = ts_perf_layout_of(&rings->attr);

    unsigned cpus = (unsigned)get_nprocs_conf();
    while (rings->size > USUAL_SMALLEST && rings->size * cpus > ALL_RINGS)
        rings->size /= 2;
    int cause;
    while ((cause = open_rings(rings, cpus)) == ENOMEM && rings->size > SMALLEST_RING) {
        close_rings(rings);
        rings->size /= 2;
    }
    if (!cause)
        return rings;
    g_autofree char *why = cause != ENOMEM
                               ? ts_perf_refusal(event, cause)
                               : g_strdup("cannot lock memory for the samples; end other "
                                          "profilers, or raise the limit with ulimit -l");
    (void)ts_fail(error, "%s", why);
    ts_rings_destroy(rings);
    return NULL;
}

void ts_rings_destroy(struct ts_rings *rings)
{
    EACH(struct ring_source, source, rings->sources)
    close(source->descriptor);
    close_rings(rings);
    close(rings->poller);
    g_array_unref(rings->sources);
    g_array_unref(rings->rings);
    ts_record_queue_destroy(rings->queue);
    g_free(rings);
}

/* Until it has a ring, an event's records are dropped. So one that is wanted now is opened enabled,
 * which also keeps a thread born meanwhile from inheriting a disabled one. */
bool ts_rings_cover(struct ts_rings *rings, pid_t tid, enum ts_cover how)
{
    struct perf_event_attr attr = rings->attr;
    attr.disabled = attr.enable_on_exec = how == TS_COVER_FROM_EXEC;
    EACH(struct ring, ring, rings->rings)
    {
        struct ring_source source = {ts_perf_open(&attr, tid, (int)ring->cpu),
                                     how != TS_COVER_AGAIN};
        if (source.descriptor < 0)
            return false;
        g_array_append_val(rings->sources, source);
        if (ioctl(source.descriptor, PERF_EVENT_IOC_SET_OUTPUT, ring->owner))
            return false;
    }
    return true;
}

void ts_rings_disable(struct ts_rings *rings)
{
    EACH(struct ring_source, source, rings->sources)
    ioctl(source->descriptor, PERF_EVENT_IOC_DISABLE, 0);
}

int ts_rings_descriptor(const struct ts_rings *rings)
{
    return rings->poller;
}

/* Headers and 8-byte fields are aligned, so they never wrap. */
static const void *ring_at(const struct ts_rings *rings, const struct ring *ring, uint64_t position)
{
    return ring->data + position % rings->size;
}

/* Queues a ring's new records, up to the first that is later than `until`. Returns the latest time
 * among them. */
static uint64_t queue_records(struct ts_rings *rings, struct ring *ring, uint64_t until)
{
    uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE), latest = 0;
    while (ring->tail != head) {
        const struct perf_event_header *header = ring_at(rings, ring, ring->tail);
        const void *bytes = header;
        size_t room = rings->size - ring->tail % rings->size;
        if (header->size > room) {
            memcpy(ring->joined, header, room);
            memcpy(ring->joined + room, ring->data, header->size - room);
            bytes = ring->joined;
        }
        struct ts_perf_record record;
        if (ts_perf_record_parse(&rings->layout, bytes, header->size, &record)) {
            if (record.time > until)
                break;
            latest = MAX(latest, record.time);
            ts_record_queue_push(rings->queue, &record, (void *)bytes);
        }
        ring->tail += header->size;
    }
    return latest;
}

static unsigned cpu_of(const struct ts_rings *rings, const uint8_t *bytes)
{
    EACH(struct ring, ring, rings->rings)
    if (bytes == ring->joined || (uintptr_t)bytes - (uintptr_t)ring->data < rings->size)
        return ring->cpu;
    return 0;
}

/* While we read one ring, a library may be mapped on a CPU that we have passed and then sampled on
 * one that we have not. So a second round takes whatever is as old as the first round's latest. */
void ts_rings_drain(struct ts_rings *rings, ts_record_reader *read, void *context)
{
    uint64_t latest = 0;
    EACH(struct ring, ring, rings->rings)
    {
        uint64_t time = queue_records(rings, ring, UINT64_MAX);
        latest = MAX(latest, time);
    }
    EACH(struct ring, ring, rings->rings)
    queue_records(rings, ring, latest);

    struct ts_perf_record record;
    for (void *bytes; ts_record_queue_pop(rings->queue, UINT64_MAX, &record, &bytes);) {
        struct ts_ring_origin origin = {0};
        if (record.type == PERF_RECORD_SAMPLE)
            origin = (struct ts_ring_origin){
                cpu_of(rings, bytes), *(const uint64_t *)((struct perf_event_header *)bytes + 1)};
        read(context, &record, origin);
    }
    EACH(struct ring, ring, rings->rings)
    __atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

struct ts_ring_totals ts_rings_totals(const struct ts_rings *rings)
{
    struct ts_ring_totals totals = {0};
    EACH(struct ring_source, source, rings->sources)
    {
        struct ts_ring_totals one = {0};
        if (source->counted && read(source->descriptor, &one, sizeof one) > 0) {
            totals.events += one.events;
            totals.lost += one.lost;
        }
    }
    return totals;
}

unsigned ts_rings_cpus(const struct ts_rings *rings)
{
    return g_array_index(rings->rings, struct ring, rings->rings->len - 1).cpu + 1;
}
