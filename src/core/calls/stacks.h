/* Private to this folder: the stacks of an address space, and the steps that events are made of. */
#pragma once

#include "core/calls/calls.h"

/* An activation of a suspended stack. */
struct ts_saved_activation {
    uint32_t arc, cell, forwarded_arc, toggled;
};

struct ts_call_stack {
    uint64_t base;                /* The first frame's sp, and the stack's key in the tree. */
    struct ts_call_frame *frames; /* The first is the root's, and is never closed. */
    size_t capacity;
    struct ts_call_stack *lower, *higher;
    uint32_t root; /* TS_ROOT_PROGRAM, TS_ROOT_THREAD or TS_ROOT_COROUTINE */
    uint32_t signal_frames;
    bool running;
    bool shared;     /* Another coroutine had its memory before, and may come back. */
    uint64_t digest; /* Of its frames, if it is on a shelf. */

    /* While it is suspended. */
    struct ts_call_frame *top;
    uint32_t context;
    struct ts_saved_activation *saved; /* The newest first. */
    size_t saved_count, saved_capacity;
};

static inline struct ts_activation *ts_activation_at(struct ts_tally *tally, uint32_t cell)
{
    return ts_tally_cell(tally, cell);
}

static inline uint64_t ts_frame_return_address(const struct ts_call_frame *frame)
{
    return frame->return_address & ~(TS_SIGNAL_MARK | TS_WATCHED_MARK);
}

static inline void ts_tally_set_context(struct ts_tally *tally, const struct ts_ledger *ledger,
                                        uint32_t context)
{
    if (context == tally->context)
        return;
    if (tally->context) {
        uint64_t *self = ts_tally_cell(tally, ts_ledger_entry(ledger, tally->context)->cell);
        *self += tally->clock - tally->context_start;
    }
    tally->context_start = tally->clock;
    tally->context = context;
}

/* stacks.c. The lock guards the tree, the memory and every stack that is not running. All that
 * follow it here need it held. */

void ts_calls_lock(struct ts_calls *calls);
void ts_calls_unlock(struct ts_calls *calls);

/* A suspended stack with no activations, which replaces any dead coroutine with the same base. */
struct ts_call_stack *ts_stack_create(struct ts_calls *calls, uint32_t root, uint64_t base);
void ts_stack_destroy(struct ts_calls *calls, struct ts_call_stack *stack);

/* A suspended stack's copy, which is not in the tree, and the end of such a one. */
struct ts_call_stack *ts_stack_copy(struct ts_calls *calls, const struct ts_call_stack *stack);
void ts_stack_release(struct ts_calls *calls, struct ts_call_stack *stack);

/* Gives the stack another base. */
void ts_stack_rebase(struct ts_calls *calls, struct ts_call_stack *stack, uint64_t base);

/* The stack whose base is the lowest at or above `sp`, and the one after a stack. Or NULL. */
struct ts_call_stack *ts_stack_above(const struct ts_calls *calls, uint64_t sp);
struct ts_call_stack *ts_stack_next(const struct ts_calls *calls,
                                    const struct ts_call_stack *stack);

/* Suspends the thread's stack, and resumes `stack`. */
void ts_stack_switch(struct ts_calls_thread *thread, struct ts_call_stack *stack);

/* If this is a return from the newest frame of a suspended stack, makes it and gives the frame. It
 * takes the lock itself. */
const struct ts_call_frame *ts_stack_switch_by_return(struct ts_calls_thread *thread,
                                                      uint64_t target, uint64_t sp);

/* shelf.c. Both need the lock, and a stack that is suspended. */

__attribute__((noinline)) void ts_shelve(struct ts_calls *calls, const struct ts_call_stack *stack);

/* Before a return: gives the stack those shelved frames that its memory agrees with best. */
__attribute__((noinline)) void ts_unshelve(struct ts_calls *calls, struct ts_call_stack *stack,
                                           uint64_t target, uint64_t sp);

/* calls.c */

/* Closes `frame` and all that are newer. */
void ts_calls_unwind(struct ts_calls_thread *thread, struct ts_call_frame *frame);

/* Closes all that is open on the running stack, and makes `function` its root. */
void ts_calls_set_root(struct ts_calls_thread *thread, uint32_t function);

/* Starts a coroutine in `function`, with `base` as the sp of its first frame. Needs the lock. */
void ts_calls_start_coroutine(struct ts_calls_thread *thread, uint32_t function, uint64_t base);

/* A jump to a function's entry on the running stack, after which a return would leave `cfa`. */
void ts_calls_tail(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t cfa);

/* landing.c */

/* How far a few pushes or pops move sp. No stack is smaller. */
enum { TS_NEARBY = 512 };

static inline bool ts_nearby(uint64_t a, uint64_t b)
{
    return a - b + TS_NEARBY <= 2 * TS_NEARBY;
}

/* Finds the stack and the frame for a transfer that is neither a plain return nor a tail call. */
void ts_calls_land(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp);
