/* Arenas for the core, in address space that costs nothing until it is used. */
#pragma once

#include "core/base/arena.h"

/* The pair that a thread's struct ts_code objects share. */
struct ts_arenas {
    struct ts_arena cache, scratch;
};

/* Ends the program, as g_malloc does, if there is no address space. */
void ts_arenas_init(struct ts_arenas *arenas);
void ts_arenas_deinit(struct ts_arenas *arenas);
