/* What can be told of a callee without walking all of it. Each answer is remembered. */
#pragma once

#include "core/flow/instructions.h"
#include "core/values/execute.h"

enum ts_routine_kind {
    TS_ROUTINE_ORDINARY,
    TS_ROUTINE_STUB,   /* Only jumps through `slot`. */
    TS_ROUTINE_INLINE, /* Straight code that bends the convention: _savegpr0_N, get_pc_thunk. */
    /* Straight code that drops its return address: a retpoline's middle, _restgpr0_N. */
    TS_ROUTINE_NO_CALL,
    /* Straight code that returns to one of the cases of a table that follows the call:
     * __gnu_thumb1_case_uqi. */
    TS_ROUTINE_SWITCH,
};

struct ts_routine {
    uint64_t slot;
    /* The ABI's preserved registers, and for a small leaf all that it never writes. */
    uint64_t kept;
    int32_t pops; /* Set once `searched`, but only if that `saw_return`. */
    uint8_t kind; /* enum ts_routine_kind */
    bool searched, saw_return, never_returns;
    /* It pops the link that its caller pushed: `push {lr}; bl __gnu_mcount_nc`. */
    bool restores_link;
};

/* NULL if the cache is full. */
struct ts_routine *ts_routine_at(struct ts_code *code, struct ts_place place);

/* As ts_routine_at, with `never_returns` and `pops` found by a search for a path that returns. */
struct ts_routine *ts_routine_searched(struct ts_code *code, struct ts_place place);

/* Runs straight code, and its direct jumps, up to and including its first indirect jump or return,
 * whose destination is then in TS_TEMP0. False if anything else comes first. */
bool ts_run_straight(struct ts_machine *machine, struct ts_state *state, struct ts_place place,
                     struct ts_instruction *buffer);

/* `ret N`: how much more than its return address it takes off the stack. */
int32_t ts_extra_pops(const struct ts_abi *abi, const struct ts_instruction *instruction);

/* Whether a system call with this value in its number register never comes back. */
bool ts_system_call_ends(const struct ts_abi *abi, struct ts_value number);

/* If the code at `place` does nothing but jump through a word that the loader fills, as a PLT stub
 * does, gives that word's address. */
bool ts_stub_slot(struct ts_code *code, struct ts_place place, uint64_t *slot);
