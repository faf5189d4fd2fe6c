#include "samples/unwinders.h"

#include "samples/collector.h"

#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MAX_THREADS = 8,
    MAX_BACKLOG_BYTES = 40 << 20,
    MAX_SPARE_BYTES = 6 << 20,
    SMALLEST_SPARE = 32 << 10,
    PREFETCHED_BYTES = 8192,
    CACHE_LINE = 64,

    /* Live processes. Waking a thread costs as much as several samples do, so samples start in
     * batches. Another thread starts only when those before it are this many samples behind. */
    BATCH_MICROSECONDS = 8000,
    BACKLOG_FOR_EACH = 1000,

    /* A recording. */
    MAX_HELPERS = 3,
    BATCH_SIZE = 128,
    BATCHES_FOR_EACH = 3,
    MICROSECONDS_BEFORE_HELP = 5000, /* A small one is done before threads would pay. */
    MOST_UNNAMED = 4096,
    MOST_HELD_MAPPINGS = 1 << 19, /* Each waiting sample may hold a set that has since changed. */
};

struct unwinding_job {
    struct ts_sample sample;
    GList link;
    size_t capacity;
    _Alignas(uint64_t) uint8_t room[];
};

struct unwinding_thread {
    struct ts_unwinders *pool;
    GThread *thread;
    GCond wake;
};

struct ts_unwinders {
    struct ts_samples *samples;
    int urgent; /* An eventfd. */
    unsigned limit;
    struct unwinding_thread threads[MAX_THREADS];

    /* Only for the submitting thread. */
    struct ts_collector *collector; /* NULL if it leaves all unwinding to the others. */
    GQueue batch, spare;
    bool batch_is_urgent;
    int64_t next_batch;
    int64_t created;
    GQueue unnamed; /* Samples in the kernel, until `namer` has read its names. */
    GThread *namer;
    size_t backlog_bytes, spare_bytes, outstanding, mappings_when_idle;

    int names_read; /* Atomic. */

    GMutex lock;
    GQueue waiting, done;
    GCond idle;
    unsigned busy;
    bool awaited, closing;
};

static struct unwinding_job *job_of(struct ts_sample *sample)
{
    return (struct unwinding_job *)sample;
}

static struct unwinding_job *pop(GQueue *queue)
{
    GList *link = g_queue_pop_head_link(queue);
    return link ? link->data : NULL;
}

static void move(GQueue *from, GQueue *to, size_t most)
{
    for (GList *link; most-- && (link = g_queue_pop_head_link(from));)
        g_queue_push_tail_link(to, link);
}

/* A copy in a file has not been in any cache since it was recorded. */
static void prefetch(const struct ts_sample *sample)
{
    for (size_t at = 0; at < MIN(sample->stack.size, PREFETCHED_BYTES); at += CACHE_LINE)
        __builtin_prefetch(sample->stack.bytes + at, 0, 2);
}

/* Returns whether one of the results cannot wait. */
static bool unwind_all(struct ts_collector *collector, const GQueue *jobs)
{
    bool urgent = false;
    for (GList *link = jobs->head; link; link = link->next) {
        struct ts_sample *sample = link->data;
        if (link->next)
            prefetch(link->next->data);
        ts_collector_take(collector, sample);
        urgent |= sample->payload == TS_PAYLOAD_STOPPED ||
                  (sample->urgent && sample->unwound.copy_failed);
    }
    return urgent;
}

static void *run_thread(void *argument)
{
    struct unwinding_thread *self = argument;
    struct ts_unwinders *pool = self->pool;
    struct ts_collector *collector = ts_collector_create(pool->samples);
    g_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (!pool->waiting.length) {
            g_cond_wait(&self->wake, &pool->lock);
            continue;
        }
        /* A stopped thread's sample may come at any time, and must be the next. */
        GQueue jobs = G_QUEUE_INIT;
        move(&pool->waiting, &jobs, pool->collector ? BATCH_SIZE : 1);
        pool->busy++;
        g_mutex_unlock(&pool->lock);
        bool urgent = unwind_all(collector, &jobs);
        g_mutex_lock(&pool->lock);
        move(&jobs, &pool->done, SIZE_MAX);
        if (!--pool->busy && !pool->waiting.length && pool->awaited)
            g_cond_signal(&pool->idle);
        if (urgent) {
            g_mutex_unlock(&pool->lock);
            eventfd_write(pool->urgent, 1);
            g_mutex_lock(&pool->lock);
        }
    }
    g_mutex_unlock(&pool->lock);
    ts_collector_destroy(collector);
    return NULL;
}

