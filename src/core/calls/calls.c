/* Opening and closing frames, activations and contexts on the running stack. */
#include "core/calls/stacks.h"

static const struct ts_entry *entry_of(const struct ts_calls_thread *thread, uint32_t id)
{
    return ts_ledger_entry(thread->calls->ledger, id);
}

static uint32_t arc_between(struct ts_calls_thread *thread, enum ts_entry_kind kind, uint64_t site,
                            uint32_t from, uint32_t to)
{
    struct ts_entry arc = {.kind = kind, .address = site, .from = from, .to = to};
    return ts_ledger_intern(thread->calls->ledger, &arc);
}

/* Threads may share an edge, and one site may make both a call and a tail call along it. */
static uint32_t arc_of(struct ts_calls_thread *thread, struct ts_call_edge *edge,
                       enum ts_entry_kind kind)
{
    uint32_t arc = __atomic_load_n(&edge->arc, __ATOMIC_ACQUIRE);
    if (!arc || entry_of(thread, arc)->kind != kind) {
        arc = arc_between(thread, kind, edge->site, edge->from, edge->to);
        __atomic_store_n(&edge->arc, arc, __ATOMIC_RELEASE);
    }
    return arc;
}

/* A cycle of tail calls goes back to the context that it was in the first time round. */
static uint32_t context_in_tail_chain(const struct ts_ledger *ledger, uint32_t context,
                                      uint32_t function)
{
    while (context) {
        const struct ts_entry *entry = ts_ledger_entry(ledger, context);
        if (entry->to == function)
            return context;
        context = entry->kind == TS_ENTRY_TAIL_CONTEXT ? entry->from : 0;
    }
    return 0;
}

static uint32_t child_context(struct ts_ledger *ledger, uint32_t parent, uint32_t function,
                              bool is_tail)
{
    uint32_t found = is_tail ? context_in_tail_chain(ledger, parent, function) : 0;
    struct ts_entry child = {
        .kind = is_tail ? TS_ENTRY_TAIL_CONTEXT : TS_ENTRY_CONTEXT, .from = parent, .to = function};
    if (found || (found = ts_ledger_find(ledger, &child)))
        return found;
    const struct ts_entry *above = parent ? ts_ledger_entry(ledger, parent) : NULL;
    if (above && above->to == TS_OVER_BUDGET)
        return parent;
    child.count = above ? above->count + 1 : 1;
    if (child.count > ledger->limits.max_depth ||
        __atomic_load_n(&ledger->contexts, __ATOMIC_RELAXED) >= ledger->limits.max_contexts) {
        child.kind = TS_ENTRY_CONTEXT;
        child.to = TS_OVER_BUDGET;
        return ts_ledger_intern(ledger, &child);
    }
    __atomic_fetch_add(&ledger->contexts, 1, __ATOMIC_RELAXED);
    return ts_ledger_add(ledger, &child, NULL, 0);
}

static void enter_context(struct ts_calls_thread *thread, uint32_t function, bool is_tail)
{
    struct ts_ledger *ledger = thread->calls->ledger;
    if (ledger->limits.max_contexts)
        ts_tally_set_context(thread->tally, ledger,
                             child_context(ledger, thread->tally->context, function, is_tail));
}

/* Counts a call along an arc. A callee with any of the flags `forwarders` will hand it on. */
static void activate(struct ts_calls_thread *thread, uint32_t arc_id, unsigned forwarders)
{
    const struct ts_entry *arc = entry_of(thread, arc_id), *callee = entry_of(thread, arc->to);
    struct ts_tally *tally = thread->tally, *counted = tally;
    struct ts_activation *activation = ts_activation_at(tally, callee->cell);
    if (!activation->arc) {
        *activation = (struct ts_activation){arc->cell, tally->newest, tally->clock, 0, false};
        tally->newest = callee->cell;
        if (callee->flags & (forwarders | TS_FUNCTION_TOGGLES)) {
            tally->top->return_address |= TS_WATCHED_MARK;
            activation->forwarded_arc = callee->flags & forwarders ? arc_id : 0;
            activation->toggled = !activation->forwarded_arc;
            thread->collecting ^= activation->toggled;
            if (activation->toggled && thread->collecting && !thread->calls->paused)
                counted = thread->kept;
        }
    }
    ((struct ts_arc_counts *)ts_tally_cell(counted, arc->cell))->calls++;
    enter_context(thread, arc->to, arc->kind == TS_ENTRY_TAIL_ARC);
}

