/* Runs numbered jobs on several threads, and takes in their results in order. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct ts_jobs {
    void *context;
    size_t count;
    size_t batch;     /* How many jobs a thread takes at a time. */
    unsigned threads; /* The caller's is one of them. */

    /* Optional: make and release what another thread works with. The caller's has `state`. */
    void *state;
    void *(*start)(void *context);
    void (*finish)(void *context, void *state);

    void *(*run)(void *context, void *state, size_t index);  /* On any thread. */
    void (*take)(void *context, size_t index, void *result); /* On the caller's. */
};

void ts_run_jobs(const struct ts_jobs *jobs);

/* How many threads to analyse code on: one for each processor, as far as there is address space
 * for their arenas, and at most `worthwhile`. */
unsigned ts_analysis_threads(size_t worthwhile);

/* How many to share among files: 1 if there are so few that each had better have all the threads.
 */
unsigned ts_threads_among(size_t files);

/* A stream for a job's output. Once it is closed, `*text` is a string for free(). */
FILE *ts_memory_stream(char **text);