/* Signals are for the submitting thread. NULL if there can be no more threads. */
static GThread *start_thread(const char *name, GThreadFunc run, void *argument)
{
    sigset_t asynchronous, before;
    sigfillset(&asynchronous);
    sigdelset(&asynchronous, SIGBUS); /* A mapped file may be cut short. */
    sigdelset(&asynchronous, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &asynchronous, &before);
    GThread *thread = g_thread_try_new(name, run, argument, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return thread;
}

static void wake(struct ts_unwinders *pool, size_t count)
{
    for (size_t i = 0; i < MIN(count, pool->limit); i++) {
        struct unwinding_thread *member = &pool->threads[i];
        if (member->thread)
            g_cond_signal(&member->wake);
        else
            member->thread = start_thread("unwinder", run_thread, member);
    }
}

static unsigned usable_processors(void)
{
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) ? g_get_num_processors()
                                                        : (unsigned)CPU_COUNT(&usable);
}

/* Each reserves much address space, so where that is scarce the submitting thread does it all. */
static unsigned helpers_for_recording(void)
{
    struct rlimit limit;
    if (sizeof(void *) < 8 || getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur != RLIM_INFINITY)
        return 0;
    return MIN(usable_processors() - 1, MAX_HELPERS);
}

struct ts_unwinders *ts_unwinders_create(struct ts_samples *samples)
{
    struct ts_unwinders *pool = g_new0(struct ts_unwinders, 1);
    pool->samples = samples;
    pool->names_read = samples->kallsyms != NULL;
    pool->created = g_get_monotonic_time();
    pool->urgent = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    for (unsigned i = 0; i < MAX_THREADS; i++)
        pool->threads[i].pool = pool;
    if (samples->live) {
        pool->limit = MIN(usable_processors(), MAX_THREADS);
        wake(pool, 1);
    }
    if (!pool->threads[0].thread) {
        pool->limit = samples->live ? 0 : helpers_for_recording();
        pool->collector = ts_collector_create(samples);
    }
    return pool;
}

void ts_unwinders_destroy(struct ts_unwinders *pool)
{
    ts_unwinders_finish(pool);
    g_mutex_lock(&pool->lock);
    pool->closing = true;
    g_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < MAX_THREADS; i++) {
        g_cond_signal(&pool->threads[i].wake);
        g_clear_pointer(&pool->threads[i].thread, g_thread_join);
    }
    g_clear_pointer(&pool->collector, ts_collector_destroy);
    for (struct unwinding_job *job; (job = pop(&pool->spare));)
        g_free(job);
    close(pool->urgent);
    g_free(pool);
}

/* Large jobs are used again, since fresh memory would cost a page fault for every 4 KB of stack. */
static struct unwinding_job *take_spare(struct ts_unwinders *pool, size_t capacity)
{
    for (GList *link = pool->spare.head; link && capacity >= SMALLEST_SPARE; link = link->next) {
        struct unwinding_job *job = link->data;
        if (job->capacity == capacity) {
            g_queue_unlink(&pool->spare, link);
            pool->spare_bytes -= capacity;
            return job;
        }
    }
    return NULL;
}

static struct unwinding_job *new_job(struct ts_unwinders *pool, size_t size)
{
    size_t step = (size_t)1 << g_bit_storage(size / 8);
    size_t capacity = size < SMALLEST_SPARE ? size : (size + step - 1) / step * step;
    if (size && !pool->collector && pool->backlog_bytes &&
        pool->backlog_bytes + capacity > MAX_BACKLOG_BYTES)
        return NULL;
    struct unwinding_job *job = take_spare(pool, capacity) ?: g_malloc(sizeof *job + capacity);
    *job = (struct unwinding_job){.link.data = job, .capacity = capacity};
    pool->backlog_bytes += sizeof *job + capacity;
    return job;
}

