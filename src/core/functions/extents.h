/* Which function an address belongs to, from symbols, unwind tables and the code itself. */
#pragma once

#include "core/functions/boundaries.h"
#include "core/functions/pieces.h"

struct ts_function {
    struct ts_place entry;
    struct ts_range body; /* The part that holds the entry. */
    struct ts_range part; /* The part that holds the address asked about. */
    uint8_t source;       /* enum ts_function_source */
    /* Something shows that the entry is one: a typed symbol, a table row in the entry state, a
     * call, or code that builds a frame or returns as a function does. Otherwise it is only where
     * unclaimed code begins. */
    bool certain;
    bool among_data; /* It follows data, and nothing is seen to lead to it. It may be more data. */
    bool stub;       /* The linker made it: a PLT entry, or a veneer. */
};

/* Looks at no more code than it needs to, and remembers what it finds. For a cold part, `entry` is
 * its parent's where that can be found; where not, it is the part's start and is not certain. */
bool ts_function_at(struct ts_code *code, uint64_t address, struct ts_function *out);

/* Looks at all the calls in the image, which later questions then know of. False if an arena is
 * full, as for the next two. */
bool ts_search_whole_image(struct ts_code *code);

/* Lets several threads go through parts of one image after a single search for its calls and jumps.
 * Each `code` must be new, and must not outlive `prepared`. */
bool ts_prepare_shared_search(struct ts_code *code);
bool ts_share_search(struct ts_code *code, const struct ts_code *prepared);

/* Goes through every part of every function, by address. Start with `cursor` at 0, or wherever the
 * first part may start. It searches the whole image first. */
bool ts_function_next(struct ts_code *code, uint64_t *cursor, struct ts_function *out);
