#include "samples/sample_pool.h"

#include "space/mappings.h"

#include <sched.h>
#include <sys/resource.h>

enum {
    BATCH_SIZE = 128,
    BATCHES_FOR_EACH = 3,
    MOST_HELPERS = 3,
    MOST_HELD_MAPPINGS = 1 << 19, /* Each waiting sample may hold a set that has since changed. */
    PREFETCHED_BYTES = 8192,
    CACHE_LINE = 64,
    BATCHES_BEFORE_HELP = 16, /* A small recording is done before threads would pay. */
};

struct job {
    struct ts_perf_record record;
    struct ts_task *task;
    void *owner;
};

struct batch {
    unsigned count;
    struct job jobs[BATCH_SIZE];
};

struct ts_sample_pool {
    struct ts_samples *samples;
    void (*release)(void *context, void *owner);
    void *context;
    struct ts_collector
        *collector; /* The caller's thread works too, when the helpers have enough. */
    struct batch *filling;
    uint64_t batches;
    unsigned unreleased;
    size_t mappings_when_idle;
    GAsyncQueue *waiting, *done; /* A helper ends when it is given the pool itself. */
    GThread *helpers[MOST_HELPERS];
    unsigned helper_count;
};

/* A copy has not been in any cache since it was recorded. */
static void prefetch(const struct ts_reader *stack)
{
    for (size_t at = 0; at < MIN(ts_reader_left(stack), PREFETCHED_BYTES); at += CACHE_LINE)
        __builtin_prefetch(stack->at + at, 0, 2);
}

static void unwind_batch(struct ts_collector *collector, const struct batch *batch)
{
    for (const struct job *job = batch->jobs; job < batch->jobs + batch->count; job++) {
        if (job + 1 < batch->jobs + batch->count)
            prefetch(&job[1].record.sample.stack);
        ts_collector_unwind_record(collector, job->task, &job->record);
        ts_collector_add(collector, 1);
    }
}

static void *help(void *data)
{
    struct ts_sample_pool *pool = data;
    struct ts_collector *collector = ts_collector_create(pool->samples);
    for (void *batch; (batch = g_async_queue_pop(pool->waiting)) != pool;) {
        unwind_batch(collector, batch);
        g_async_queue_push(pool->done, batch);
    }
    ts_collector_destroy(collector);
    return NULL;
}

static void start_helpers(struct ts_sample_pool *pool)
{
    /* Each reserves much address space, so where that is scarce one thread does it all. */
    struct rlimit limit;
    if (sizeof(void *) < 8 || getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur != RLIM_INFINITY)
        return;
    cpu_set_t usable;
    unsigned wanted = sched_getaffinity(0, sizeof usable, &usable)
                          ? MOST_HELPERS
                          : MIN(CPU_COUNT(&usable) - 1, MOST_HELPERS);
    while (pool->helper_count < wanted &&
           (pool->helpers[pool->helper_count] = g_thread_try_new("unwinder", help, pool, NULL)))
        pool->helper_count++;
}

static void release_batch(struct ts_sample_pool *pool, struct batch *batch)
{
    for (unsigned i = 0; i < batch->count; i++) {
        ts_task_release(batch->jobs[i].task);
        pool->release(pool->context, batch->jobs[i].owner);
    }
    g_free(batch);
    pool->unreleased--;
}

static void work_on(struct ts_sample_pool *pool, struct batch *batch)
{
    unwind_batch(pool->collector, batch);
    release_batch(pool, batch);
}

static void drain(struct ts_sample_pool *pool)
{
    if (pool->filling)
        work_on(pool, g_steal_pointer(&pool->filling));
    for (struct batch *batch; (batch = g_async_queue_try_pop(pool->waiting));)
        work_on(pool, batch);
    while (pool->unreleased)
        release_batch(pool, g_async_queue_pop(pool->done));
    pool->mappings_when_idle = ts_mappings_total();
}

struct ts_sample_pool *ts_sample_pool_create(struct ts_samples *samples,
                                             void (*release)(void *context, void *owner),
                                             void *context)
{
    struct ts_sample_pool *pool = g_new(struct ts_sample_pool, 1);
    *pool = (struct ts_sample_pool){.samples = samples,
                                    .release = release,
                                    .context = context,
                                    .collector = ts_collector_create(samples),
                                    .waiting = g_async_queue_new(),
                                    .done = g_async_queue_new()};
    return pool;
}

void ts_sample_pool_add(struct ts_sample_pool *pool, const struct ts_perf_record *record,
                        void *owner)
{
    if (!pool->filling) {
        pool->filling = g_new(struct batch, 1);
        pool->filling->count = 0;
        pool->unreleased++;
    }
    pool->filling->jobs[pool->filling->count++] =
        (struct job){*record, ts_samples_task(pool->samples, record->pid, record->tid), owner};
    if (ts_mappings_total() > pool->mappings_when_idle + MOST_HELD_MAPPINGS)
        drain(pool);
    if (!pool->filling || pool->filling->count < BATCH_SIZE)
        return;
    if (++pool->batches == BATCHES_BEFORE_HELP)
        start_helpers(pool);
    if (pool->helper_count &&
        g_async_queue_length(pool->waiting) < (gint)(BATCHES_FOR_EACH * pool->helper_count))
        g_async_queue_push(pool->waiting, g_steal_pointer(&pool->filling));
    else
        work_on(pool, g_steal_pointer(&pool->filling));
    for (struct batch *batch; (batch = g_async_queue_try_pop(pool->done));)
        release_batch(pool, batch);
}

void ts_sample_pool_destroy(struct ts_sample_pool *pool)
{
    drain(pool);
    for (unsigned i = 0; i < pool->helper_count; i++)
        g_async_queue_push(pool->waiting, pool);
    for (unsigned i = 0; i < pool->helper_count; i++)
        g_thread_join(pool->helpers[i]);
    ts_collector_destroy(pool->collector);
    g_async_queue_unref(pool->waiting);
    g_async_queue_unref(pool->done);
    g_free(pool);
}
