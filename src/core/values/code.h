/* One image and all that has been learnt about it. Analysis is lazy, so queries change it: use it
 * from one thread at a time. Any number may share an image, and a thread's may share arenas. */
#pragma once

#include "core/base/map.h"
#include "core/image/image.h"

/* What is worth passing between the threads that analyse one image. */
enum ts_learnt { TS_LEARNT_SITE, TS_LEARNT_WALK, TS_LEARNT_ROW, TS_LEARNT_KINDS };

/* Lets those threads use each other's findings. Their cache arenas must then all last as long as
 * any of them is used. */
struct ts_exchange {
    uintptr_t (*get)(struct ts_exchange *exchange, enum ts_learnt kind, uint64_t key); /* Or 0. */
    void (*put)(struct ts_exchange *exchange, enum ts_learnt kind, uint64_t key, uintptr_t value);
};

struct ts_code;
struct ts_site;

/* Where functions are known to start, which is all that dataflow asks of the search for them.
 * Neither question walks any code. */
struct ts_boundaries {
    bool (*starts_function)(struct ts_code *code, uint64_t address);
    /* A function or a cold part, by a symbol or an FDE. No call returns there. */
    bool (*starts_part)(struct ts_code *code, uint64_t address);
};

struct ts_code {
    const struct ts_image *image;
    const struct ts_boundaries *boundaries;
    struct ts_arena *cache;   /* Holds what is learnt. To start afresh, empty it and init again. */
    struct ts_arena *scratch; /* Working memory. Each query releases what it took. */

    struct ts_exchange *exchange; /* Optional. */
    uint64_t effort, most_effort; /* See ts_spend. */
    /* For a caller that asks once about every instruction. With it, functions are always walked,
     * and each site is made here and lasts only until the next. */
    struct ts_site *only_site;

    struct ts_tables *tables;          /* The index of the unwind tables. */
    struct ts_rule_buffer *latest_row; /* Of the tables. */
    struct ts_extents *extents;        /* Private to the search for functions. */
    struct ts_map learnt[TS_LEARNT_KINDS], summaries, routines, link_uses, rules, routes;
    struct ts_map searched;               /* What the one-path check has cost in each function. */
    uint8_t search_nesting, walk_nesting; /* Callees under way: these bound the use of stack. */
};

/* Counts work, in units of about one instruction followed. Each query is bounded, but code can be
 * built so that all of them are slow, which matters to a caller that asks about everything. Past
 * its `most_effort`, if that is not 0, this is false and the cache counts as exhausted. */
static inline bool ts_spend(struct ts_code *code, uint64_t effort)
{
    code->effort += effort;
    if (!code->most_effort || code->effort <= code->most_effort)
        return true;
    code->cache->exhausted = true;
    return false;
}

/* What this thread has found, or else another. 0 if neither has. */
static inline uintptr_t ts_recall(struct ts_code *code, enum ts_learnt kind, uint64_t key)
{
    uintptr_t value = ts_map_get(&code->learnt[kind], key);
    if (!value && code->exchange && (value = code->exchange->get(code->exchange, kind, key)))
        ts_map_put(&code->learnt[kind], code->cache, key, value);
    return value;
}

/* False if the cache is full, since the finding may then be only half made. */
static inline bool ts_note(struct ts_code *code, enum ts_learnt kind, uint64_t key, uintptr_t value)
{
    if (code->cache->exhausted || !ts_map_put(&code->learnt[kind], code->cache, key, value))
        return false;
    if (code->exchange)
        code->exchange->put(code->exchange, kind, key, value);
    return true;
}
