/* The files that programs have mapped. Each is opened when a stack first passes through it. One
 * thread at a time adds files, and any number may open them. */
#pragma once

#include "process/maps.h"
#include "symbols/binary.h"

struct ts_mapped_files;
struct ts_runtime;

struct ts_mapped_file {
    uint32_t index; /* Files are numbered from 0. */
    char *path;     /* As the program saw it. */
    struct ts_build_id build_id;

    /* Set by ts_mapped_file_open. */
    struct ts_binary *binary;
    char *problem;   /* Why there is no binary. */
    bool is_loader;  /* It is the dynamic linker. */
    bool is_foreign; /* It is no ELF file, so its code is read from memory, as generated code is. */
    const struct ts_runtime *runtime; /* The one whose own code it has, or NULL. */
    /* If the file is a zip archive: the path of the member that is mapped, and where it starts. */
    char *member_path;
    uint64_t member_offset;

    /* Private. */
    struct ts_mapped_files *owner;
    gsize opened;
    const struct ts_abi *abi;
    int descriptor, pid;
    struct ts_process_mapping place; /* Where `pid` mapped it, for want of a descriptor. */
    char *root;
    int64_t size, modified_us; /* When it was first seen. */
    GBytes *copy;
};

/* `sysroot` may be NULL. */
struct ts_mapped_files *ts_mapped_files_create(const char *sysroot);
void ts_mapped_files_destroy(struct ts_mapped_files *files);

/* Opening a file then does only what unwinding needs. It loads no DWARF, and for a live process it
 * never waits for debuginfod: see ts_binary_for_naming. */
void ts_mapped_files_stay_offline(struct ts_mapped_files *files);

/* The recording was made on this machine, by this time since 1970. A file with no known build-id
 * that has been written since is not used. */
void ts_mapped_files_recorded_by(struct ts_mapped_files *files, int64_t time_us);

/* Whether a mapping of this name is a file or the vDSO, and not memory that a program wrote. */
bool ts_path_has_binary(const char *path);

/* Whether it may hold code that a program wrote. A stack or a heap may be executable too, but an
 * address there is more likely junk. */
bool ts_path_may_be_generated(const char *path);

/* A file that a recording or a core file names. `build_id` and `abi` may be NULL. */
struct ts_mapped_file *ts_mapped_files_recorded(struct ts_mapped_files *files, const char *path,
                                                const struct ts_build_id *build_id,
                                                const struct ts_abi *abi);

/* The same for a mapping of it, whose offset chooses among the members of a zip file. */
struct ts_mapped_file *ts_mapped_files_recorded_at(struct ts_mapped_files *files, const char *path,
                                                   uint64_t offset,
                                                   const struct ts_build_id *build_id,
                                                   const struct ts_abi *abi);

/* The very file that a running process has mapped. It stays in reach when the process has gone. */
struct ts_mapped_file *ts_mapped_files_live(struct ts_mapped_files *files, int pid,
                                            const struct ts_process_mapping *mapping);

/* The same for a mapping that was made `age_us` ago. A file written since then cannot be had. */
struct ts_mapped_file *ts_mapped_files_live_since(struct ts_mapped_files *files, int pid,
                                                  const struct ts_process_mapping *mapping,
                                                  int64_t age_us);

/* How often a file had been deleted or written over by the time that we heard of its mapping. */
unsigned ts_mapped_files_missed(const struct ts_mapped_files *files);

/* A file that the caller has opened, and now gives up. */
struct ts_mapped_file *ts_mapped_files_adopt(struct ts_mapped_files *files, const char *path,
                                             struct ts_binary *binary);

/* NULL if it cannot be had. */
struct ts_binary *ts_mapped_file_open(struct ts_mapped_file *file);

/* Opens it, and does as ts_binary_bias for a mapping of it. */
bool ts_mapped_file_bias(struct ts_mapped_file *file, uint64_t start, uint64_t size,
                         uint64_t offset, uint64_t *out);

/* We keep our own copies of live files, but not of the system's, nor past 64 MB. If such a file has
 * been written over since it was opened, this says so, and its binary's bytes are not to be used.
 */
char *ts_mapped_file_damage(const struct ts_mapped_file *file);
