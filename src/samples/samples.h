/* The processes that samples come from, and the profile that they go into.
 *
 * One thread at a time tells a struct ts_samples what the processes do, in time order with the
 * samples that it submits to the unwinders (unwinders.h). */
#pragma once

#include <glib.h>

#include "samples/sample.h"

struct ts_binary;
struct ts_build_id;
struct ts_kallsyms;
struct ts_profile;
struct ts_samples;

struct ts_samples_options {
    /* The processes are running here. Their files are opened through /proc as they are mapped, and
     * the vDSO and the kernel's names are this machine's. */
    bool live;
    const char *sysroot;              /* Optional. */
    const char *kallsyms;             /* Optional. */
    struct ts_kallsyms *kernel_names; /* Optional, and taken over. Nothing is read then. */
};

/* Stacks go into `profile`, which stays the caller's and must outlive this. */
struct ts_samples *ts_samples_create(const struct ts_samples_options *options,
                                     struct ts_profile *profile);
void ts_samples_destroy(struct ts_samples *samples);

/* Later samples go into `profile`, and what is known of the code is kept. No sample may be under
 * way, and the contexts of earlier ones mean nothing any more. */
void ts_samples_switch_profile(struct ts_samples *samples, struct ts_profile *profile);

/* The time, on the samples' clock, at which the profile's run began. */
void ts_samples_set_origin(struct ts_samples *samples, uint64_t time);

/* Takes in MMAP, MMAP2, COMM (exec too), FORK, EXIT, LOST and LOST_SAMPLES, and ignores the rest.
 * A live event wants mmap2, comm, comm_exec, task, sample_id_all and CLOCK_MONOTONIC. */
void ts_samples_note(struct ts_samples *samples, const struct ts_perf_record *record);

/* For a recording, before its mappings: the ABI of its machine's widest programs. */
void ts_samples_set_machine(struct ts_samples *samples, const struct ts_abi *abi);

/* For a recording, before its mappings: it was made under the kernel that is running here, and
 * ended by `time_us` since 1970, unless that is 0. */
void ts_samples_recorded_here(struct ts_samples *samples, int64_t time_us);

/* For a recording, before its mappings: the build-id that the file at `path` had. */
void ts_samples_expect_file(struct ts_samples *samples, const char *path,
                            const struct ts_build_id *build_id);

/* For a target with no loader: gives a process the code of `binary`, at its own addresses. It takes
 * over the binary. */
void ts_samples_add_file(struct ts_samples *samples, int pid, struct ts_binary *binary);

/* For a thread that no record names. */
void ts_samples_name_thread(struct ts_samples *samples, int pid, int tid, const char *name);

/* Takes a live process's mappings and thread names afresh from /proc: on attaching, after lost
 * records, and where there are no records at all. */
bool ts_samples_adopt(struct ts_samples *samples, int pid, GError **error);

/* As ts_mapped_files_missed. */
unsigned ts_samples_missed_files(const struct ts_samples *samples);

/* Never NULL. Release it, from any thread, before `samples` is destroyed. */
struct ts_task *ts_samples_task(struct ts_samples *samples, int pid, int tid);
void ts_task_release(struct ts_task *task);

/* The executable mapping (mappings.h) that holds `address`, or NULL. */
const struct ts_mapping *ts_task_mapping(const struct ts_task *task, uint64_t address);

/* Brings the profile up to date with every stack added so far, and keeps collectors from changing
 * it until ts_samples_unlock_profile. Read or write the profile only between the two. Its notes
 * then name the files that were needed and not found, and its modules borrow binaries from
 * `samples`. */
void ts_samples_lock_profile(struct ts_samples *samples);
void ts_samples_unlock_profile(struct ts_samples *samples);

/* Sets the time, amount and payload from a SAMPLE record, whose bytes it then points into. */
void ts_sample_from_record(struct ts_sample *sample, const struct ts_perf_record *record);

/* Adds to the calling context of a sample with `keep`, under a leaf `marker` unless that is NULL.
 * The sample's own marker is no part of its context. Any thread may call these two. */
void ts_samples_add_to(struct ts_samples *samples, uint32_t context, const char *marker,
                       uint32_t metric, uint64_t time, uint64_t amount);
void ts_samples_release(struct ts_samples *samples, uint32_t context);