struct ts_sample *ts_unwinders_new_sample(struct ts_unwinders *pool, int pid, int tid, size_t size)
{
    struct unwinding_job *job = new_job(pool, size);
    if (!job)
        return NULL;
    job->sample.task = ts_samples_task(pool->samples, pid, tid);
    return &job->sample;
}

uint8_t *ts_sample_room(struct ts_sample *sample)
{
    return job_of(sample)->room;
}

void ts_unwinders_discard(struct ts_unwinders *pool, struct ts_sample *sample)
{
    struct unwinding_job *job = job_of(sample);
    g_clear_pointer(&sample->task, ts_task_release);
    pool->backlog_bytes -= sizeof *job + job->capacity;
    if (job->capacity < SMALLEST_SPARE) {
        g_free(job);
        return;
    }
    pool->spare_bytes += job->capacity;
    g_queue_push_head_link(&pool->spare, &job->link);
    while (pool->spare_bytes > MAX_SPARE_BYTES) {
        struct unwinding_job *oldest = g_queue_pop_tail_link(&pool->spare)->data;
        pool->spare_bytes -= oldest->capacity;
        g_free(oldest);
    }
}

void ts_unwinders_preallocate(struct ts_unwinders *pool, size_t size)
{
    if (size < SMALLEST_SPARE || size > MAX_SPARE_BYTES / 2)
        return;
    size_t spare_bytes = pool->spare_bytes;
    struct unwinding_job *job = new_job(pool, size);
    if (job && pool->spare_bytes == spare_bytes)
        memset(job->room, 0, job->capacity);
    if (job)
        ts_unwinders_discard(pool, &job->sample);
}

static void complete(struct ts_unwinders *pool, GQueue *jobs)
{
    for (struct unwinding_job *job; (job = pop(jobs));) {
        pool->outstanding--;
        if (job->sample.done)
            job->sample.done(&job->sample);
        ts_unwinders_discard(pool, &job->sample);
    }
}

static GQueue take(struct ts_unwinders *pool, GQueue *shared, size_t most)
{
    GQueue jobs = G_QUEUE_INIT;
    g_mutex_lock(&pool->lock);
    move(shared, &jobs, most);
    g_mutex_unlock(&pool->lock);
    return jobs;
}

static void complete_done(struct ts_unwinders *pool)
{
    GQueue jobs = take(pool, &pool->done, SIZE_MAX);
    complete(pool, &jobs);
}

static void unwind_here(struct ts_unwinders *pool, GQueue *queue)
{
    GQueue jobs = *queue;
    g_queue_init(queue);
    unwind_all(pool->collector, &jobs);
    complete(pool, &jobs);
}

/* Gives the batch to the threads, unless `most` samples are waiting. Returns how many were. */
static size_t offer_batch(struct ts_unwinders *pool, size_t most)
{
    g_mutex_lock(&pool->lock);
    size_t behind = pool->waiting.length;
    if (behind < most)
        move(&pool->batch, &pool->waiting, SIZE_MAX);
    g_mutex_unlock(&pool->lock);
    return behind;
}

static void admit_kernel_samples(struct ts_unwinders *pool)
{
    g_clear_pointer(&pool->namer, g_thread_join);
    move(&pool->unnamed, &pool->batch, SIZE_MAX);
}

/* A recording is read no faster than it is unwound. */
static void keep_up(struct ts_unwinders *pool)
{
    if (pool->unnamed.length &&
        (pool->unnamed.length > MOST_UNNAMED || g_atomic_int_get(&pool->names_read)))
        admit_kernel_samples(pool);
    if (ts_mappings_total() > pool->mappings_when_idle + MOST_HELD_MAPPINGS) {
        ts_unwinders_finish(pool);
    } else if (pool->batch.length >= BATCH_SIZE) {
        if (g_get_monotonic_time() - pool->created > MICROSECONDS_BEFORE_HELP) {
            offer_batch(pool, (size_t)BATCH_SIZE * BATCHES_FOR_EACH * pool->limit);
            wake(pool, pool->limit);
        }
        unwind_here(pool, &pool->batch);
        complete_done(pool);
    }
}

