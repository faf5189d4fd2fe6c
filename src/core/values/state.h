/* The registers and stack slots at one point in the code. */
#pragma once

#include "core/values/summary.h"
#include "core/values/values.h"

/* A word of the stack whose value matters. */
struct ts_slot {
    struct ts_value value;
    uint32_t term; /* Of its address. */
    int32_t offset;
};

/* The latest comparison, while its flags last. */
struct ts_compared {
    struct ts_value left, right;
    struct ts_value source; /* The address that `left` was loaded from, if `from_memory`. */
    uint8_t flag_set;
    bool valid, from_memory, of_sp;
};

struct ts_state {
    struct ts_value *registers;
    struct ts_slot *slots; /* Oldest first. */
    uint32_t slot_count, slot_capacity;
    struct ts_facts {
        struct ts_compared comparison;
        struct ts_value bounded_address; /* Its bound is that of the number stored there. */
        uint32_t last_call;              /* The latest call on every path here, or 0. */
        bool just_called;                /* Only padding has run since that call. */
        bool called_aligned;             /* The latest call of unseen code had sp aligned. */
        bool cloned;                     /* Some path here made a thread. */
    } facts;
};

enum { TS_MAX_SLOTS = 64 };

/* What all the states of one analysis share. */
struct ts_machine {
    const struct ts_abi *abi;
    struct ts_terms terms;
    /* The analysis starts in mid-function, so memory that it has not seen stored has a value. */
    bool reads_memory;
    uint8_t pinned;                 /* A register that always holds the image's table pointer. */
    struct ts_value return_address; /* What a function entered at the start would return to. */

    uint32_t site; /* Numbers the instruction that runs, to name the opaque values that it makes. */
    uint64_t watched;   /* Changing one of these registers, or anything about the frame... */
    bool frame_changed; /* ...sets this. */
    /* The data and the address that the latest instruction referred to. Address 0 for none. */
    struct ts_reference accessed, formed;
};

void ts_machine_init(struct ts_machine *machine, struct ts_code *code, bool reads_memory);

/* A state that instructions can run on. NULL if the arena is full, as for the next. */
struct ts_state *ts_state_create(struct ts_machine *machine);

/* A copy that is only fit to be merged into and copied from. Reuses `old` if it has room. */
struct ts_state *ts_state_save(struct ts_machine *machine, const struct ts_state *state,
                               struct ts_state *old);

void ts_state_copy(const struct ts_machine *machine, const struct ts_state *from,
                   struct ts_state *to);

/* Gives every register its initial value, and with `at_entry` leaves a return address. */
void ts_state_reset(struct ts_machine *machine, struct ts_state *state, bool at_entry);

/* Keeps in `into` only what `other` agrees with. True if that lost something. `site` is as
 * ts_machine.site; `at_join` tells a merge before that instruction from one of a predicate's ways.
 */
bool ts_state_merge(struct ts_machine *machine, struct ts_state *into, const struct ts_state *other,
                    uint32_t site, bool at_join);

/* The slot at `address`, or NULL. */
const struct ts_slot *ts_state_slot(const struct ts_state *state, struct ts_value address);

static inline struct ts_value ts_state_sp(const struct ts_machine *machine,
                                          const struct ts_state *state)
{
    return state->registers[machine->abi->sp];
}

static inline bool ts_is_in_first_frame(const struct ts_machine *machine, struct ts_value value)
{
    return value.term == ts_initial(machine->abi->sp).term;
}

/* Whether a slot, or one of `registers`, holds the entry's return address. */
bool ts_state_holds_return_address(const struct ts_machine *machine, const struct ts_state *state,
                                   uint64_t registers);

/* A bit for each register that has its initial value. */
uint64_t ts_state_unchanged(const struct ts_machine *machine, const struct ts_state *state);