static void close_newest(struct ts_calls_thread *thread)
{
    struct ts_tally *tally = thread->tally;
    struct ts_activation *activation = ts_activation_at(tally, tally->newest);
    struct ts_arc_counts *counts = ts_tally_cell(tally, activation->arc);
    tally->newest = activation->older;
    counts->inclusive += tally->clock - activation->start;
    thread->collecting ^= activation->toggled;
    activation->arc = activation->forwarded_arc = activation->toggled = 0;
}

static void close_activations(struct ts_calls_thread *thread, const struct ts_call_frame *frame)
{
    while (thread->tally->newest != frame->newest)
        close_newest(thread);
    ts_tally_set_context(thread->tally, thread->calls->ledger, frame->context);
}

static void open_frame(struct ts_calls_thread *thread, uint64_t sp, uint64_t return_address,
                       uint64_t resume)
{
    struct ts_tally *tally = thread->tally;
    if (tally->top >= tally->limit)
        ts_calls_make_room(thread);
    *++tally->top =
        (struct ts_call_frame){sp, return_address, resume, tally->newest, tally->context};
}

void ts_calls_unwind(struct ts_calls_thread *thread, struct ts_call_frame *frame)
{
    struct ts_tally *tally = thread->tally;
    for (; thread->stack->signal_frames && tally->top >= frame; tally->top--)
        thread->stack->signal_frames -= !!(tally->top->return_address & TS_SIGNAL_MARK);
    close_activations(thread, frame);
    tally->top = frame - 1;
}

void ts_calls_set_root(struct ts_calls_thread *thread, uint32_t function)
{
    struct ts_call_stack *stack = thread->stack;
    thread->tally->top = stack->frames;
    stack->signal_frames = 0;
    close_activations(thread, stack->frames);
    if (stack->root == TS_ROOT_COROUTINE)
        enter_context(thread, TS_ROOT_COROUTINE, false);
    activate(thread, arc_between(thread, TS_ENTRY_ARC, 0, stack->root, function),
             TS_FUNCTION_STUB | TS_FUNCTION_LOADER);
}

void ts_calls_start_coroutine(struct ts_calls_thread *thread, uint32_t function, uint64_t base)
{
    ts_stack_switch(thread, ts_stack_create(thread->calls, TS_ROOT_COROUTINE, base));
    ts_calls_set_root(thread, function);
}

static uint64_t cfa_at_entry(const struct ts_calls_thread *thread, uint64_t sp)
{
    return sp == TS_UNKNOWN_SP ? TS_UNKNOWN_SP : sp + thread->calls->pushed_by_call;
}

static bool is_frame_sp(const struct ts_call_frame *frame, uint64_t sp)
{
    return frame->sp == sp || sp == TS_UNKNOWN_SP || frame->sp == TS_UNKNOWN_SP;
}

const struct ts_call_frame *ts_calls_return(struct ts_calls_thread *thread, uint64_t target,
                                            uint64_t sp)
{
    struct ts_call_frame *top = thread->tally->top;
    if ((top->return_address & ~TS_WATCHED_MARK) != target || !target || !is_frame_sp(top, sp))
        return sp && !ts_nearby(sp, top->sp) ? ts_stack_switch_by_return(thread, target, sp) : NULL;
    close_activations(thread, top);
    thread->tally->top = top - 1;
    ts_calls_select_tally(thread);
    return top;
}

void ts_calls_call(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp,
                   uint64_t return_address, uint64_t resume)
{
    /* blrl, or blx lr: a return that also leaves a link. */
    if (!(edge->flags & TS_EDGE_ENTERS) && ts_calls_return(thread, edge->target, sp))
        return;
    uint64_t cfa = cfa_at_entry(thread, sp);
    if (edge->flags & TS_EDGE_STARTS_STACK && cfa && !ts_nearby(cfa, thread->tally->top->sp)) {
        ts_calls_lock(thread->calls);
        ts_calls_start_coroutine(thread, edge->to, cfa);
        ts_calls_unlock(thread->calls);
    } else {
        open_frame(thread, cfa, return_address, resume);
        activate(thread, arc_of(thread, edge, TS_ENTRY_ARC), TS_FUNCTION_STUB);
    }
    ts_calls_select_tally(thread);
}

