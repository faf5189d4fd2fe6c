/* Writes a separate debug file: the sections of a binary without their bytes, and ours added. */
#pragma once

#include "base/error.h"
#include "core/image/elf.h"

struct ts_debug_symbol {
    uint64_t value, size;
    char *name;
    bool global;
};

/* `symbols` has the local ones first. */
GBytes *ts_debug_file_create(const struct ts_elf *original, const struct ts_abi *abi,
                             const GByteArray *debug_frame, const GArray *symbols);
