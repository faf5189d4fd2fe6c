/* One thread's caches and branch predictors, as Callgrind's manual describes them.
 *
 * There are first-level caches for instructions and for data, and a last level for both. Each is
 * set-associative, drops its least recently used line, and allocates on a write. An access that
 * spans two lines is one access, which misses if either line does.
 *
 * A hit in the first level must cost a few instructions, whichever way it is in. So lines are not
 * kept in order there. A direct-mapped index says that a line is present and holds the time of its
 * last use, and only a miss compares those times. An engine may do that much in line. */
#pragma once

#include "core/calls/counters.h"

/* An engine may need all of a step to be in one function of its own. */
#define TS_SIMULATOR_STEP static inline __attribute__((always_inline))

/* In bytes. `line` and the number of sets are powers of two. */
struct ts_cache_shape {
    uint32_t size, ways, line;
};

struct ts_cache_shapes {
    struct ts_cache_shape i1, d1, ll;
};

enum {
    TS_INDEX_BITS = 16, /* No first-level cache has more sets than the index has slots. */
    TS_INDEX_SLOTS = 1 << TS_INDEX_BITS,
    TS_BRANCH_ADDRESSES = 128, /* With 7 bits of history, that is 16,384 counters. */
    TS_INDIRECT_TARGETS = 512,
};

struct ts_cache {
    uint32_t set_mask, ways, line_bits;
    uint32_t first_word; /* Of its sets, in the simulator's `words`. */
};

struct ts_cache_way {
    uint64_t line;       /* 1 + it, or 0. */
    uint64_t time_place; /* Where in the simulator its time is: in the index, or else here. */
    uint64_t time;
};
enum { TS_WAY_WORDS = sizeof(struct ts_cache_way) / sizeof(uint64_t), TS_WAY_BITS = 12 };

struct ts_first_level {
    struct ts_cache cache; /* Each way is a struct ts_cache_way. */
    uint64_t tags[TS_INDEX_SLOTS];
    uint8_t gap[2048]; /* So that a tag and its time do not contend for a set of the real cache. */
    uint64_t times[TS_INDEX_SLOTS];
};

/* A two-bit saturating counter. A strong one equals the outcome that it predicts. */
enum { TS_NOT_TAKEN = 0, TS_WEAKLY_NOT_TAKEN = 1, TS_WEAKLY_TAKEN = -2, TS_TAKEN = -1 };

/* The head of ts_simulator_size bytes. */
struct ts_simulator {
    uint64_t never;  /* The time of an empty way. */
    uint8_t history; /* The last 7 outcomes, above a zero bit. */
    uint32_t longest_access;
    struct ts_cache ll; /* Each way is 1 + a line or 0, the most recently used first. */
    int8_t predictions[TS_BRANCH_ADDRESSES][256];
    uint64_t targets[TS_INDIRECT_TARGETS];
    struct ts_first_level i1, d1;
    uint64_t words[];
};

size_t ts_simulator_size(const struct ts_cache_shapes *shapes);

/* The memory is all zeroes. */
void ts_simulator_init(struct ts_simulator *simulator, const struct ts_cache_shapes *shapes);

/* An access is cut to the shortest line, so that it spans at most two. */
uint32_t ts_longest_access(const struct ts_cache_shapes *shapes);

/* A line of data has its address for a tag, so that one subtraction shows whether a whole access is
 * inside it. So data at address 0 always hits. The tag of a line of code fits in 32 bits. */
TS_SIMULATOR_STEP uint64_t ts_line_tag(uint64_t line, unsigned line_bits, bool is_code)
{
    return is_code ? (line >> TS_INDEX_BITS) + 1 : line << line_bits;
}

TS_SIMULATOR_STEP uint64_t ts_way_time(const struct ts_simulator *simulator,
                                       const struct ts_cache_way *way)
{
    return *(const uint64_t *)((const char *)simulator + way->time_place);
}

/* The way that holds the line, or else the one to drop. The first loop has no branch to mispredict.
 */
TS_SIMULATOR_STEP struct ts_cache_way *ts_choose_way(const struct ts_simulator *simulator,
                                                     struct ts_cache cache,
                                                     struct ts_cache_way *set, uint64_t line)
{
    enum { LONGEST_BLOCK = 2048 };
    uint64_t least = UINT64_MAX;
    for (uint32_t i = 0; i < cache.ways; i++) {
        uint64_t rank =
            ((ts_way_time(simulator, &set[i]) + 1) & -(uint64_t)(set[i].line != line + 1))
                << TS_WAY_BITS |
            i;
        least = rank < least ? rank : least;
    }
    struct ts_cache_way *way = &set[least % (1 << TS_WAY_BITS)];
    /* In so small a cache, two lines of a set can have one time. The lower was used first. */
    if (cache.set_mask << cache.line_bits < LONGEST_BLOCK && way->line != line + 1)
        for (uint32_t i = 0; i < cache.ways; i++)
            if (ts_way_time(simulator, &set[i]) == ts_way_time(simulator, way) &&
                set[i].line < way->line)
                way = &set[i];
    return way;
}

