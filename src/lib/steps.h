/* The warm path. All threads share one table of compact rules by return address, which the core's
 * results are boiled down to. Whatever it cannot say is left to the core. */
#pragma once

#include "core/isa/native.h"
#include "core/unwind/unwind.h"

/* A frame, with the only two registers that compact rules use. */
struct ts_cursor {
    uintptr_t pc; /* With its mode bit. */
    uintptr_t sp;
    const uintptr_t *frame_register; /* Where its value is, or NULL. */
};

/* Where return addresses go. */
struct ts_trail {
    void **next;
    unsigned room; /* How many more are wanted. */
    /* Each overwrites the one before, and keeps its mode bit: only the last is wanted. */
    bool last_only;
};

static inline void ts_trail_add(struct ts_trail *trail, uintptr_t pointer)
{
    *trail->next = (void *)(trail->last_only ? pointer : pointer & ~(uintptr_t)TS_NATIVE_MODE_BIT);
    trail->next += !trail->last_only;
    trail->room--;
}

/* Adds the callers of the cursor's frame, as far as the root or until there is no more room. After
 * TS_END_NOT_YET, what it added is not to be trusted, and shows only how far it came. */
enum ts_stack_end ts_steps_follow(const struct ts_cursor *cursor, struct ts_trail *trail);

/* Notes the unwinder's latest frame. `callee` is the entry of the function that it was seen to be
 * the caller of, as a running address, or 0. */
void ts_steps_learn(const struct ts_unwinder *unwinder, uint64_t callee);

/* Notes that the unwinder ended at a return address that was planted under a coroutine. */
void ts_steps_learn_coroutine(const struct ts_unwinder *unwinder);
