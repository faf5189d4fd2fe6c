/* What `record` and `trace` leave behind: their files, and the summary on standard error. */
#pragma once

#include "formats/options.h"

#include <stdio.h>

enum ts_result_parts {
    TS_RESULT_STACKS = 1, /* truestack.pb.gz */
    TS_RESULT_GRAPH = 2,  /* truestack.callgrind */
};

struct ts_results;

/* Opens the outputs. Call it before the run, so that a path that cannot be written fails early.
 * If `path` is NULL they are truestack.html and the file of each of `parts`. Otherwise there is
 * that one file, in the format of its ending, or else as pprof if `parts` has stacks and as a
 * Callgrind file if not. */
struct ts_results *ts_results_create(const char *path, unsigned parts, GError **error);

/* Where the summary goes: standard error unless this says otherwise. NULL is nowhere. */
void ts_results_set_log(struct ts_results *results, FILE *log);

/* Fails if `output` is the file that `program` runs, which is looked for in PATH as a shell does.
 */
bool ts_check_not_program(const char *output, const char *program, GError **error);

/* The same, for each of the results' files. */
bool ts_results_check_program(const struct ts_results *results, const char *program,
                              GError **error);

/* Names the profile (ts_profile_name), writes the files and prints the summary (summary.h) and
 * where the files are. `sysroot` may be NULL. */
bool ts_results_write(struct ts_results *results, struct ts_profile *profile, const char *sysroot,
                      GError **error);

/* Writes a named profile to the files that are regular ones, with no summary or source text. It may
 * be repeated while a run goes on. A large page is left for the end, if there is another file. */
bool ts_results_save(const struct ts_results *results, struct ts_profile *profile, GError **error);

/* Leaves no trace of files that were not written. Takes NULL. */
void ts_results_destroy(struct ts_results *results);

typedef struct ts_results ts_results;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_results, ts_results_destroy)
