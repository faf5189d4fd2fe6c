/* The files of a trace, and its summary. Callgrind files may be split by process, by thread and
 * into parts, and are named as Callgrind names them. Every other file, and the summary, has the
 * whole. */
#pragma once

#include "formats/formats.h"
#include "trace/process_counts.h"

struct ts_output_choices {
    const char *output;         /* -o, or NULL. */
    const char *callgrind_file; /* With %p and %q{VAR}, or NULL. */
    const char *log_file;       /* Likewise. */
    const char *program;        /* No file may replace it. */
    bool quiet, stacks, separate_threads, skips_stubs;
    struct ts_write_options write;
};

/* Opens what files it can, so that a path that cannot be written fails before the run. It takes
 * `blank`, a profile with the run's description and a metric for each of `kinds`. */
struct ts_trace_outputs *ts_outputs_create(const struct ts_output_choices *choices,
                                           struct ts_profile *blank, const uint8_t *kinds,
                                           GError **error);
void ts_outputs_destroy(struct ts_trace_outputs *outputs);
typedef struct ts_trace_outputs ts_trace_outputs;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_trace_outputs, ts_outputs_destroy)

/* Adds a sentence to every file that is still to be written. */
void ts_outputs_note(struct ts_trace_outputs *outputs, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Takes an error, which marks those files as partial. The first is ts_outputs_finish's. */
void ts_outputs_fail(struct ts_trace_outputs *outputs, GError *error);

/* The command's own process, which comes before any counts. */
void ts_outputs_start(struct ts_trace_outputs *outputs, uint32_t pid);

/* Writes what has been counted since the last part or zeroing as a part. */
void ts_outputs_dump(struct ts_trace_outputs *outputs, struct ts_process_counts *counts,
                     const char *trigger);

/* Does what the options ask for on entering or leaving the function with this cell. */
void ts_outputs_trigger(struct ts_trace_outputs *outputs, struct ts_process_counts *counts,
                        uint32_t cell, bool entering);

/* Adds the rest, when the address space ends or is being saved. */
void ts_outputs_add(struct ts_trace_outputs *outputs, const struct ts_process_counts *counts);

/* Nothing more will be added for this process. */
void ts_outputs_end_process(struct ts_trace_outputs *outputs, uint32_t pid);

/* The files are brought up to date now and then, in case we are killed. Gives the microseconds
 * until that is due, for a run with so many blocks. */
int64_t ts_outputs_until_save(const struct ts_trace_outputs *outputs, size_t blocks);

/* What is added between these two, the counts of the running processes, is only for this save. */
void ts_outputs_begin_save(struct ts_trace_outputs *outputs);
void ts_outputs_end_save(struct ts_trace_outputs *outputs);

/* Writes the files and the summary. False after any failure, then or before. */
bool ts_outputs_finish(struct ts_trace_outputs *outputs, GError **error);
