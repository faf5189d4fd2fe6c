/* One image and all that has been learnt about it. Analysis is lazy, so queries change it: use it
 * from one thread at a time. Any number may share an image, and a thread's may share arenas. */
#pragma once

#include "core/base/map.h"
#include "core/image/image.h"

struct ts_walked;

/* Lets the threads that analyse one image use each other's walks, which never change. Their cache
 * arenas must then all last as long as any of them is used. */
struct ts_exchange {
    const struct ts_walked *(*get)(struct ts_exchange *exchange, uint64_t key); /* Or NULL. */
    void (*put)(struct ts_exchange *exchange, uint64_t key, const struct ts_walked *walked);
};

struct ts_code {
    const struct ts_image *image;
    struct ts_arena *cache;   /* Holds what is learnt. To start afresh, empty it and init again. */
    struct ts_arena *scratch; /* Working memory. Each query releases what it took. */

    struct ts_exchange *exchange; /* Optional. */

    struct ts_tables *tables;   /* The index of the unwind tables. */
    struct ts_extents *extents; /* Private to the search for functions. */
    struct ts_map sites, functions, summaries, routines, rules, routes;
    uint8_t search_nesting, walk_nesting; /* Callees under way: these bound the use of stack. */
};

static inline void ts_code_init(struct ts_code *code, const struct ts_image *image,
                                struct ts_arena *cache, struct ts_arena *scratch)
{
    *code = (struct ts_code){.image = image, .cache = cache, .scratch = scratch};
}
