/* Where a non-local transfer lands: longjmp, a throw, or a switch of stacks.
 *
 * Nothing says where stacks begin and end. They may be neighbours on the heap, or arrays in a frame
 * of another stack. But code that is resumed nearly always has the very sp that it made its last
 * call with, and each frame remembers that. A function that is entered with that sp, less what a
 * call pushes, runs in place of that frame's callee, as a tail call. Where the stack's memory can
 * be read, it must agree. Failing all this, the closest frame above sp decides. */
#include "core/calls/stacks.h"

enum {
    MAX_CANDIDATES = 16,
    DISORDERED_FRAMES = 16,    /* Among the newest frames, look for some on another stack. */
    MAX_ARGUMENT_BYTES = 4096, /* Pushed for a call, and gone again at a landing pad. */
    MAX_FRAME_BYTES = 8 << 20,
    MAX_BLIND_FRAMES = 256, /* How far to look for a return address when sp is not known. */
};

struct landing {
    struct ts_calls_thread *thread;
    struct ts_call_edge *edge;
    uint64_t sp;

    struct ts_call_stack *candidates[MAX_CANDIDATES + 2];
    unsigned candidate_count;
    bool enters_frame; /* It is a tail call in the newest frame of the stack that was resumed. */
};

static struct ts_call_frame *top_of(const struct landing *landing, struct ts_call_stack *stack)
{
    return stack->running ? landing->thread->counters->top : stack->top;
}

static bool is_active(const struct landing *landing, const struct ts_call_stack *stack)
{
    uint32_t cell = ts_function_cell(landing->edge->to);
    if (stack->running)
        return ts_activation_at(landing->thread->counters, cell)->arc;
    for (size_t i = 0; i < stack->saved_count; i++)
        if (stack->saved[i].cell == cell)
            return true;
    return false;
}

/* Whether the function that is entered will return to where `frame` does. */
static bool returns_like(const struct landing *landing, const struct ts_call_stack *stack,
                         const struct ts_call_frame *frame)
{
    const struct ts_calls *calls = landing->thread->calls;
    if (calls->can_read)
        return calls->can_read(landing->sp) &&
               *(const uint64_t *)(uintptr_t)landing->sp == ts_frame_return_address(frame);
    /* A new coroutine in a dead one's memory starts at the base. */
    return frame == stack->top && frame->sp != stack->base;
}

/* The frame that was opened with exactly this sp. Leaves that keep their return address in a
 * register share their caller's, so the address decides among several, or else the oldest wins. */
static struct ts_call_frame *frame_with_sp(const struct landing *landing,
                                           struct ts_call_stack *stack, uint64_t sp)
{
    struct ts_call_frame *top = top_of(landing, stack), *found = NULL;
    if (sp > stack->base && !stack->signal_frames)
        return NULL;
    for (struct ts_call_frame *frame = top; frame > stack->frames; frame--) {
        if (frame->sp == sp) {
            if (ts_frame_return_address(frame) == landing->edge->target)
                return frame;
            found = frame;
        } else if (found ||
                   (frame->sp > sp && top - frame > DISORDERED_FRAMES && !stack->signal_frames)) {
            break;
        }
    }
    return found;
}

/* The frame that the transfer returns from, or abandons. */
static struct ts_call_frame *frame_at_sp(const struct landing *landing, struct ts_call_stack *stack)
{
    struct ts_call_frame *frame = frame_with_sp(landing, stack, landing->sp);
    bool returns = frame && ts_frame_return_address(frame) == landing->edge->target;
    return returns || !(landing->edge->flags & TS_EDGE_ENTERS) ? frame : NULL;
}

/* Makes `frame` the newest of `stack`, and runs that stack. */
static void resume_in(const struct landing *landing, struct ts_call_stack *stack,
                      struct ts_call_frame *frame)
{
    if (!stack->running)
        ts_stack_switch(landing->thread, stack);
    if (frame < landing->thread->counters->top)
        ts_calls_unwind(landing->thread, frame + 1);
}

/* Notes a stack that the transfer may lead to, and lands in it if it certainly does. */
static bool try_stack(struct landing *landing, struct ts_call_stack *stack)
{
    if (stack->running)
        return false;
    landing->candidates[landing->candidate_count++] = stack;
    struct ts_call_frame *frame = frame_at_sp(landing, stack);
    if (frame) {
        resume_in(landing, stack, frame - 1);
        return true;
    }
    uint64_t cfa = landing->sp + landing->thread->calls->pushed_by_call;
    frame = landing->edge->flags & TS_EDGE_ENTERS ? frame_with_sp(landing, stack, cfa) : NULL;
    landing->enters_frame = frame && returns_like(landing, stack, frame);
    if (landing->enters_frame)
        resume_in(landing, stack, frame);
    return landing->enters_frame;
}

static bool resume_suspended(struct landing *landing)
{
    struct ts_calls *calls = landing->thread->calls;
    struct ts_call_stack *stack = ts_stack_above(calls, landing->sp);
    if (stack && stack->shared && !stack->running)
        ts_stack_restore_copy(calls, stack, landing->edge->target, landing->sp);
    if ((stack && try_stack(landing, stack)) || try_stack(landing, landing->thread->home))
        return true;
    for (unsigned i = 2; i < MAX_CANDIDATES && stack && (stack = ts_stack_next(calls, stack)); i++)
        if (try_stack(landing, stack))
            return true;
    return false;
}