void ts_calls_tail(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t cfa)
{
    struct ts_tally *tally = thread->tally;
    while (tally->top > thread->stack->frames && !is_frame_sp(tally->top, cfa) &&
           tally->top->sp < cfa)
        ts_calls_unwind(thread, tally->top);
    if (edge->to == edge->from)
        return;
    /* It pushed something first, perhaps a return address of its own choosing. */
    if (!is_frame_sp(tally->top, cfa) && cfa < tally->top->sp)
        open_frame(thread, cfa, 0, 0);
    activate(thread, arc_of(thread, edge, TS_ENTRY_TAIL_ARC), TS_FUNCTION_STUB);
}

/* If a stub is running, closes it and makes its call go to the function that it jumps to. */
static bool forward(struct ts_calls_thread *thread, const struct ts_call_edge *edge)
{
    struct ts_tally *tally = thread->tally;
    if (tally->newest == tally->top->newest)
        return false;
    uint32_t arc_id = ts_activation_at(tally, tally->newest)->forwarded_arc;
    if (!arc_id)
        return false;
    const struct ts_entry *arc = entry_of(thread, arc_id);
    close_newest(thread);
    if (tally->context && entry_of(thread, tally->context)->to == arc->to)
        ts_tally_set_context(tally, thread->calls->ledger, entry_of(thread, tally->context)->from);
    activate(thread, arc_between(thread, arc->kind, arc->address, arc->from, edge->to),
             TS_FUNCTION_STUB | TS_FUNCTION_LOADER);
    return true;
}

/* A return from a frame that no call opened, such as a handler's or the first of a coroutine. */
static bool return_from_unknown(struct ts_calls_thread *thread, const struct ts_call_edge *edge,
                                uint64_t sp)
{
    struct ts_call_frame *top = thread->tally->top;
    if (!(edge->flags & TS_EDGE_RETURNS) || ts_frame_return_address(top) || !is_frame_sp(top, sp))
        return false;
    if (top == thread->stack->frames) {
        ts_calls_set_root(thread, edge->to);
        return true;
    }
    /* On a machine with a link register, it may be the return of the frames below as well. */
    ts_calls_unwind(thread, top--);
    if (top->return_address & TS_SIGNAL_MARK)
        activate(thread,
                 arc_between(thread, TS_ENTRY_ARC, ts_frame_return_address(top),
                             (uint32_t)top->resume, edge->to),
                 0);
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
        !(enters && edge->to != edge->from && forward(thread, edge))) {
        if (enters && is_frame_sp(thread->tally->top, cfa))
            ts_calls_tail(thread, edge, cfa);
        else
            ts_calls_land(thread, edge, sp);
    }
    ts_calls_select_tally(thread);
}

/* A signal frame keeps the interrupted pc as its return address, and its function in `resume`. */
void ts_calls_signal(struct ts_calls_thread *thread, struct ts_call_edge *edge,
                     uint64_t interrupted_sp, uint64_t sp)
{
    open_frame(thread, interrupted_sp, edge->site | TS_SIGNAL_MARK, edge->from);
    thread->stack->signal_frames++;
    open_frame(thread, cfa_at_entry(thread, sp), 0, 0);
    activate(thread, arc_of(thread, edge, TS_ENTRY_ARC), TS_FUNCTION_STUB);
    ts_calls_select_tally(thread);
}

void ts_calls_signal_return(struct ts_calls_thread *thread, const struct ts_call_edge *edge,
                            uint64_t sp)
{
    struct ts_call_edge onward = {edge->target, edge->target, edge->to, edge->to, edge->flags, 0};
    if (thread->stack->signal_frames) {
        struct ts_call_frame *frame = thread->tally->top;
        while (!(frame->return_address & TS_SIGNAL_MARK))
            frame--;
        ts_calls_unwind(thread, frame);
        onward.site = ts_frame_return_address(frame);
        onward.from = (uint32_t)frame->resume;
        if (is_frame_sp(frame, sp) && (onward.from == edge->to || onward.site == edge->target)) {
            ts_calls_select_tally(thread);
            return;
        }
        if (ts_nearby(frame->sp, sp))
            onward.flags |= TS_EDGE_KEEPS_STACK;
    }
    ts_calls_jump(thread, &onward, sp);
}
