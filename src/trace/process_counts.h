/* The counters of all the threads of one address space. */
#pragma once

#include "trace/totals.h"

/* One thread's counters, and how much of them has been dumped or zeroed. */
struct ts_thread_counts {
    const struct ts_counters *counters;
    struct ts_totals taken;
};

/* The threads of one address space. Each has the number that its place here gives, from 1. */
struct ts_process_counts {
    struct ts_counted_process process;
    const struct ts_code_table *code;
    const struct ts_arc_table *table;
    GArray *threads; /* struct ts_thread_counts */
};

void ts_process_counts_init(struct ts_process_counts *counts, struct ts_counted_process process,
                            const struct ts_code_table *code, const struct ts_arc_table *table);
void ts_process_counts_deinit(struct ts_process_counts *counts);
void ts_process_counts_add_thread(struct ts_process_counts *counts,
                                  const struct ts_counters *counters);
void ts_process_counts_zero(struct ts_process_counts *counts);
struct ts_thread_counts *ts_thread_counts_at(const struct ts_process_counts *counts,
                                             unsigned index);
