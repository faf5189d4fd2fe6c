/* What a trace has counted, laid out so that another process can read it after a crash.
 *
 * A ledger says what is counted in one program: modules, functions, blocks, arcs and contexts. A
 * tally holds one thread's counts. Both belong in shared memory and may be mapped anywhere: an
 * entry's id is its offset in the ledger, and its cell is an offset in every tally. Entries are
 * added without locks, by any thread of any process, and never change. */
#pragma once

#include "core/base/bits.h"

enum ts_entry_kind {
    TS_ENTRY_MODULE,   /* `address` is the load bias. `from` is a file's number, or 0 for none. */
    TS_ENTRY_FUNCTION, /* `from` is its module. Its cell is a struct ts_activation. */
    TS_ENTRY_ARC,      /* From the site at `address` in `from` to `to`. A struct ts_arc_counts. */
    TS_ENTRY_TAIL_ARC,
    TS_ENTRY_CONTEXT, /* Function `to` under context `from`, `count` deep. Its cell is self cost. */
    TS_ENTRY_TAIL_CONTEXT,
    /* `count` instructions of function `from`, whose lengths follow, a byte each. Its cell says how
     * often all of them ran, and may be negative. If `to` is not 0, each run is also a whole call
     * along that arc. */
    TS_ENTRY_BLOCK,
};

/* Ids that stand for a function in arcs and contexts, but have no entry. */
enum { TS_ROOT_PROGRAM, TS_ROOT_THREAD, TS_ROOT_COROUTINE, TS_OVER_BUDGET, TS_MARKERS };

enum ts_entry_flag {
    TS_FUNCTION_STUB = 1,    /* Hands its call on, so that the arc goes to the real callee. */
    TS_FUNCTION_LOADER = 2,  /* Private to the loader. Does so if a stub or the kernel led to it. */
    TS_FUNCTION_TOGGLES = 4, /* Entering and leaving it turns collection on or off. */
    /* Never found by its key, so that only its maker's edge counts in it, and a block may share
     * its cell. */
    TS_ARC_RESERVED = 8,
    /* Instead, `to` is an older block that ran before each run of this one. Readers add this one's
     * runs to that one's, so a block whose every way out is counted needs no counting itself. */
    TS_BLOCK_CONTINUES = 16,
};

struct ts_entry {
    uint64_t address; /* As the running program sees it. */
    uint32_t from, to;
    uint8_t kind; /* enum ts_entry_kind. This and the fields above are the key. */
    uint8_t flags;
    uint16_t count;
    uint32_t cell;
    uint32_t next;
    uint8_t data[];
};

struct ts_ledger_limits {
    uint32_t size, tally_size; /* In bytes. */
    uint32_t max_contexts;     /* 0 keeps no contexts. */
    uint32_t max_depth;        /* At most TS_MAX_CONTEXT_DEPTH. */
};
enum { TS_MAX_CONTEXT_DEPTH = UINT16_MAX - 1 };

struct ts_ledger {
    struct ts_ledger_limits limits;
    uint32_t used, tally_used;
    uint32_t contexts;
    uint32_t newest_block; /* Blocks and reserved arcs are in one list, not in the buckets. */
    uint32_t spare;        /* The entry that stands in for those that found no room. */
    uint32_t overflowed;   /* Some table was full, so the counts are not to be trusted. */
    uint32_t bucket_count;
    uint32_t buckets[];
};

/* The outermost activation of a function on the stack that a thread is running. */
struct ts_activation {
    uint32_t arc;   /* The cell of the arc that opened it, or 0 if the function is not active. */
    uint32_t older; /* The cell of the function that was opened before it, or 0. */
    uint64_t start; /* The clock then. */
    uint32_t forwarded_arc; /* Its arc's id, if it is going to hand its call on. */
    uint32_t toggled;       /* It toggled collection. */
};

struct ts_arc_counts {
    uint64_t calls, inclusive;
};

/* The head of limits.tally_size bytes, which start as zeroes. One thread uses it at a time, and
 * another may carry on with it once that one has finished. */
struct ts_tally {
    /* Instructions so far. Whoever adds 1 to a block's cell adds the block's count to this. */
    uint64_t clock;
    struct ts_call_frame *top, *limit; /* The running stack's newest frame, and its last room. */
    uint32_t newest;                   /* The cell of the function that was opened last, or 0. */
    uint32_t context;
    uint64_t context_start; /* The clock when the context last changed. */
};

/* `ledger` is limits->size bytes of zeroes. */
void ts_ledger_init(struct ts_ledger *ledger, const struct ts_ledger_limits *limits);

/* For the child of a fork. Threads may be adding to `parent` meanwhile. */
void ts_ledger_copy(struct ts_ledger *ledger, const struct ts_ledger *parent,
                    const struct ts_ledger_limits *limits);

static inline const struct ts_entry *ts_ledger_entry(const struct ts_ledger *ledger, uint32_t id)
{
    return (const struct ts_entry *)((const char *)ledger + id);
}

static inline void *ts_tally_cell(struct ts_tally *tally, uint32_t cell)
{
    return (char *)tally + cell;
}

/* The id of the entry with this key, or 0. */
uint32_t ts_ledger_find(const struct ts_ledger *ledger, const struct ts_entry *key);

/* Adds a copy of `entry`, followed by `size` bytes of data, with new cells unless it names some.
 * Two entries with one key do no harm, except for functions: add those under a lock. */
uint32_t ts_ledger_add(struct ts_ledger *ledger, const struct ts_entry *entry, const void *data,
                       size_t size);

/* Finds the entry, or adds it. */
uint32_t ts_ledger_intern(struct ts_ledger *ledger, const struct ts_entry *entry);