TS_SIMULATOR_STEP bool ts_first_level_misses(struct ts_simulator *simulator, bool is_code,
                                             uint64_t line, uint64_t time)
{
    struct ts_first_level *level = is_code ? &simulator->i1 : &simulator->d1;
    struct ts_cache cache = level->cache;
    uint32_t slot = line % TS_INDEX_SLOTS;
    uint64_t tag = ts_line_tag(line, cache.line_bits, is_code);
    bool missed = false;
    if (level->tags[slot] != tag) {
        struct ts_cache_way *set = (struct ts_cache_way *)(simulator->words + cache.first_word) +
                                   (line & cache.set_mask) * cache.ways;
        uint64_t place = (uint64_t)((char *)&level->times[slot] - (char *)simulator);
        /* Another line of the set may have the slot, and must then keep its own time. */
        for (uint32_t i = 0; level->tags[slot] && i < cache.ways; i++)
            if (set[i].time_place == place) {
                set[i].time = level->times[slot];
                set[i].time_place = (uint64_t)((char *)&set[i].time - (char *)simulator);
            }
        struct ts_cache_way *way = ts_choose_way(simulator, cache, set, line);
        uint32_t former = (way->line - 1) % TS_INDEX_SLOTS;
        if (way->time_place == (uint64_t)((char *)&level->times[former] - (char *)simulator))
            level->tags[former] = 0;
        missed = way->line != line + 1;
        way->line = line + 1;
        way->time_place = place;
        level->tags[slot] = tag;
    }
    level->times[slot] = time;
    return missed;
}

TS_SIMULATOR_STEP uint64_t *ts_last_level_set(struct ts_simulator *simulator, uint64_t line)
{
    struct ts_cache cache = simulator->ll;
    return simulator->words + cache.first_word + (line & cache.set_mask) * cache.ways;
}

TS_SIMULATOR_STEP bool ts_last_level_misses(struct ts_simulator *simulator, uint64_t line)
{
    uint64_t *way = ts_last_level_set(simulator, line);
    uint64_t moving = line + 1;
    for (uint64_t *end = way + simulator->ll.ways; way < end && moving; way++) {
        uint64_t held = *way;
        *way = moving;
        if (held == line + 1)
            return false;
        moving = held;
    }
    return true;
}

/* An instruction's fetch or an access to data. Gives the number of levels that it missed. `time` is
 * not 0, and never less than that of the cache's last access. */
TS_SIMULATOR_STEP unsigned ts_simulate_access(struct ts_simulator *simulator, bool is_code,
                                              uint64_t address, uint32_t size, uint64_t time)
{
    uint64_t last =
        address + (size < simulator->longest_access ? size : simulator->longest_access) - 1;
    unsigned bits = (is_code ? &simulator->i1 : &simulator->d1)->cache.line_bits;
    bool missed = false;
    __builtin_prefetch(ts_last_level_set(simulator, address >> simulator->ll.line_bits));
    for (uint64_t line = address >> bits; line <= last >> bits; line++)
        missed |= ts_first_level_misses(simulator, is_code, line, time);
    if (!missed)
        return 0;
    bits = simulator->ll.line_bits;
    missed = false;
    for (uint64_t line = address >> bits; line <= last >> bits; line++)
        missed |= ts_last_level_misses(simulator, line);
    return 1 + missed;
}

/* Whether a conditional branch was mispredicted. */
TS_SIMULATOR_STEP bool ts_simulate_branch(struct ts_simulator *simulator, uint64_t address,
                                          bool taken)
{
    static const int8_t next[2][4] = {
        {TS_NOT_TAKEN, TS_NOT_TAKEN, TS_WEAKLY_NOT_TAKEN, TS_WEAKLY_TAKEN},
        {TS_WEAKLY_NOT_TAKEN, TS_WEAKLY_TAKEN, TS_TAKEN, TS_TAKEN},
    };
    int8_t *counter = &simulator->predictions[address % TS_BRANCH_ADDRESSES][simulator->history];
    bool predicted = *counter < 0;
    *counter = next[taken][*counter & 3];
    simulator->history = (uint8_t)((simulator->history + taken) << 1);
    return predicted != taken;
}

/* Whether an indirect jump or call was. Returns are always predicted. */
TS_SIMULATOR_STEP bool ts_simulate_indirect(struct ts_simulator *simulator, uint64_t address,
                                            uint64_t target)
{
    uint64_t *predicted = &simulator->targets[address % TS_INDIRECT_TARGETS];
    bool missed = *predicted != target;
    *predicted = target;
    return missed;
}

/* The cell of an access has a word for each level. `kind` is the access's own. */
TS_SIMULATOR_STEP void ts_count_misses(struct ts_counters *counters, uint32_t cell,
                                       enum ts_cost_kind kind, unsigned levels)
{
    uint64_t *misses = ts_counters_cell(counters, cell);
    for (unsigned level = 0; level < levels; level++) {
        misses[level]++;
        counters->clock[kind + (level + 1) * TS_MISS_STRIDE]++;
    }
}

/* That of a branch has one word. */
TS_SIMULATOR_STEP void ts_count_branch(struct ts_counters *counters, uint32_t cell,
                                       enum ts_cost_kind kind, unsigned mispredictions)
{
    *(uint64_t *)ts_counters_cell(counters, cell) += mispredictions;
    counters->clock[kind + 1] += mispredictions;
}

/* What one iteration of a string instruction reads or writes. */
struct ts_string_access {
    uint64_t address; /* In the first iteration. */
    uint32_t cell, kind;
};

/* Simulates and counts `iterations` of up to two accesses, which move by `step` each time. It takes
 * two units of time an iteration, after `time`. */
void ts_simulate_string(struct ts_simulator *simulator, struct ts_counters *counters,
                        const struct ts_string_access *accesses, unsigned count, int step,
                        uint64_t iterations, uint64_t time);

/* How often a branch is mispredicted that is taken so many times in a row. */
unsigned ts_simulate_loop(struct ts_simulator *simulator, uint64_t address, uint64_t times);
