/* The profile that a recording fills, and its files. With --every there is one after another. */
#pragma once

#include "record/recorder.h"
#include "record/saver.h"

struct ts_kallsyms;

struct ts_profiles {
    struct ts_recorder *recorder;
    char *command; /* What is being recorded, in words. */
    struct ts_profile *profile;
    struct ts_results *results, *earlier_results;
    uint64_t began, next_part;
    struct ts_saver saver;
};

/* Opens the files and makes the recorder's `samples` and `unwinders`. Takes over `command` and
 * `kernel_names`, which may be NULL. Call ts_profiles_deinit whether or not this succeeds. */
bool ts_profiles_init(struct ts_profiles *profiles, struct ts_recorder *recorder, char *command,
                      struct ts_kallsyms *kernel_names, GError **error);
void ts_profiles_deinit(struct ts_profiles *profiles);

/* The recording starts now. */
void ts_profiles_start(struct ts_profiles *profiles);

/* After each round: updates the files or starts the next ones, if that is due. */
void ts_profiles_tick(struct ts_profiles *profiles);

/* How long the next tick can wait. */
uint64_t ts_profiles_patience(const struct ts_profiles *profiles);

/* When the saver is done with anything but the last profile. A failure is a warning: a disk that is
 * full now may not be for the next file. */
void ts_profiles_join(struct ts_profiles *profiles);

/* Has the sources add all that they hold back. Call it when they have stopped, before the next. */
void ts_profiles_flush(struct ts_profiles *profiles);

/* Starts to write the last profile, with the summary. The saver must not be busy. */
void ts_profiles_close(struct ts_profiles *profiles);

/* `path` with a time before its ending, as --every names its files. */
char *ts_path_with_time(const char *path, int64_t microseconds_since_1970);
