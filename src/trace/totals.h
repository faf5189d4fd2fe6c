/* From the counters of one address space to a profile. The program could write to them and to its
 * arc table, or was killed as it did so, so nothing in those is trusted. */
#pragma once

#include "core/calls/arc_table.h"
#include "profile/profile.h"
#include "trace/code_table.h"

/* A sum of counts. */
struct ts_totals {
    const struct ts_code_table *code;
    const struct ts_arc_table *table;
    GArray *code_cells, *table_cells; /* uint64_t, from the first cell of each range. */
};

void ts_totals_init(struct ts_totals *totals, const struct ts_code_table *code,
                    const struct ts_arc_table *table);
void ts_totals_deinit(struct ts_totals *totals);
typedef struct ts_totals ts_totals;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_totals, ts_totals_deinit)

/* Makes the totals those of these counters, as if their thread had finished now. */
void ts_totals_set(struct ts_totals *totals, const struct ts_counters *counters);

/* Adds what the counters have gained since they were `taken`, which it may bring up to date. */
void ts_totals_add_since(struct ts_totals *totals, struct ts_totals *taken,
                         const struct ts_counters *counters, bool update);

/* Whose counts they are. */
struct ts_counted_process {
    uint32_t pid;
    const char *name, *command;
};

/* Adds costs, arcs, jumps and contexts. `kinds` gives the cost of each of the profile's metrics.
 * The profile borrows the functions' binaries. Fails, having added all that makes sense, if a table
 * overflowed or is damaged. With `skips_stubs`, the call graph has a PLT stub's cost at the call,
 * as Callgrind's does. */
bool ts_totals_to_profile(const struct ts_totals *totals, const struct ts_counted_process *process,
                          const uint8_t *kinds, bool skips_stubs, struct ts_profile *profile,
                          GError **error);
