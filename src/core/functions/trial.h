/* A walk from a place that may start a function, for outline.c and shape.c. */
#pragma once

#include "core/flow/walk.h"
#include "core/functions/pieces.h"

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
    bool is_landmark, returns, rejoins;
    bool has_gone_far, is_cold; /* Its first far jump led into the middle of other code. */
    bool calls_bare;            /* It calls as only a block in the middle of a function would. */
};

/* False if there is no code at the start. The caller releases code->scratch. */
bool ts_trial_walk(struct ts_trial *trial);

/* The shape of what starts at `place`, in the midst of a trial. `size` gets its steps' number. */
enum ts_shape ts_shape_at(const struct ts_trial *outer, struct ts_place place, uint32_t *size);

/* The end of the literals and tables that belong after `place`, which follows the trial's last
 * instruction or lies in a hole before `limit`. If there are none, `place` itself. */
uint64_t ts_pool_end(const struct ts_trial *trial, struct ts_place place, uint64_t limit);

static inline uint64_t ts_step_end(const struct ts_step *step)
{
    return step->address + step->length;
}