static void submit_stopped(struct ts_unwinders *pool, struct unwinding_job *job)
{
    unsigned ahead = 0;
    g_mutex_lock(&pool->lock);
    for (GList *link = pool->waiting.head;
         link && ((const struct ts_sample *)link->data)->payload == TS_PAYLOAD_STOPPED;
         link = link->next)
        ahead++;
    g_queue_push_nth_link(&pool->waiting, (int)ahead, &job->link);
    g_mutex_unlock(&pool->lock);
    wake(pool, 1 + ahead / 2);
}

/* That takes some 40 ms, which no unwinder should wait out. */
static void *read_kernel_names(void *argument)
{
    struct ts_unwinders *pool = argument;
    ts_samples_want_kernel_names(pool->samples);
    g_atomic_int_set(&pool->names_read, true);
    return NULL;
}

static bool must_wait_for_names(struct ts_unwinders *pool, const struct ts_sample *sample)
{
    if ((!sample->in_kernel && !ts_reader_left(&sample->kernel_chain)) || !pool->limit ||
        g_atomic_int_get(&pool->names_read))
        return false;
    pool->namer = pool->namer ?: start_thread("kernel names", read_kernel_names, pool);
    return pool->namer;
}

void ts_unwinders_submit(struct ts_unwinders *pool, struct ts_sample *sample)
{
    struct unwinding_job *job = job_of(sample);
    pool->outstanding++;
    if (sample->payload == TS_PAYLOAD_STOPPED && !pool->collector) {
        submit_stopped(pool, job);
    } else if (must_wait_for_names(pool, sample)) {
        g_queue_push_tail_link(&pool->unnamed, &job->link);
    } else {
        g_queue_push_tail_link(&pool->batch, &job->link);
        pool->batch_is_urgent |= sample->urgent;
    }
    if (pool->collector)
        keep_up(pool);
}

static void start_live_batch(struct ts_unwinders *pool)
{
    if (g_atomic_int_get(&pool->names_read))
        admit_kernel_samples(pool);
    if (!pool->batch.length)
        return;
    pool->batch_is_urgent = false;
    size_t behind = offer_batch(pool, SIZE_MAX);
    bool filling = behind && pool->backlog_bytes > MAX_BACKLOG_BYTES / 2;
    wake(pool, 1 + behind / BACKLOG_FOR_EACH + filling * (pool->limit / 2));
}

void ts_unwinders_collect(struct ts_unwinders *pool)
{
    eventfd_t count;
    eventfd_read(pool->urgent, &count);
    if (!pool->outstanding)
        return;
    int64_t now = g_get_monotonic_time();
    if (pool->collector) {
        unwind_here(pool, &pool->batch);
    } else if (pool->batch_is_urgent || now >= pool->next_batch) {
        pool->next_batch = now + BATCH_MICROSECONDS;
        start_live_batch(pool);
    }
    complete_done(pool);
}

int ts_unwinders_descriptor(const struct ts_unwinders *pool)
{
    return pool->urgent;
}

void ts_unwinders_finish(struct ts_unwinders *pool)
{
    /* A sample's `done` may submit others. */
    while (pool->outstanding) {
        admit_kernel_samples(pool);
        if (pool->collector) {
            unwind_here(pool, &pool->batch);
            for (GQueue jobs; (jobs = take(pool, &pool->waiting, BATCH_SIZE)).length;)
                unwind_here(pool, &jobs);
        } else {
            start_live_batch(pool);
        }
        g_mutex_lock(&pool->lock);
        for (pool->awaited = true; pool->busy || pool->waiting.length;)
            g_cond_wait(&pool->idle, &pool->lock);
        pool->awaited = false;
        g_mutex_unlock(&pool->lock);
        complete_done(pool);
    }
    pool->mappings_when_idle = ts_mappings_total();
}
