#include "record/unwinders.h"

#include <sys/eventfd.h>
#include <unistd.h>

/* Each unwinder learns the code for itself, so another starts only when those before it are this
 * many jobs behind. */
enum { MAX_UNWINDERS = 8, JOBS_FOR_EACH = 1000 };
enum { MAX_BACKLOG_BYTES = 40 << 20, MAX_SPARE_BYTES = 6 << 20, SMALLEST_SPARE = 32 << 10 };

struct unwinder {
    struct ts_unwinders *pool;
    GThread *thread;
    GCond wake;
};

struct ts_unwinders {
    struct ts_samples *samples;
    int urgent;
    unsigned limit;
    struct unwinder members[MAX_UNWINDERS];

    /* Only for the submitting thread. */
    GQueue batch, spare;
    bool batch_is_wanted;
    int64_t next_batch;
    GQueue unnamed; /* Samples in the kernel, until `namer` has read its names. */
    GThread *namer;
    size_t backlog_bytes, spare_bytes, outstanding;

    int names_read; /* Atomic. */

    GMutex lock;
    GQueue waiting, done;
    GCond some_done;
    bool awaited, closing;
};

static struct ts_job *pop(GQueue *queue)
{
    GList *link = g_queue_pop_head_link(queue);
    return link ? link->data : NULL;
}

static void unwind(struct ts_samples *samples, struct ts_collector *collector, struct ts_job *job)
{
    if (job->kind == TS_JOB_COPY)
        job->unwound = ts_collector_unwind_record(collector, job->task, &job->record);
    else
        job->unwound =
            ts_collector_unwind_thread(collector, job->task, job->abi, &job->registers,
                                       job->kind == TS_JOB_SNAPSHOT ? &job->snapshot : NULL);
    job->stack = ts_collector_add(collector, job->waiting ? 0 : job->weight);
    if (job->waiting) {
        job->stack = ts_samples_mark(samples, job->stack, "[waiting]");
        ts_samples_add_again(samples, job->stack, job->weight);
    }
}

static bool is_urgent(const struct ts_job *job)
{
    if (job->kind == TS_JOB_COPY)
        return job->unwound.copy_failed && !ts_perf_record_in_kernel(&job->record);
    return job->kind == TS_JOB_IN_PLACE;
}

