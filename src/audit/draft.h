/* One attempt at the directives for a source. */
#pragma once

#include "audit/source_map.h"

/* What can be left out of an attempt, for the whole file or for one function. */
enum ts_draft_part {
    TS_DRAFT_TYPES = 1,
    TS_DRAFT_EXIDX = 2,
    TS_DRAFT_REWRITES = 4, /* Changes to the tables that the source has. */
    TS_DRAFT_CFI = 8,
};

struct ts_draft_request {
    const struct ts_source_map *map;
    struct ts_subject *subject; /* Of map->binary. */
    unsigned left_out;
    GHashTable *left_out_of; /* ts_draft_key of a function -> its parts to leave out. */
};

struct ts_draft {
    GString *text, *notes;
    size_t described, sized; /* How many functions got tables, and .type or .size. */
};

/* The same for a function in any object that has the same code. */
static inline void *ts_draft_key(const struct ts_subject *subject,
                                 const struct ts_function *function)
{
    return GSIZE_TO_POINTER(function->entry.address - subject->image->segments[0].address);
}

void ts_draft_init(struct ts_draft *draft, const struct ts_draft_request *request);
void ts_draft_deinit(struct ts_draft *draft);
