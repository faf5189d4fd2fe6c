/* What there is to say of one function: its parts, its frame, and whether a copy of it would run.
 */
#pragma once

#include "core/functions/extents.h"

enum ts_part_kind {
    TS_PART_BODY,
    TS_PART_COLD,
    TS_PART_BEFORE_ENTRY,
    TS_PART_SHARED_TAIL, /* Of another function. */
    TS_PART_LITERALS,    /* A pool or table among the code, outside the body. */
};

struct ts_part {
    struct ts_range range;
    uint8_t kind; /* enum ts_part_kind */
};

/* What `function->part` is, when it is not the body. */
enum ts_part_kind ts_own_part_kind(const struct ts_function *function);

enum ts_blocker_kind {
    TS_BLOCKER_CALL,          /* By a distance, to something outside. */
    TS_BLOCKER_JUMP,          /* Likewise: a tail call, or a jump to another part. */
    TS_BLOCKER_FALLS_OUT,     /* It runs on past the end. */
    TS_BLOCKER_LITERAL,       /* It reads a literal outside, from among the code. */
    TS_BLOCKER_ADDRESS,       /* It finds data or a function by its distance from the pc. */
    TS_BLOCKER_TABLE_POINTER, /* It uses the TOC, the GOT or the global pointer. */
    TS_BLOCKER_JUMP_TABLE,    /* Its entries lead back to the original. */
    TS_BLOCKER_OWN_ADDRESS,   /* It holds the absolute address of a place in the original. */
    TS_BLOCKER_UNKNOWN,       /* It, or where it leads, is not understood. */
};

/* The kind for a pc-relative reference to `target`, which is outside the function. */
enum ts_blocker_kind ts_blocker_for_reference(const struct ts_image *image, uint64_t target,
                                              bool is_read);

struct ts_blocker {
    uint64_t address;
    uint64_t target; /* Or 0 if that is not known. */
    uint8_t kind;    /* enum ts_blocker_kind */
};

/* Good until the caller releases code->scratch. */
struct ts_survey {
    TS_LIST(struct ts_part) parts;       /* Those that its entry reaches, the body first. */
    TS_LIST(struct ts_blocker) blockers; /* By address. With none, a copy of the body runs, */
    uint32_t alignment;                  /* at a multiple of this from the original. */
    TS_LIST(uint64_t)
    callees; /* Of direct calls and tail calls, and the slots of imports. Some repeat. */
    uint32_t frame_size; /* Stack that it uses, with the return address that a call pushes. */
    bool dynamic_frame;  /* It uses more, by an amount that is not constant. */
    bool has_frame_size; /* False if the walk failed. */
};

/* False if an arena is full. */
static inline bool ts_survey_add_callee(struct ts_code *code, struct ts_survey *survey,
                                        uint64_t callee)
{
    uint64_t *added = TS_APPEND(code->scratch, survey->callees);
    if (added)
        *added = callee;
    return added;
}

/* False if an arena is full. */
bool ts_survey_function(struct ts_code *code, const struct ts_function *function,
                        struct ts_survey *out);

/* Ten times as fast, but it lists no parts, and is false for all but plain functions that cannot
 * move. It also counts the blockers in code that only an exception reaches. */
bool ts_survey_quickly(struct ts_code *code, const struct ts_function *function,
                       struct ts_survey *out);
