/* What the files that find functions share. Code is cut into pieces that do not overlap:
 *
 *   declared.c    those that a symbol's size or an FDE gives
 *   landmarks.c   in the gaps between those, the places that calls and bare symbols point to
 *   shape.c       whether the code that starts at one place behaves as a function does
 *   outline.c     how far it reaches
 *   filler.c      the padding and literals after it
 *   sweep.c       the pieces of a gap, one after another from the nearest landmark
 *   extents.c     which function each piece belongs to */
#pragma once

#include "core/functions/extents.h"
#include "core/isa/branches.h"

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
    struct ts_map searched; /* The districts whose calls have been looked at. */
    TS_LIST(struct ts_far_jump) far_jumps;
    struct ts_place roots[3]; /* The entry point, DT_INIT and DT_FINI. */
    bool has_far_jumps, thorough;
    /* The latest answers, since a walk asks about one instruction after another. */
    struct ts_range no_entries, gap, no_symbols;
};

enum { TS_PAGE_BITS = 10, TS_LOCAL_ENTRY = 8 /* The usual offset of one. */ };

/* declared.c */

/* The piece that holds `address`. If there is none, `gap` is the code around it that has none, and
 * is empty outside the code. */
struct ts_piece *ts_declared_at(struct ts_code *code, uint64_t address, struct ts_range *gap);

/* The best symbol at exactly `address`, or NULL. `next` gets where the next one is. */
const struct ts_symbol *ts_symbol_exactly_at(const struct ts_image *image, uint64_t address,
                                             uint64_t *next);

/* Where the data ends, if symbols say that `address` is in some. Otherwise `address`. */
uint64_t ts_declared_data_end(const struct ts_image *image, uint64_t address);

/* The mode that the nearest symbols give, or TS_MODE_UNKNOWN. */
uint16_t ts_declared_mode(const struct ts_image *image, uint64_t address);

/* Whether the first words of `range` read well in the mode that pointers have no bit for. */
bool ts_looks_wide(const struct ts_image *image, struct ts_range range);

/* How many bytes at `address` only set the table pointer, for callers that do not share it. */
unsigned ts_local_entry_offset(const struct ts_image *image, uint64_t address);

/* landmarks.c */

enum ts_trust {
    TS_TRUST_NONE,
    TS_TRUST_LIKELY, /* An entry, unless the code before it turns out to span it. */
    TS_TRUST_SURE,
};

struct ts_landmark {
    struct ts_place place;
    uint8_t trust;  /* enum ts_trust */
    uint8_t source; /* enum ts_function_source */
    bool is_cold_part;
};

/* Looks at the calls in the code around `address`, as far away as its gap warrants. */
void ts_search_calls(struct ts_code *code, uint64_t address, struct ts_range gap);
void ts_search_all_calls(struct ts_code *code);

/* Whether a gap is so small, in code that otherwise has tables, that few calls matter to it. */
bool ts_gap_is_minor(const struct ts_image *image, struct ts_range gap);

/* Whether the image has local symbols too, so that a function with no name is unlikely. */
bool ts_names_every_function(const struct ts_image *image);

struct ts_landmark ts_landmark_at(struct ts_code *code, uint64_t address);

/* Whether the instruction before `place` runs on into it. */
bool ts_is_run_into(const struct ts_image *image, struct ts_place place);

/* An instruction that takes `address`, as of a function or a label. Or 0. */
uint64_t ts_pointer_to(const struct ts_code *code, uint64_t address);

/* The first sure landmark in `range`, or else its end. Likewise the last, or else its start. */
uint64_t ts_first_landmark(struct ts_code *code, struct ts_range range);
uint64_t ts_last_landmark(struct ts_code *code, struct ts_range range);

struct ts_jump_query {
    struct ts_range into;
    struct ts_range except, except_too; /* Jumps from these do not count. */
    bool conditional;                   /* Only conditional jumps count. */
};

/* The address of a long jump that fits the query, from `within` or from anywhere. Or 0. */
uint64_t ts_jump_from(struct ts_code *code, const struct ts_jump_query *query,
                      struct ts_range within);
uint64_t ts_jump_from_anywhere(struct ts_code *code, const struct ts_jump_query *query);

/* shape.c, outline.c and filler.c */

enum ts_shape {
    TS_SHAPE_JUNK,     /* Not code. */
    TS_SHAPE_FRAGMENT, /* It uses a frame that it did not build. */
    TS_SHAPE_UNCLEAR,  /* It neither returns nor builds a frame. */
    TS_SHAPE_RETURNS,  /* It leaves as a function does. */
    TS_SHAPE_FRAMED,   /* It builds a frame, and does nothing that a function would not. */
};

struct ts_function_bounds {
    uint64_t end;
    uint32_t instructions;
    uint8_t shape;     /* enum ts_shape */
    uint8_t last_kind; /* enum ts_step_kind */
    bool gave_up, has_leading_nop, changes_mode;
    bool returns, confirmed, jumps_indirectly, is_system_call_stub;
    bool rejoins;      /* It jumps into the middle of the function before. */
    bool jumps_inside; /* As in ts_piece. */
    bool loses_track;  /* It has a frame and jumps to who knows where. */
};

/* The code that starts at `start`, as far as `limit` at most. `before` is the function that it
 * follows, or is empty. */
struct ts_function_bounds ts_outline(struct ts_code *code, struct ts_place start, uint64_t limit,
                                     struct ts_range before);

/* The first address from `place` on that is no padding or declared data, or else `limit`. */
uint64_t ts_skip_filler(struct ts_code *code, struct ts_place place, uint64_t limit);

/* sweep.c */

/* The piece of `gap` that holds `address`, or else the next one. NULL if there is none. */
struct ts_piece *ts_sweep_to(struct ts_code *code, uint64_t address, struct ts_range gap);

/* Likewise, but only among those already found, and only one that holds it. */
struct ts_piece *ts_swept_at(const struct ts_code *code, uint64_t address);

/* Whether the code at `place` only jumps through a word that is bound to a symbol or an IFUNC. */
bool ts_is_bound_stub(struct ts_code *code, struct ts_place place);

/* Whether the code at `start` is a stub, where the linker puts those in the ordinary code. */
bool ts_is_stub_among_code(struct ts_code *code, struct ts_place start);
