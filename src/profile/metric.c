#include "profile/metric.h"

#include <glib.h>

void ts_metric_deinit(struct ts_metric *metric)
{
    ts_column_clear(&metric->weights);
    ts_column_clear(&metric->costs);
    ts_column_clear(&metric->arcs);
    g_free(metric->log.items);
}

void ts_column_grow(struct ts_column *column, uint32_t row)
{
    uint32_t count = MAX(row + 1, column->count + column->count / 2);
    column->items = g_renew(uint64_t, column->items, count);
    memset(column->items + column->count, 0, (count - column->count) * sizeof *column->items);
    column->count = count;
}

uint64_t ts_column_sum(const struct ts_column *column)
{
    uint64_t sum = 0;
    for (uint32_t row = 0; row < column->count; row++)
        sum += column->items[row];
    return sum;
}

void ts_column_add_mapped(struct ts_column *into, const struct ts_column *from, const uint32_t *map)
{
    for (uint32_t row = 0; row < from->count; row++)
        if (from->items[row] && map[row] != TS_NONE)
            ts_column_add(into, map[row], from->items[row]);
}

void ts_column_remap(struct ts_column *column, const uint32_t *map)
{
    struct ts_column old = *column;
    *column = (struct ts_column){0};
    ts_column_add_mapped(column, &old, map);
    ts_column_clear(&old);
}

void ts_column_clear(struct ts_column *column)
{
    g_free(column->items);
    *column = (struct ts_column){0};
}

uint64_t ts_metric_unit_ns(const struct ts_metric *metric)
{
    return g_str_equal(metric->unit, TS_NANOSECONDS) ? 1 : ts_metric_period_ns(metric);
}
