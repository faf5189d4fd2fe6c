/* Names for a printed backtrace, from the symbol tables of modules and of their files. */
#pragma once

#include "lib/analyser.h"

/* Start with `arena` set and all else zero. */
struct ts_namer {
    struct ts_arena *arena;
    struct ts_named_module *modules;
};

struct ts_naming {
    const char *path;
    const char *function; /* NULL if no symbol covers the address. */
    uint64_t start;       /* Of the function, as a running address. */
};

/* `address` is a running one. `entry` is that of its function in the image, or 0. */
struct ts_naming ts_namer_name(struct ts_namer *namer, const struct ts_module *module,
                               uint64_t address, uint64_t entry);

void ts_namer_deinit(struct ts_namer *namer);
