/* The page's tables of numbers: its locations, stacks, call graph and each metric's amounts.
 * viewer/data.js reads them. */
#pragma once

#include "profile/profile.h"

#include <stdio.h>

/* The page holds only what has a cost, so it numbers things afresh. */
struct ts_numbering {
    GArray *listed;    /* uint32_t: the profile's index of each. */
    uint32_t *numbers; /* By the profile's index: the page's, plus one. 0 if it is not there. */
};

struct ts_page_contents {
    struct ts_numbering threads, locations, functions;
    TS_INTERNED(const char *) files;
};

/* With `all_threads`, even those with no cost keep their places. */
struct ts_page_contents ts_write_page_tables(const struct ts_profile *profile, bool all_threads,
                                             FILE *out);
void ts_page_contents_deinit(struct ts_page_contents *contents);

typedef struct ts_page_contents ts_page_contents;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_page_contents, ts_page_contents_deinit)

/* The profile's index of what the page calls `number`. */
static inline uint32_t ts_numbered(const struct ts_numbering *numbering, uint32_t number)
{
    return g_array_index(numbering->listed, uint32_t, number);
}
