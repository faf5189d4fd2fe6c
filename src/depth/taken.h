/* The functions whose addresses one function's code uses, and so could pass to an indirect call. */
#pragma once

#include "core/values/state.h"
#include "depth/target.h"

#include <glib.h>

struct ts_taken_addresses {
    struct ts_code *code;
    const struct ts_machine *machine;
    GArray *formed, *stored, *called, *started; /* uint64_t code pointers */
    GArray *upper_halves, *lower_halves;        /* Of addresses whose making was lost track of. */
    GArray *slots;                              /* Of imports, read as data. */
};

void ts_taken_init(struct ts_taken_addresses *taken, struct ts_code *code,
                   const struct ts_machine *machine);

/* `state` is the one before the instruction. */
void ts_taken_note_instruction(struct ts_taken_addresses *taken,
                               const struct ts_instruction *instruction,
                               const struct ts_state *state);
void ts_taken_note_call(struct ts_taken_addresses *taken, const struct ts_state *state,
                        const struct ts_call_target *callee);

/* For a constant or an import's slot that is loaded to be called, as with -mlong-calls. */
void ts_taken_only_to_call(struct ts_taken_addresses *taken, uint64_t pointer);

/* True if it is to data whose every use is now accounted for: a literal or a jump table. */
bool ts_taken_note_reference(struct ts_taken_addresses *taken,
                             const struct ts_reference *reference);

/* Appends a struct ts_call_target for each, and frees the rest. */
void ts_taken_finish(struct ts_taken_addresses *taken, GArray *out);
