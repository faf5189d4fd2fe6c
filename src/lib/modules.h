/* The modules of this process, found without the loader's lock. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct ts_loaded {
    uintptr_t start, end; /* Of all its segments. */
    uintptr_t bias;
    const ElfW(Phdr) * headers;
    unsigned header_count;
    const char *path; /* NULL for the main program. */
    /* 0 for a module that is never unloaded. Otherwise it tells this one from any other that is
     * loaded at the same address before or after. */
    uintptr_t fingerprint;
};

bool ts_loaded_at(uintptr_t address, struct ts_loaded *out);
