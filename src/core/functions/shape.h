/* Whether the code that starts at a place behaves as a function does, by a trial walk from there.
 */
#pragma once

#include "core/flow/walk.h"
#include "core/functions/pieces.h"

enum ts_shape {
    TS_SHAPE_JUNK,     /* Not code. */
    TS_SHAPE_FRAGMENT, /* It uses a frame that it did not build. */
    TS_SHAPE_UNCLEAR,  /* It neither returns nor builds a frame. */
    TS_SHAPE_RETURNS,  /* It leaves as a function does. */
    TS_SHAPE_FRAMED,   /* It builds a frame, and does nothing that a function would not. */
};

struct ts_trial {
    struct ts_code *code;
    struct ts_place start;
    uint64_t limit;
    struct ts_range before; /* As for ts_outline. */

    /* Set by ts_trial_walk. */
    struct ts_walk walk;
    const struct ts_step *steps; /* Those from the start to the limit. */
    uint32_t count;
    uint64_t local_entry;
    enum ts_shape shape;
    bool is_hint, returns, rejoins;
    bool has_gone_far, is_cold; /* Its first far jump led into the middle of other code. */
    bool calls_bare;            /* It calls as only a block in the middle of a function would. */
};

/* False if there is no code at the start. The caller releases code->scratch. */
bool ts_trial_walk(struct ts_trial *trial);

/* The shape of what starts at `place`, in the midst of a trial. `size` gets its steps' number. */
enum ts_shape ts_shape_at(const struct ts_trial *outer, struct ts_place place, uint32_t *size);
