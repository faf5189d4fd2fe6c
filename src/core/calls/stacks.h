/* Private to this folder: the stacks of an address space, and the steps that events are made of. */
#pragma once

#include "core/calls/calls.h"

/* An activation of a suspended stack. */
struct ts_saved_activation {
    uint32_t arc, cell, flags;
};

enum { TS_FIRST_FRAMES = 16 };

struct ts_call_stack {
    uint64_t base;                /* The first frame's sp, and the stack's key in the tree. */
    struct ts_call_frame *frames; /* The first is the root's, and is never closed. */
    size_t capacity;
    struct ts_call_stack *lower, *higher;
    uint32_t root; /* TS_ROOT_PROGRAM, TS_ROOT_THREAD or TS_ROOT_COROUTINE */
    uint32_t signal_frames;
    bool running;
    bool shared;     /* Another coroutine had its memory before, and may come back. */
    uint64_t digest; /* Of its frames, if it is a saved copy. */

    /* While it is suspended. */
    struct ts_call_frame *top;
    uint32_t context;
    struct ts_saved_activation *saved; /* The newest first. */
    size_t saved_count, saved_capacity;
};

static inline struct ts_activation *ts_activation_at(struct ts_counters *counters, uint32_t cell)
{
    return ts_counters_cell(counters, cell);
}

static inline uint64_t ts_frame_return_address(const struct ts_call_frame *frame)
{
    return frame->return_address & ~(TS_SIGNAL_MARK | TS_WATCHED_MARK);
}

/* Nearly every run keeps one kind of cost, and should not pay for a loop. */
static inline void ts_read_clock(const struct ts_calls_thread *thread, uint64_t *out)
{
    out[0] = thread->counters->clock[0];
    for (unsigned i = 1; i < thread->calls->layout.width; i++)
        out[i] = thread->counters->clock[i];
}

/* Adds the costs since `start` to an arc or a context. */
static inline void ts_charge(const struct ts_calls_thread *thread, uint32_t cell,
                             const uint64_t *start)
{
    struct ts_arc_counts *counts = ts_counters_cell(thread->counters, cell);
    counts->costs[0] += thread->counters->clock[0] - start[0];
    for (unsigned i = 1; i < thread->calls->layout.width; i++)
        counts->costs[i] += thread->counters->clock[i] - start[i];
}

static inline void ts_set_context(const struct ts_calls_thread *thread, uint32_t context)
{
    struct ts_counters *counters = thread->counters;
    if (context == counters->context)
        return;
    if (counters->context)
        ts_charge(thread, counters->context, counters->context_start);
    ts_read_clock(thread, counters->context_start);
    counters->context = context;
}

/* stack_tree.c, pool.c and stacks.c. The lock guards the tree, the memory and every stack that is
 * not running. All that follow it here need it held. */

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

/* Runs a new stack, as a thread's first. It takes the lock itself. */
void ts_stack_start(struct ts_calls_thread *thread, uint32_t root, uint64_t base);

/* copied_stacks.c. Both need the lock, and a stack that is suspended. */

__attribute__((noinline)) void ts_stack_save_copy(struct ts_calls *calls,
                                                  const struct ts_call_stack *stack);

/* Before a return: gives the stack those saved frames that its memory agrees with best. */
__attribute__((noinline)) void ts_stack_restore_copy(struct ts_calls *calls,
                                                     struct ts_call_stack *stack, uint64_t target,
                                                     uint64_t sp);

/* frames.c */

static inline bool ts_is_frame_sp(const struct ts_call_frame *frame, uint64_t sp)
{
    return frame->sp == sp || sp == TS_UNKNOWN_SP || frame->sp == TS_UNKNOWN_SP;
}

void ts_calls_open_frame(struct ts_calls_thread *thread, uint64_t sp, uint64_t return_address,
                         uint64_t resume);

/* Counts a call along the edge, in the newest frame. */
void ts_calls_activate(struct ts_calls_thread *thread, struct ts_call_edge *edge);

/* Closes the activations that were opened in `frame` or since. */
void ts_calls_close_activations(struct ts_calls_thread *thread, const struct ts_call_frame *frame);

/* If a stub is running, closes it and makes its call go to the function that it jumps to. */
bool ts_calls_forward(struct ts_calls_thread *thread, const struct ts_call_edge *edge);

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