static void *run_unwinder(void *argument)
{
    struct unwinder *unwinder = argument;
    struct ts_unwinders *pool = unwinder->pool;
    struct ts_collector *collector = ts_collector_create(pool->samples);
    g_mutex_lock(&pool->lock);
    while (!pool->closing) {
        struct ts_job *job = pop(&pool->waiting);
        if (!job) {
            g_cond_wait(&unwinder->wake, &pool->lock);
            continue;
        }
        g_mutex_unlock(&pool->lock);
        unwind(pool->samples, collector, job);
        bool urgent = is_urgent(job);
        g_mutex_lock(&pool->lock);
        g_queue_push_tail_link(&pool->done, &job->link);
        if (!pool->waiting.length && pool->awaited)
            g_cond_signal(&pool->some_done);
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

static void wake(struct ts_unwinders *pool, size_t count)
{
    for (size_t i = 0; i < MIN(count, pool->limit); i++) {
        struct unwinder *unwinder = &pool->members[i];
        unwinder->pool = pool;
        if (unwinder->thread)
            g_cond_signal(&unwinder->wake);
        else
            unwinder->thread = g_thread_try_new("unwinder", run_unwinder, unwinder, NULL);
    }
}

struct ts_unwinders *ts_unwinders_create(struct ts_samples *samples)
{
    struct ts_unwinders *pool = g_new0(struct ts_unwinders, 1);
    pool->samples = samples;
    pool->urgent = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pool->limit = MIN(g_get_num_processors(), MAX_UNWINDERS);
    pool->members[0].pool = pool;
    pool->members[0].thread = g_thread_new("unwinder", run_unwinder, &pool->members[0]);
    return pool;
}

/* That takes some 40 ms, which no unwinder should wait out. */
static void *read_kernel_names(void *argument)
{
    struct ts_unwinders *pool = argument;
    ts_samples_want_kernel_names(pool->samples);
    g_atomic_int_set(&pool->names_read, true);
    return NULL;
}

static void admit_kernel_jobs(struct ts_unwinders *pool)
{
    if (pool->namer)
        g_thread_join(g_steal_pointer(&pool->namer));
    for (struct ts_job *job; (job = pop(&pool->unnamed));)
        g_queue_push_tail_link(&pool->batch, &job->link);
}

void ts_unwinders_retire(struct ts_unwinders *pool)
{
    admit_kernel_jobs(pool);
    g_mutex_lock(&pool->lock);
    pool->closing = true;
    g_mutex_unlock(&pool->lock);
    for (struct unwinder *unwinder = pool->members; unwinder < pool->members + pool->limit;
         unwinder++) {
        g_cond_signal(&unwinder->wake);
        if (unwinder->thread)
            g_thread_join(g_steal_pointer(&unwinder->thread));
    }
    for (struct ts_job *job; (job = pop(&pool->spare));)
        g_free(job);
}

void ts_unwinders_destroy(struct ts_unwinders *pool)
{
    ts_unwinders_retire(pool);
    close(pool->urgent);
    g_free(pool);
}

/* Large jobs are used again, since fresh memory would cost a page fault for every 4 KB of stack. */
static struct ts_job *take_spare(struct ts_unwinders *pool, size_t capacity)
{
    for (GList *link = pool->spare.head; link; link = link->next) {
        struct ts_job *job = link->data;
        if (job->capacity == capacity) {
            g_queue_unlink(&pool->spare, link);
            pool->spare_bytes -= capacity;
            return job;
        }
    }
    return NULL;
}

struct ts_job *ts_unwinders_new_job(struct ts_unwinders *pool, size_t size)
{
    size_t step = (size_t)1 << g_bit_storage(size / 8);
    size_t capacity = size < SMALLEST_SPARE ? size : (size + step - 1) / step * step;
    if (size && pool->backlog_bytes && pool->backlog_bytes + capacity > MAX_BACKLOG_BYTES)
        return NULL;
    struct ts_job *job = size < SMALLEST_SPARE ? NULL : take_spare(pool, capacity);
    if (!job)
        job = g_malloc(sizeof *job + capacity);
    *job = (struct ts_job){.link.data = job, .capacity = capacity};
    pool->backlog_bytes += sizeof *job + capacity;
    return job;
}

void ts_unwinders_release(struct ts_unwinders *pool, struct ts_job *job)
{
    if (job->task)
        ts_task_release(job->task);
    pool->backlog_bytes -= sizeof *job + job->capacity;
    if (job->capacity < SMALLEST_SPARE) {
        g_free(job);
        return;
    }
    pool->spare_bytes += job->capacity;
    g_queue_push_head_link(&pool->spare, &job->link);
    while (pool->spare_bytes > MAX_SPARE_BYTES) {
        struct ts_job *oldest = g_queue_pop_tail_link(&pool->spare)->data;
        pool->spare_bytes -= oldest->capacity;
        g_free(oldest);
    }
}

void ts_unwinders_stock(struct ts_unwinders *pool, size_t size)
{
    if (size < SMALLEST_SPARE || size > MAX_SPARE_BYTES / 2 || pool->closing)
        return;
    size_t spare_bytes = pool->spare_bytes;
    struct ts_job *job = ts_unwinders_new_job(pool, size);
    if (job && pool->spare_bytes == spare_bytes)
        memset(job->bytes, 0, job->capacity);
    if (job)
        ts_unwinders_release(pool, job);
}

static size_t count_in_place(const GQueue *queue)
{
    size_t count = 0;
    for (GList *link = queue->head;
         link && ((const struct ts_job *)link->data)->kind == TS_JOB_IN_PLACE; link = link->next)
        count++;
    return count;
}

void ts_unwinders_submit(struct ts_unwinders *pool, struct ts_job *job)
{
    pool->outstanding++;
    if (job->kind != TS_JOB_IN_PLACE) {
        bool must_wait = job->kind == TS_JOB_COPY && ts_perf_record_in_kernel(&job->record) &&
                         !g_atomic_int_get(&pool->names_read);
        if (must_wait && !pool->namer)
            pool->namer = g_thread_new("kernel names", read_kernel_names, pool);
        g_queue_push_tail_link(must_wait ? &pool->unnamed : &pool->batch, &job->link);
        pool->batch_is_wanted |= job->may_fail && !must_wait;
        return;
    }
    g_mutex_lock(&pool->lock);
    size_t ahead = count_in_place(&pool->waiting);
    g_queue_push_nth_link(&pool->waiting, (int)ahead, &job->link);
    g_mutex_unlock(&pool->lock);
    wake(pool, 1 + ahead / 2);
}

static void start_batch(struct ts_unwinders *pool)
{
    if (g_atomic_int_get(&pool->names_read))
        admit_kernel_jobs(pool);
    if (!pool->batch.length)
        return;
    pool->batch_is_wanted = false;
    g_mutex_lock(&pool->lock);
    size_t behind = pool->waiting.length;
    for (struct ts_job *job; (job = pop(&pool->batch));)
        g_queue_push_tail_link(&pool->waiting, &job->link);
    g_mutex_unlock(&pool->lock);
    bool filling = behind && pool->backlog_bytes > MAX_BACKLOG_BYTES / 2;
    wake(pool, 1 + behind / JOBS_FOR_EACH + filling * (pool->limit / 2));
}

/* Waking an unwinder costs as much as several samples do. */
void ts_unwinders_start(struct ts_unwinders *pool, int64_t now)
{
    enum { BATCH_US = 8000 };
    if (!pool->batch_is_wanted && now < pool->next_batch)
        return;
    pool->next_batch = now + BATCH_US;
    start_batch(pool);
}

int ts_unwinders_descriptor(const struct ts_unwinders *pool)
{
    return pool->urgent;
}

struct ts_job *ts_unwinders_take_done(struct ts_unwinders *pool, bool wait)
{
    if (!pool->outstanding)
        return NULL;
    if (wait) {
        if (pool->outstanding == pool->unnamed.length)
            admit_kernel_jobs(pool);
        start_batch(pool);
    }
    g_mutex_lock(&pool->lock);
    for (pool->awaited = wait; wait && !pool->done.length;)
        g_cond_wait(&pool->some_done, &pool->lock);
    struct ts_job *job = pop(&pool->done);
    g_mutex_unlock(&pool->lock);
    pool->outstanding -= job != NULL;
    return job;
}
