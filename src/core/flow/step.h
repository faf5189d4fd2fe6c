/* What a walk is asked, and what it finds out about each instruction. */
#pragma once

#include "core/base/range.h"
#include "core/isa/linkage.h"
#include "core/values/summary.h"

struct ts_walk_request {
    struct ts_place entry;
    /* As far as is known, where the part that holds the entry lies; all zeroes if nothing is. No
     * call returns to its end, and a jump table with no proved length stays inside it. */
    struct ts_range bounds;
    /* Whether a function starts at an address. A jump there with no frame is a tail call, and no
     * call returns there. Any other jump is followed, as to a cold part or a shared tail. */
    bool (*is_entry)(void *context, uint64_t address);
    void *context;
    bool want_rules;    /* Fill in ts_step.rule. */
    bool check_callees; /* Ask of every callee whether it returns, not only where in doubt. */
};

enum ts_step_kind {
    TS_STEP_PLAIN,
    TS_STEP_JUMP,       /* To `destination`, and followed. */
    TS_STEP_TABLE_JUMP, /* Through a table, whose entries were followed. */
    TS_STEP_CALL,       /* Of `destination`, or of something unknown if that is 0. */
    TS_STEP_TAIL_CALL,  /* Likewise. An indirect one may also be a table that was not found. */
    TS_STEP_RETURN,
    TS_STEP_LOST_JUMP, /* Indirect, with a frame, and to an unknown destination. */
    TS_STEP_SWITCH,    /* Leaves on another stack: longjmp, swapcontext. */
    TS_STEP_STOP,      /* A trap, or a system call that does not return. */
};

enum ts_step_flag {
    TS_STEP_FRAMELESS = 1, /* After it, sp and the return address are as on entry. */
    TS_STEP_CONDITIONAL = 2,
    TS_STEP_NO_RETURN = 4, /* A call that the walk did not go past. */
    TS_STEP_FALLS_OUT = 8, /* Runs on into another function's entry. */
    TS_STEP_PADDING = 16,
    TS_STEP_AFTER_CLONE = 32, /* May be running on a new thread's stack. */
    TS_STEP_IN_PLACE = 64,    /* A call of a save routine or a pc thunk, which certainly returns. */
    TS_STEP_OVERWRITTEN = 128, /* A throw is putting the catcher's registers in the frame. */
    TS_STEP_EXPOSED = 256,     /* The frame holds a context, which a callee may rewrite. */
    TS_STEP_UNBOUNDED = 512,   /* Through a table of unproved length, so cases may be missing. */
};

struct ts_step {
    uint64_t address;
    uint64_t destination;
    const struct ts_rule *rule; /* Before it runs. In code->cache; NULL if there is none. */
    int32_t depth;              /* Entry sp minus sp before it runs, or TS_DEPTH_UNKNOWN. */
    uint16_t mode, destination_mode;
    uint8_t length;
    uint8_t kind;   /* enum ts_step_kind */
    uint16_t flags; /* enum ts_step_flag */
};
enum { TS_DEPTH_UNKNOWN = INT32_MIN };

/* Good until the caller releases code->scratch. */
struct ts_walk {
    struct ts_step *steps; /* By address. */
    struct ts_reference *references;
    uint32_t step_count, reference_count;
    struct ts_summary summary;
    uint32_t frame_size; /* The greatest known depth. */
    bool dynamic_frame;  /* Somewhere the depth is not a constant. */
    bool confirmed;      /* Some path returns to the entry's return address with the entry's sp. */
    bool contradicted;   /* Some path returns otherwise on this stack: probably no entry. */
    bool assumes_pops;   /* Where sp is rests on a guess at what some unseen callee pops. */
    bool undecodable;    /* Some path runs into bytes that are not an instruction. */
};

static inline uint64_t ts_step_end(const struct ts_step *step)
{
    return step->address + step->length;
}
