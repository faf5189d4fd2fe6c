/* Where binaries and their debug files are looked for. For this folder only. */
#pragma once

#include "symbols/elf_file.h"

struct ts_search_options {
    const char *sysroot; /* Or NULL. */
    bool offline;        /* Do not ask debuginfod. */
};

/* Whether the user has named a debuginfod server. */
bool ts_debuginfod_is_set(void);

/* As ts_binary_find. */
struct ts_elf_file *ts_find_file(const char *path, const struct ts_build_id *build_id,
                                 const struct ts_abi *abi, const struct ts_search_options *options,
                                 GError **error);

/* The separate debug file of `file`, and the file that dwz moved shared DWARF to. Or NULL. */
struct ts_elf_file *ts_find_debug_file(struct ts_elf_file *file,
                                       const struct ts_search_options *options);
struct ts_elf_file *ts_find_shared_debug_file(struct ts_elf_file *file,
                                              const struct ts_search_options *options);
