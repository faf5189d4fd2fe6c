/* The core, set up to look at this process. An analyser serves one call at a time, so a call claims
 * one from a pool, and never waits for one. */
#pragma once

#include "core/unwind/unwind.h"
#include "lib/modules.h"

/* What a struct ts_module's `owner` is. */
struct ts_known_module {
    struct ts_module module;
    struct ts_loaded loaded; /* With no headers, it is a signal trampoline outside any module. */
    struct ts_image image;
    struct ts_code code;
    struct ts_map functions; /* From an address to its struct truestack_function. */
    struct ts_map names;     /* From an address to its struct ts_symbol. */
    uint64_t checked;        /* The latest job in which it was seen to be loaded still. */
    struct ts_known_module *next;
};

struct ts_analyser {
    struct ts_space space;
    struct ts_arena cache, scratch;

    /* Private. */
    struct ts_known_module *modules;
    uint64_t job;
    struct ts_range readable; /* Off the thread's own stack, the page that was last probed. */
    size_t size;
};

/* Runs `job` with an analyser, on the analyser's own stack, with all signals blocked. If it returns
 * false because the cache is full, it is run once more with an empty one. Keeps errno. False if
 * there was no memory for it. */
bool ts_with_analyser(bool (*job)(struct ts_analyser *analyser, void *context), void *context);

/* Sets a little address space aside, for a call that comes when the process has run out of it. */
void ts_analyser_reserve(void);
