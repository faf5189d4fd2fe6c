#include "trace/process_counts.h"

static void clear_thread_counts(void *thread)
{
    ts_totals_deinit(&((struct ts_thread_counts *)thread)->taken);
}

void ts_process_counts_init(struct ts_process_counts *counts, struct ts_counted_process process,
                            const struct ts_code_table *code, const struct ts_arc_table *table)
{
    *counts = (struct ts_process_counts){
        process, code, table, g_array_new(false, false, sizeof(struct ts_thread_counts))};
    g_array_set_clear_func(counts->threads, clear_thread_counts);
}

void ts_process_counts_deinit(struct ts_process_counts *counts)
{
    g_array_unref(counts->threads);
}

void ts_process_counts_add_thread(struct ts_process_counts *counts,
                                  const struct ts_counters *counters)
{
    struct ts_thread_counts thread = {.counters = counters};
    ts_totals_init(&thread.taken, counts->code, counts->table);
    g_array_append_val(counts->threads, thread);
}

struct ts_thread_counts *ts_thread_counts_at(const struct ts_process_counts *counts, unsigned index)
{
    return &g_array_index(counts->threads, struct ts_thread_counts, index);
}

void ts_process_counts_zero(struct ts_process_counts *counts)
{
    for (unsigned i = 0; i < counts->threads->len; i++)
        ts_totals_set(&ts_thread_counts_at(counts, i)->taken,
                      ts_thread_counts_at(counts, i)->counters);
}
