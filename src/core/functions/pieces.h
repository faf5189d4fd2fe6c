/* Code is cut into pieces that do not overlap. This keeps those that have been found.
 *
 *   declared.h    the pieces that a symbol's size or an FDE gives
 *   hints.h       in the gaps between those, the places that calls and bare symbols point to
 *   shape.h       whether the code that starts at one place behaves as a function does
 *   outline.h     how far it reaches
 *   sweep.h       the pieces of a gap, one after another from the nearest hint
 *   extents.h     which function each piece belongs to */
#pragma once

#include "core/values/code.h"

enum ts_function_source { TS_FROM_SYMBOL, TS_FROM_TABLES, TS_FROM_CODE };

enum ts_piece_kind {
    TS_PIECE_FUNCTION, /* It starts with an entry. */
    TS_PIECE_INFERRED, /* It could be called, but nothing is seen to: it may be another's part. */
    TS_PIECE_FRAGMENT, /* It starts in the middle of some function. */
    TS_PIECE_STUB,
    TS_PIECE_DATA,
};

struct ts_piece {
    struct ts_range range;
    const struct ts_piece *parent; /* Once `placed`: its function's body, or NULL for itself. */
    /* How far back data began that only doubtful code has followed, from its end. */
    uint32_t since_data;
    uint16_t mode;
    uint8_t kind;   /* enum ts_piece_kind */
    uint8_t source; /* enum ts_function_source */
    uint8_t local_entry;
    bool certain, placed, returns, among_data;
    bool jumps_inside; /* It jumps to code elsewhere that is not known as an entry. */
};

struct ts_extents {
    struct ts_map declared; /* Pieces, by their starts. */
    struct ts_map swept;    /* For each page, a list of the pieces that touch it. */
    struct ts_map called;   /* For each page, a list of the places that calls lead to. */
    struct ts_map pointers; /* For an address, an instruction that seems to take it. */
    struct ts_map searched; /* The chunks whose calls have been looked at. */
    struct ts_map by_name;  /* Function symbols, by a hash of the name, once a part needs them. */
    TS_LIST(struct ts_far_jump) far_jumps;
    struct ts_place roots[3];     /* The entry point, DT_INIT and DT_FINI. */
    struct ts_range vector_table; /* A microcontroller's. */
    bool has_far_jumps, thorough;
    /* The latest answers, since a walk asks about one instruction after another. */
    struct ts_range no_entries, gap, no_symbols;
};

enum { TS_PAGE_BITS = 10 };

/* Makes code->extents and code->tables, unless they are there. False if an arena is full. */
bool ts_extents_open(struct ts_code *code);

/* Keeps a piece that was found in a gap. NULL if the cache is full. */
struct ts_piece *ts_swept_add(struct ts_code *code, struct ts_piece made);

/* Among the pieces found so far in `range`, the first or the last. */
struct ts_piece *ts_swept_outermost(const struct ts_code *code, struct ts_range range, bool last);

/* The one that holds `address`, or NULL. */
struct ts_piece *ts_swept_at(const struct ts_code *code, uint64_t address);
