/* Decides what each transfer of control was. */
#include "core/calls/stacks.h"

static uint64_t cfa_at_entry(const struct ts_calls_thread *thread, uint64_t sp)
{
    return sp == TS_UNKNOWN_SP ? TS_UNKNOWN_SP : sp + thread->calls->pushed_by_call;
}

const struct ts_call_frame *ts_calls_return(struct ts_calls_thread *thread, uint64_t target,
                                            uint64_t sp)
{
    struct ts_call_frame *top = thread->counters->top;
    if ((top->return_address & ~TS_WATCHED_MARK) != target || !target || !ts_is_frame_sp(top, sp))
        return sp && !ts_nearby(sp, top->sp) ? ts_stack_switch_by_return(thread, target, sp) : NULL;
    ts_calls_close_activations(thread, top);
    thread->counters->top = top - 1;
    ts_calls_select_counters(thread);
    return top;
}

void ts_calls_call(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp,
                   uint64_t return_address, uint64_t resume)
{
    /* blrl, or blx lr: a return that also leaves a link. */
    if (!(edge->flags & TS_EDGE_ENTERS) && ts_calls_return(thread, edge->target, sp))
        return;
    uint64_t cfa = cfa_at_entry(thread, sp);
    if (edge->flags & TS_EDGE_STARTS_STACK && cfa && !ts_nearby(cfa, thread->counters->top->sp)) {
        ts_calls_lock(thread->calls);
        ts_calls_start_coroutine(thread, edge->to, cfa);
        ts_calls_unlock(thread->calls);
    } else {
        ts_calls_open_frame(thread, cfa, return_address, resume);
        ts_calls_activate(thread, edge);
    }
    ts_calls_select_counters(thread);
}

/* A return from a frame that no call opened, such as a handler's or the first of a coroutine. */
static bool return_from_unknown(struct ts_calls_thread *thread, const struct ts_call_edge *edge,
                                uint64_t sp)
{
    struct ts_call_frame *top = thread->counters->top;
    if (!(edge->flags & TS_EDGE_RETURNS) || ts_frame_return_address(top) ||
        !ts_is_frame_sp(top, sp))
        return false;
    if (top == thread->stack->frames) {
        ts_calls_set_root(thread, edge->to);
        return true;
    }
    /* On a machine with a link register, it may be the return of the frames below as well. */
    ts_calls_unwind(thread, top--);
    if (top->return_address & TS_SIGNAL_MARK)
        ts_calls_activate(thread, &(struct ts_call_edge){.site = ts_frame_return_address(top),
                                                         .from = (uint32_t)top->resume,
                                                         .to = edge->to});
    else
        ts_calls_return(thread, edge->target, sp);
    return true;
}

void ts_calls_jump(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp)
{
    if (ts_calls_return(thread, edge->target, sp))
        return;
    bool enters = edge->flags & TS_EDGE_ENTERS;
    uint64_t cfa = cfa_at_entry(thread, sp);
    if (!return_from_unknown(thread, edge, sp) &&
        !(enters && edge->to != edge->from && ts_calls_forward(thread, edge))) {
        if (enters && ts_is_frame_sp(thread->counters->top, cfa))
            ts_calls_tail(thread, edge, cfa);
        else
            ts_calls_land(thread, edge, sp);
    }
    ts_calls_select_counters(thread);
}

/* A signal frame keeps the interrupted pc as its return address, and its function in `resume`. */
void ts_calls_signal(struct ts_calls_thread *thread, struct ts_call_edge *edge,
                     uint64_t interrupted_sp, uint64_t sp)
{
    ts_calls_open_frame(thread, interrupted_sp, edge->site | TS_SIGNAL_MARK, edge->from);
    thread->stack->signal_frames++;
    ts_calls_open_frame(thread, cfa_at_entry(thread, sp), 0, 0);
    ts_calls_activate(thread, edge);
    ts_calls_select_counters(thread);
}

void ts_calls_signal_return(struct ts_calls_thread *thread, const struct ts_call_edge *edge,
                            uint64_t sp)
{
    struct ts_call_edge onward = {edge->target, edge->target, edge->to, edge->to, edge->flags, {0}};
    if (thread->stack->signal_frames) {
        struct ts_call_frame *frame = thread->counters->top;
        while (!(frame->return_address & TS_SIGNAL_MARK))
            frame--;
        ts_calls_unwind(thread, frame);
        onward.site = ts_frame_return_address(frame);
        onward.from = (uint32_t)frame->resume;
        if (ts_is_frame_sp(frame, sp) && (onward.from == edge->to || onward.site == edge->target)) {
            ts_calls_select_counters(thread);
            return;
        }
        if (ts_nearby(frame->sp, sp))
            onward.flags |= TS_EDGE_KEEPS_STACK;
    }
    ts_calls_jump(thread, &onward, sp);
}

void ts_calls_start(struct ts_calls_thread *thread, uint32_t root, uint32_t function, uint64_t sp)
{
    ts_stack_start(thread, root, sp + thread->calls->pushed_by_call);
    ts_calls_set_root(thread, function);
    ts_calls_select_counters(thread);
}
