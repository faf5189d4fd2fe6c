/* From the counts of one program to a profile. The program could write to its ledger and tallies,
 * or was killed as it did so, so nothing in them is trusted. */
#pragma once

#include "profile/profile.h"
#include "trace/catalog.h"

/* The sum of any number of tallies. */
struct ts_totals {
    const struct ts_ledger *ledger;
    struct ts_ledger_limits limits; /* Our own copy: the sizes that are really mapped. */
    GArray *cells;                  /* uint64_t */
};

void ts_totals_init(struct ts_totals *totals, const struct ts_ledger *ledger,
                    const struct ts_ledger_limits *limits);
void ts_totals_deinit(struct ts_totals *totals);

/* Adds a tally as if its thread had finished now. It does not use the tally's clock. */
void ts_totals_add(struct ts_totals *totals, const struct ts_tally *tally);

/* Takes a running thread's counts so far away, which is how counts are zeroed. */
void ts_totals_subtract(struct ts_totals *totals, const struct ts_tally *tally);

/* Adds costs, arcs and contexts. `name` is the process's. The profile borrows the catalog's
 * binaries. Fails if the ledger overflowed or is damaged. */
bool ts_totals_to_profile(const struct ts_totals *totals, struct ts_catalog *catalog, uint32_t pid,
                          const char *name, struct ts_profile *profile, GError **error);
