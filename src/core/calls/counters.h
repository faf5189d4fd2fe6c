/* One thread's counts, laid out so that another process can read them after a crash.
 *
 * A cell is an offset into every thread's counters. The engine gives out those of its blocks and
 * functions, below `table_cells`, and the arc table gives out the rest. */
#pragma once

#include "core/base/bits.h"

/* Callgrind's events, in its order. A first-level miss is TS_MISS_STRIDE after its kind of access,
 * and a last-level miss as far again. A misprediction follows its kind of branch. */
enum ts_cost_kind {
    TS_COST_IR,
    TS_COST_DR,
    TS_COST_DW,
    TS_COST_I1MR,
    TS_COST_D1MR,
    TS_COST_D1MW,
    TS_COST_ILMR,
    TS_COST_DLMR,
    TS_COST_DLMW,
    TS_COST_BC,
    TS_COST_BCM,
    TS_COST_BI,
    TS_COST_BIM,
    TS_COST_KINDS,
};
enum { TS_MISS_STRIDE = TS_COST_I1MR - TS_COST_IR };

/* How a run's counts are laid out. Each process works from a copy of its own. */
struct ts_count_layout {
    uint32_t width;        /* The kinds of cost that are kept: 1, or TS_COST_KINDS. */
    uint32_t table_cells;  /* At most TS_MAX_FUNCTION_CELL. */
    uint32_t max_entries;  /* Of the arc table. */
    uint32_t bucket_count; /* Of the arc table: a power of two. */
    uint32_t max_contexts; /* 0 keeps no contexts. */
    uint32_t max_depth;    /* At most TS_MAX_CONTEXT_DEPTH. */
};
enum { TS_MAX_CONTEXT_DEPTH = UINT16_MAX - 1 };

/* A function's id is the cell of its struct ts_activation, plus any of these. */
enum ts_function_flag {
    TS_MAX_FUNCTION_CELL = (1 << 27) - 1,
    /* Hands its call on, so that the arc goes to the real callee. */
    TS_FUNCTION_STUB = 1 << 27,
    TS_FUNCTION_LOADER = 1 << 28,   /* Private to the loader. Does so after a stub or the kernel. */
    TS_FUNCTION_TOGGLES = 1 << 29,  /* Entering and leaving it turns collection on or off. */
    TS_FUNCTION_TRIGGERS = 1 << 30, /* The engine is told of both. */
    TS_FUNCTION_NEEDS_MODEL = TS_FUNCTION_STUB | TS_FUNCTION_TOGGLES | TS_FUNCTION_TRIGGERS,
};

/* Ids that stand for a function in arcs and contexts, but have no cell. */
enum { TS_ROOT_PROGRAM, TS_ROOT_THREAD, TS_ROOT_COROUTINE, TS_OVER_BUDGET, TS_MARKERS };

/* The outermost activation of a function on the stack that a thread is running. */
struct ts_activation {
    uint32_t arc;     /* The cell of the arc that opened it, or 0 if the function is not active. */
    uint32_t older;   /* The cell of the function that was opened before it, or 0. */
    uint64_t flags;   /* Those of its function's flags that are in effect. */
    uint64_t start[]; /* The clock then. */
};

/* An arc's inclusive costs, or a context's own. */
struct ts_arc_counts {
    uint64_t calls; /* Of an arc. */
    uint64_t costs[];
};

/* A context that this thread has entered lately. */
struct ts_recent_context {
    uint32_t parent;
    uint32_t key; /* ts_context_key */
    uint64_t context;
};
enum { TS_RECENT_CONTEXTS = 1 << 15 };

/* The head of ts_counters_size bytes, which start as zeroes. One thread uses them at a time, and
 * another may carry on with them once that one has finished. */
struct ts_counters {
    struct ts_call_frame *top, *limit; /* The running stack's newest frame, and its last room. */
    uint32_t newest;                   /* The cell of the function that was opened last, or 0. */
    uint32_t context;                  /* Its cell, or 0. */
    /* The costs so far. Whoever adds to a cell adds what that stands for to these. */
    uint64_t clock[TS_COST_KINDS];
    uint64_t context_start[TS_COST_KINDS]; /* The clock when the context last changed. */
    /* The clock of instructions orders the simulator's lines, so it runs on from one set of
     * counters to the next. This much of it was counted elsewhere. */
    uint64_t skipped;
    struct ts_recent_context recent[TS_RECENT_CONTEXTS];
};

static inline void *ts_counters_cell(struct ts_counters *counters, uint32_t cell)
{
    return (char *)counters + cell;
}

static inline uint32_t ts_function_cell(uint32_t function)
{
    return function & TS_MAX_FUNCTION_CELL;
}

static inline uint32_t ts_activation_size(const struct ts_count_layout *layout)
{
    return sizeof(struct ts_activation) + layout->width * sizeof(uint64_t);
}

static inline uint32_t ts_arc_size(const struct ts_count_layout *layout)
{
    return sizeof(struct ts_arc_counts) + layout->width * sizeof(uint64_t);
}

static inline uint64_t ts_counters_size(const struct ts_count_layout *layout)
{
    return layout->table_cells + (uint64_t)layout->max_entries * ts_arc_size(layout);
}

static inline uint32_t ts_context_key(uint32_t function, bool is_tail)
{
    return function | is_tail;
}

/* The byte offset in `recent` for a key is this plus twice the parent, under this mask. */
enum { TS_RECENT_MASK = (TS_RECENT_CONTEXTS - 1) * sizeof(struct ts_recent_context) };
static inline uint32_t ts_recent_offset(uint32_t key)
{
    return key * UINT32_C(0x9e3779b1) >> 8 & TS_RECENT_MASK;
}
