/* One thing that a profile counts, and its amounts. */
#pragma once

#include "base/intern.h"
#include "core/base/arena.h"

#include <stdbool.h>

#define TS_MAX_TOTAL (UINT64_C(1) << 62) /* Of amounts or calls. Readers refuse more. */
enum { TS_MAX_METRICS = 1024 };

#define TS_NANOSECONDS "nanoseconds"
#define TS_SAMPLES "samples"

/* An amount for each row of one of the profile's tables. Rows from `count` on have 0. */
struct ts_column {
    uint64_t *items;
    uint32_t count;
};

/* A part of a node's weight, and when it came about. Several entries may have one slot and node. */
struct ts_log_entry {
    union {
        uint64_t key; /* Orders by node, then slot. */
        /* The slot, times the profile's slot_ns, is the time since the run began. */
        struct {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
            uint32_t slot, node;
#else
            uint32_t node, slot;
#endif
        };
    };
    uint64_t amount;
};

struct ts_metric {
    const char *name; /* "cpu", "wall", a perf event's, Callgrind's "Ir", or a file's own. */
    /* Of the amounts: TS_NANOSECONDS, TS_SAMPLES, "instructions", "bytes", "page-faults". */
    const char *unit;
    /* What one sample stands for, or 0. In nanoseconds if the unit is TS_SAMPLES, and otherwise in
     * the unit. */
    uint64_t period;
    bool is_derived; /* Worked out from the others, so files do not hold it. */

    struct ts_column weights; /* By node: of the stacks that end there. */
    struct ts_column costs;   /* By cost: of that instruction itself. */
    /* By arc: of the calls that opened the callee's outermost activation. */
    struct ts_column arcs;
    TS_LIST(struct ts_log_entry) log; /* In no order. Weight of no known time has no entry. */
};

void ts_metric_deinit(struct ts_metric *metric);

static inline uint64_t ts_column_at(const struct ts_column *column, uint32_t row)
{
    return row < column->count ? column->items[row] : 0;
}

void ts_column_grow(struct ts_column *column, uint32_t row);

static inline void ts_column_add(struct ts_column *column, uint32_t row, uint64_t amount)
{
    if (!amount)
        return;
    if (row >= column->count)
        ts_column_grow(column, row);
    column->items[row] += amount;
}

uint64_t ts_column_sum(const struct ts_column *column);

/* Adds each row of `from` to the row map[row] of `into`, unless that is TS_NONE. */
void ts_column_add_mapped(struct ts_column *into, const struct ts_column *from,
                          const uint32_t *map);

/* Moves each row to map[row], or drops it if that is TS_NONE. */
void ts_column_remap(struct ts_column *column, const uint32_t *map);

void ts_column_clear(struct ts_column *column);

/* The time that an amount of 1 stands for, or 0 if the metric is no time. */
uint64_t ts_metric_unit_ns(const struct ts_metric *metric);

/* The time of a sample if the amounts are samples, and otherwise 0. */
static inline uint64_t ts_metric_period_ns(const struct ts_metric *metric)
{
    return strcmp(metric->unit, TS_SAMPLES) ? 0 : metric->period;
}
