/* Threads that turn captured stacks into profile entries, so that the thread which captures them is
 * never kept waiting by the analysis. All these calls are for that one thread. */
#pragma once

#include "samples/samples.h"

enum ts_job_kind {
    TS_JOB_COPY,     /* A perf sample. */
    TS_JOB_SNAPSHOT, /* Registers, and the stack as we read it. */
    TS_JOB_IN_PLACE, /* Registers of a thread that stays stopped until the job is done. */
};

struct ts_job {
    enum ts_job_kind kind;
    struct ts_task *task; /* Released with the job. */
    uint64_t weight;
    bool waiting;  /* The thread was asleep. */
    bool may_fail; /* A copy that lacks part of the stack: the verdict on it is wanted soon. */
    union {
        struct ts_perf_record record;
        struct {
            const struct ts_abi *abi;
            struct ts_registers registers;
            struct ts_table snapshot;
        };
    };

    /* For whoever submits it. */
    struct ts_thread *thread;
    struct ts_stand_in *stand_in;
    bool looked_deep, hole_mended;

    /* The result. */
    struct ts_unwound unwound;
    uint32_t stack;

    GList link;
    size_t capacity;
    _Alignas(uint64_t) uint8_t bytes[];
};

struct ts_unwinders;

struct ts_unwinders *ts_unwinders_create(struct ts_samples *samples);

/* For both, every job must have been released. The first ends the threads and frees their memory.
 */
void ts_unwinders_retire(struct ts_unwinders *pool);
void ts_unwinders_destroy(struct ts_unwinders *pool);

/* A zeroed job with room for `size` bytes, or NULL if the unwinders are too far behind. */
struct ts_job *ts_unwinders_new_job(struct ts_unwinders *pool, size_t size);
void ts_unwinders_release(struct ts_unwinders *pool, struct ts_job *job);

/* Has the memory for such a job ready, so that a stopped thread need not wait for its pages. */
void ts_unwinders_stock(struct ts_unwinders *pool, size_t size);

/* A job in place starts at once, and the others in batches, with ts_unwinders_start. */
void ts_unwinders_submit(struct ts_unwinders *pool, struct ts_job *job);
void ts_unwinders_start(struct ts_unwinders *pool, int64_t now);

/* Readable when a job is done that cannot wait: one in place, or one whose copy failed. Reading 8
 * bytes resets it. */
int ts_unwinders_descriptor(const struct ts_unwinders *pool);

/* A job that is done, or NULL. With `wait`, NULL only if no job is left. */
struct ts_job *ts_unwinders_take_done(struct ts_unwinders *pool, bool wait);
