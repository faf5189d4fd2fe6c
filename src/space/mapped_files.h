/* The files that programs have mapped. Each is opened when a stack first passes through it. One
 * thread at a time adds files, and any number may open them. */
#pragma once

#include "process/maps.h"
#include "symbols/binary.h"

struct ts_mapped_files;

struct ts_mapped_file {
    uint32_t index; /* Files are numbered from 0. */
    char *path;     /* As the program saw it. */
    struct ts_build_id build_id;

    /* Set by ts_mapped_file_open. */
    struct ts_binary *binary;
    char *problem;  /* Why there is no binary. */
    bool is_loader; /* It is the dynamic linker. */
    bool has_v8;

    /* Private. */
    struct ts_mapped_files *owner;
    gsize opened;
    const struct ts_abi *abi;
    int descriptor, pid;
    struct ts_process_mapping place; /* Where `pid` mapped it, for want of a descriptor. */
    char *root;
};

/* `sysroot` may be NULL. */
struct ts_mapped_files *ts_mapped_files_create(const char *sysroot);
void ts_mapped_files_destroy(struct ts_mapped_files *files);

/* Whether a mapping of this name is a file or the vDSO, and not memory that a program wrote. */
bool ts_path_has_binary(const char *path);

/* Whether it may hold code that a program wrote. A stack or a heap may be executable too, but an
 * address there is more likely junk. */
bool ts_path_may_be_generated(const char *path);

/* A file that a recording or a core file names. `build_id` and `abi` may be NULL. */
struct ts_mapped_file *ts_mapped_files_recorded(struct ts_mapped_files *files, const char *path,
                                                const struct ts_build_id *build_id,
                                                const struct ts_abi *abi);

/* The path by which we see the root of a live process. NULL if it sees the files that we do. */
char *ts_root_if_other(int pid);

/* The very file that a running process has mapped. It stays in reach when the process has gone. */
struct ts_mapped_file *ts_mapped_files_live(struct ts_mapped_files *files, int pid,
                                            const struct ts_process_mapping *mapping);

/* A file that the caller has opened, and now gives up. */
struct ts_mapped_file *ts_mapped_files_adopt(struct ts_mapped_files *files, const char *path,
                                             struct ts_binary *binary);

/* NULL if it cannot be had. */
struct ts_binary *ts_mapped_file_open(struct ts_mapped_file *file);
