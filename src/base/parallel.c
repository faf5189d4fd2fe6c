#include "base/parallel.h"

#include <glib.h>
#include <stdint.h>
#include <sys/resource.h>

struct job_queue {
    const struct ts_jobs *jobs;
    void **results;
    int *is_done; /* For each batch. */
    int batch_count, next_to_run, next_to_take;
};

static size_t batch_end(const struct ts_jobs *jobs, int batch)
{
    return MIN(((size_t)batch + 1) * jobs->batch, jobs->count);
}

static bool run_batch(struct job_queue *queue, void *state)
{
    const struct ts_jobs *jobs = queue->jobs;
    int batch = g_atomic_int_add(&queue->next_to_run, 1);
    if (batch >= queue->batch_count)
        return false;
    for (size_t i = batch * jobs->batch; i < batch_end(jobs, batch); i++)
        queue->results[i] = jobs->run(jobs->context, state, i);
    g_atomic_int_set(&queue->is_done[batch], true);
    return true;
}

static void take_finished(struct job_queue *queue)
{
    const struct ts_jobs *jobs = queue->jobs;
    for (int batch; (batch = queue->next_to_take) < queue->batch_count &&
                    g_atomic_int_get(&queue->is_done[batch]);
         queue->next_to_take++)
        for (size_t i = batch * jobs->batch; i < batch_end(jobs, batch); i++)
            jobs->take(jobs->context, i, queue->results[i]);
}

static void *help(void *context)
{
    struct job_queue *queue = context;
    const struct ts_jobs *jobs = queue->jobs;
    void *state = jobs->start ? jobs->start(jobs->context) : NULL;
    while (run_batch(queue, state)) {}
    return state;
}

void ts_run_jobs(const struct ts_jobs *jobs)
{
    int batch_count = (int)((jobs->count + jobs->batch - 1) / jobs->batch);
    g_autofree void **results = g_new(void *, jobs->count);
    g_autofree int *is_done = g_new0(int, batch_count);
    struct job_queue queue = {jobs, results, is_done, batch_count, 0, 0};
    g_autoptr(GPtrArray) helpers = g_ptr_array_new();
    for (GThread *helper; helpers->len + 1 < MIN(jobs->threads, (unsigned)batch_count) &&
                          (helper = g_thread_try_new("analysis", help, &queue, NULL));)
        g_ptr_array_add(helpers, helper);
    while (run_batch(&queue, jobs->state))
        take_finished(&queue);
    for (unsigned i = 0; i < helpers->len; i++) {
        void *state = g_thread_join(helpers->pdata[i]);
        if (jobs->finish)
            jobs->finish(jobs->context, state);
    }
    take_finished(&queue);
}

unsigned ts_analysis_threads(size_t worthwhile)
{
    const uint64_t space_for_a_thread = sizeof(void *) == 8 ? 1 << 30 : 1 << 29;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    uint64_t room = MIN(limit.rlim_cur, SIZE_MAX / 2) / space_for_a_thread;
    return (unsigned)MAX(MIN(MIN(g_get_num_processors(), room), worthwhile), 1);
}

unsigned ts_threads_among(size_t files)
{
    enum { FILES_FOR_A_THREAD = 4 };
    unsigned threads = ts_analysis_threads(SIZE_MAX);
    return files >= (size_t)threads * FILES_FOR_A_THREAD ? threads : 1;
}

FILE *ts_memory_stream(char **text)
{
    static _Thread_local size_t size;
    FILE *stream = open_memstream(text, &size);
    if (!stream)
        g_error("out of memory");
    return stream;
}
