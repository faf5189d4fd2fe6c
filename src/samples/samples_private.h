/* What the thread that follows processes shares with the collectors. */
#pragma once

#include "profile/profile.h"
#include "runtimes/jit_names.h"
#include "samples/samples.h"
#include "space/walker.h"
#include "symbols/kallsyms.h"

#define TS_VDSO "[vdso]"

/* A thread from its start or exec to its end. It is an atomic rc box. */
struct ts_followed_thread {
    int32_t pid, tid;
    struct ts_followed_process *process; /* Only for the thread that follows processes. */
    /* These are under the profile's lock. */
    char *name, *process_name;
    char *command;              /* Its process's: a GRefString, or NULL. */
    uint32_t index, generation; /* In the profile of that generation. It is 0 until a sample. */
};

struct ts_task {
    struct ts_followed_thread *thread;
    const struct ts_abi *machine;
    struct ts_mappings *mappings;
    struct ts_jit_names *jit_names; /* NULL if the process has written no code. */
};

/* A location whose name is ours to give: in the kernel, in a missing file or in JIT code. */
struct ts_named_address {
    uint64_t address;
    uint32_t module;
    uint32_t location;
};

/* JIT code that had no name when it was sampled. A JVM writes its names as it exits. */
struct ts_unnamed_code {
    struct ts_jit_names *names;
    uint64_t address;
    uint32_t location;
};

struct ts_file_module {
    const struct ts_mapped_file *file; /* NULL until a stack has passed through it. */
    uint32_t module;
};

struct ts_samples {
    bool live;
    char *kallsyms_path, *sysroot;
    const struct ts_abi *abi;
    struct ts_shared_analysis *analysis;

    /* For the thread that follows processes. */
    struct ts_mapped_files *files;
    GHashTable *processes, *threads; /* By id. */
    GHashTable *build_ids;           /* By path. */
    GQueue ended;                    /* Threads that may still have samples to come. */
    char *kernel_anchor;             /* A symbol, and where the recorded kernel had it. */
    uint64_t kernel_anchor_address;
    bool has_tasks; /* Collectors may be reading the anchor. */

    gsize kallsyms_read;
    struct ts_kallsyms *kallsyms;
    uint64_t kernel_shift; /* From the recording's addresses to those in `kallsyms`. */
    char *kallsyms_problem;

    GMutex lock; /* Over all that follows. */
    struct ts_profile *profile;
    uint32_t generation; /* Counts the profiles, from 1. */
    uint32_t folds;      /* How often the nodes have been renumbered. */
    uint64_t origin;
    struct ts_mappings *kernel_modules; /* Of a recording. Each has a file, for its path. */
    GArray *file_modules;               /* struct ts_file_module, by the file's index */
    unsigned unread_files;              /* Those of them that have no binary. */
    TS_INTERNED(struct ts_named_address) named;
    GArray *unnamed; /* struct ts_unnamed_code */
};

/* In processes.c. */
void ts_processes_init(struct ts_samples *samples);
void ts_processes_deinit(struct ts_samples *samples);

/* Reads the kernel's names, if no thread has yet. Adding a stack with kernel frames waits for it.
 */
void ts_samples_want_kernel_names(struct ts_samples *samples);

/* Locations for frames, in locations.c. They are called under the lock. */

uint32_t ts_samples_kernel_location(struct ts_samples *samples, uint64_t address);
uint32_t ts_samples_user_location(struct ts_samples *samples, struct ts_walker *walker,
                                  const struct ts_task *task, const struct ts_walked_frame *frame);
/* Takes back the binaries whose files have been written over. */
void ts_samples_settle_modules(struct ts_samples *samples);
/* Gives JIT code the names that have come since it was sampled. */
void ts_samples_name_late_code(struct ts_samples *samples);