/* Go grows a stack by leaving it, copying it, and resuming the copy where it left. */
static bool resume_moved(const struct landing *landing)
{
    struct ts_calls *calls = landing->thread->calls;
    struct ts_call_stack *stack = ts_stack_above(calls, landing->thread->previous);
    if (!stack || stack->running || stack->base != landing->thread->previous ||
        ts_frame_return_address(stack->top) != landing->edge->target)
        return false;
    uint64_t distance = landing->sp - stack->top->sp;
    for (struct ts_call_frame *frame = stack->top; frame > stack->frames; frame--)
        frame->sp += distance;
    ts_stack_rebase(calls, stack, stack->base + distance);
    resume_in(landing, stack, stack->top - 1);
    return true;
}

/* Whether the code that runs in `frame` can be at this sp and this target. */
static bool fits_in(const struct landing *landing, struct ts_call_stack *stack,
                    const struct ts_call_frame *frame)
{
    uint64_t below = frame->sp - landing->sp;
    bool close = frame == top_of(landing, stack) ? stack->running && below <= TS_NEARBY
                                                 : landing->sp - frame[1].sp <= MAX_ARGUMENT_BYTES;
    return close || (below <= MAX_FRAME_BYTES && is_active(landing, stack));
}

static bool resume_closest(const struct landing *landing)
{
    struct ts_call_stack *best_stack = NULL;
    struct ts_call_frame *best = NULL;
    for (unsigned i = 0; i < landing->candidate_count; i++) {
        struct ts_call_stack *stack = landing->candidates[i];
        for (struct ts_call_frame *frame = top_of(landing, stack); frame >= stack->frames; frame--)
            if (frame->sp > landing->sp && (!best || frame->sp < best->sp)) {
                best = frame;
                best_stack = stack;
            }
    }
    if (!best || !fits_in(landing, best_stack, best))
        return false;
    resume_in(landing, best_stack, best);
    return true;
}

/* A return from the first frame that we know of, on a stack that already had frames when it was
 * first seen. */
static bool return_past_root(const struct landing *landing)
{
    struct ts_calls_thread *thread = landing->thread;
    struct ts_call_stack *stack = thread->stack;
    if (stack->root != TS_ROOT_COROUTINE || landing->sp - stack->base > MAX_ARGUMENT_BYTES ||
        !(landing->edge->flags & TS_EDGE_KEEPS_STACK))
        return false;
    ts_calls_lock(thread->calls);
    ts_stack_rebase(thread->calls, stack, landing->sp + thread->calls->pushed_by_call);
    ts_calls_unlock(thread->calls);
    ts_calls_set_root(thread, landing->edge->to);
    return true;
}

static void land_on_any_stack(struct landing *landing)
{
    struct ts_calls_thread *thread = landing->thread;
    uint64_t cfa = landing->sp + thread->calls->pushed_by_call;
    landing->candidates[0] = thread->stack;
    landing->candidate_count = 1;
    landing->enters_frame = false;
    ts_calls_lock(thread->calls);
    if (!resume_suspended(landing) && (landing->edge->flags & TS_EDGE_ENTERS ||
                                       !(resume_moved(landing) || resume_closest(landing))))
        ts_calls_start_coroutine(thread, landing->edge->to, cfa);
    ts_calls_unlock(thread->calls);
    if (landing->enters_frame)
        ts_calls_tail(thread, landing->edge, cfa);
}

static void land_on_this_stack(const struct landing *landing)
{
    struct ts_calls_thread *thread = landing->thread;
    if (return_past_root(landing))
        return;
    struct ts_call_frame *frame = thread->counters->top;
    while (frame > thread->stack->frames && frame->sp < landing->sp)
        frame--;
    resume_in(landing, thread->stack, frame);
}

static void land_without_sp(const struct landing *landing)
{
    struct ts_calls_thread *thread = landing->thread;
    struct ts_call_stack *stack = thread->stack;
    struct ts_call_frame *top = thread->counters->top;
    for (struct ts_call_frame *frame = top; frame > stack->frames && top - frame < MAX_BLIND_FRAMES;
         frame--)
        if (ts_frame_return_address(frame) == landing->edge->target) {
            ts_calls_unwind(thread, frame);
            return;
        }
    if (!is_active(landing, stack))
        return;
    /* Go back to the newest frame that the target's function runs in. */
    uint32_t cell = ts_function_cell(landing->edge->to);
    while (thread->counters->top > stack->frames) {
        uint32_t opened = thread->counters->newest;
        while (opened != cell && opened != thread->counters->top->newest)
            opened = ts_activation_at(thread->counters, opened)->older;
        if (opened == cell &&
            (cell != thread->counters->top->newest || thread->counters->newest == cell))
            return;
        ts_calls_unwind(thread, thread->counters->top);
    }
}

void ts_calls_land(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp)
{
    struct landing landing;
    landing.thread = thread;
    landing.edge = edge;
    landing.sp = sp;
    struct ts_call_frame *top = thread->counters->top, *frame;
    bool keeps = edge->flags & TS_EDGE_KEEPS_STACK, enters = edge->flags & TS_EDGE_ENTERS;
    bool near = keeps || ts_nearby(sp, top->sp);
    bool local = edge->to == edge->from && !(edge->flags & TS_EDGE_RETURNS);

    if (local && !enters && (sp == TS_UNKNOWN_SP || (near && sp <= top->sp)))
        return;
    if (sp == TS_UNKNOWN_SP)
        land_without_sp(&landing);
    else if (near && ts_frame_return_address(top) == edge->target)
        ts_calls_unwind(thread, top); /* ret N, or a routine that saves registers for its caller. */
    else if ((frame = frame_at_sp(&landing, thread->stack)) &&
             (is_active(&landing, thread->stack) || thread->calls->pushed_by_call || sp != top->sp))
        ts_calls_unwind(thread, frame);
    else if (near && enters)
        ts_calls_tail(thread, edge, sp + thread->calls->pushed_by_call);
    else if (near)
        land_on_this_stack(&landing);
    else
        land_on_any_stack(&landing);
}
