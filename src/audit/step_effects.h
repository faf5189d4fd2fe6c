/* What each instruction of a function does to the registers that its caller counts on. */
#pragma once

#include "audit/body.h"
#include "core/image/vector_slots.h"
#include "core/isa/assembler.h"

struct ts_step_effect {
    uint64_t changes, restores; /* General registers. */

    /* Vector registers, as in ts_vector_use. */
    uint32_t written, copied_out, copied_in;
    /* Those that it loads or stores at a known place in the frame. */
    struct ts_vector_slots placed;
    uint32_t loaded_from_stack; /* At a place that is not known. */
    bool stores;                /* It stores those in `placed`, and does not load them. */

    int32_t overwritten_start, overwritten_end; /* Of the frame, from the CFA. */
    const struct ts_signing *signing;
    uint64_t only_source; /* The one jump that leads here, or 0. */
};

/* The registers that a function must keep, less those that never change. */
uint64_t ts_callee_saved(const struct ts_abi *abi);

/* NULL unless a step signs the return address, or takes its signature off. */
const struct ts_signing *ts_signing_at(const struct ts_body *body, const struct ts_step *step);

/* Whether some step of the walk touches a preserved vector register, or signs the return address.
 */
bool ts_uses_vectors_or_signs(const struct ts_body *body);

/* One for each step of body->walk. Of the general registers, only those in `followed` count. */
struct ts_step_effect *ts_step_effects_create(const struct ts_body *body, uint64_t followed);
