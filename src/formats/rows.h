/* Which rows a table shows, and in what order: --by, --sort, --top and --min-percent. */
#pragma once

#include "formats/options.h"
#include "profile/graph.h"

/* Sorts the ranking, in the order `usual` unless the options name another, and moves the functions
 * that are shown to its front. Returns how many those are. */
uint32_t ts_choose_functions(struct ts_graph *graph, const struct ts_write_options *options,
                             enum ts_order usual);

/* Likewise. */
uint32_t ts_choose_groups(struct ts_groups *groups, uint64_t total,
                          const struct ts_write_options *options);

/* Such as "parse.c:12", "libc.so.6" or "worker-4711/4713". The caller frees it. */
char *ts_group_label(const struct ts_profile *profile, enum ts_grouping by,
                     const struct ts_group *group);
