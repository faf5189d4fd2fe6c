/* What a function does with the registers that its caller counts on, vector registers included,
 * and where its return address is signed. This is a second dataflow, over the entry analysis. */
#pragma once

#include "audit/body.h"
#include "core/image/vector_slots.h"

struct ts_register_set {
    uint64_t general;
    uint32_t vectors;
};

static inline bool ts_register_set_is_empty(struct ts_register_set set)
{
    return !(set.general | set.vectors);
}

/* Before one step. */
struct ts_saved_state {
    struct ts_vector_slots vectors;  /* Slots that hold the caller's value on every path. */
    uint32_t copied_vectors;         /* The caller's value may be kept somewhere else. */
    struct ts_register_set changed;  /* On some path here, and not put back. */
    uint32_t always_changed_vectors; /* On every path here. */
    bool is_signed, reached;
};

/* What a function that a step calls or jumps to leaves changed. */
struct ts_callee_changes {
    void *context;
    struct ts_register_set (*of)(void *context, uint64_t entry);
};

struct ts_saves {
    const struct ts_body *body;
    /* One of each for each step of body->walk. NULL if there was nothing to follow. */
    struct ts_saved_state *states;
    struct ts_step_effect *effects;
    bool uses_second_key;

    struct ts_register_set left_changed; /* At some exit. */
    size_t first_exit;                   /* The first such exit, in body->walk. */
};

/* `body` must have a flow, and outlive the result. With no `callees`, all keep what the ABI says.
 */
void ts_saves_init(struct ts_saves *saves, const struct ts_body *body,
                   const struct ts_callee_changes *callees);
void ts_saves_deinit(struct ts_saves *saves);
typedef struct ts_saves ts_saves;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_saves, ts_saves_deinit)

/* The state before the instruction at `address`. NULL if the walk does not reach it. */
const struct ts_saved_state *ts_saves_at(const struct ts_saves *saves, uint64_t address);

/* The last step before `first_exit` that changes one of `left_changed`, or else the first after. */
const struct ts_step *ts_saves_last_change(const struct ts_saves *saves);
