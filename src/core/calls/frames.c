/* Opening and closing frames, activations and contexts on the running stack. */
#include "core/calls/stacks.h"

static const struct ts_entry *entry_of(const struct ts_calls *calls, uint32_t cell)
{
    return ts_arc_table_entry(calls->table, &calls->layout, cell);
}

static uint32_t arc_between(struct ts_calls *calls, bool is_tail, uint64_t site, uint32_t from,
                            uint32_t to)
{
    struct ts_entry arc = {.kind = is_tail ? TS_ENTRY_TAIL_ARC : TS_ENTRY_ARC,
                           .address = site,
                           .from = from,
                           .to = to};
    return ts_arc_table_intern(calls->table, &calls->layout, &arc);
}

/* Threads may share an edge. */
static uint32_t arc_of(struct ts_calls *calls, struct ts_call_edge *edge, bool is_tail)
{
    uint32_t arc = __atomic_load_n(&edge->arcs[is_tail], __ATOMIC_ACQUIRE);
    if (!arc) {
        arc = arc_between(calls, is_tail, edge->site, edge->from, edge->to);
        __atomic_store_n(&edge->arcs[is_tail], arc, __ATOMIC_RELEASE);
    }
    return arc;
}

/* A cycle of tail calls goes back to the context that it was in the first time round. */
static uint32_t context_in_tail_chain(const struct ts_calls *calls, uint32_t context,
                                      uint32_t function)
{
    while (context) {
        const struct ts_entry *entry = entry_of(calls, context);
        if (entry->to == function)
            return context;
        context = entry->kind == TS_ENTRY_TAIL_CONTEXT ? entry->from : 0;
    }
    return 0;
}

static uint32_t child_context(struct ts_calls *calls, uint32_t parent, uint32_t function,
                              bool is_tail)
{
    struct ts_arc_table *table = calls->table;
    uint32_t found = is_tail ? context_in_tail_chain(calls, parent, function) : 0;
    struct ts_entry child = {
        .kind = is_tail ? TS_ENTRY_TAIL_CONTEXT : TS_ENTRY_CONTEXT, .from = parent, .to = function};
    if (found || (found = ts_arc_table_find(table, &calls->layout, &child)))
        return found;
    const struct ts_entry *above = parent ? entry_of(calls, parent) : NULL;
    if (above && above->to == TS_OVER_BUDGET)
        return parent;
    child.depth = above ? above->depth + 1 : 1;
    if (child.depth > calls->layout.max_depth ||
        __atomic_load_n(&table->contexts, __ATOMIC_RELAXED) >= calls->layout.max_contexts) {
        child.kind = TS_ENTRY_CONTEXT;
        child.to = TS_OVER_BUDGET;
        return ts_arc_table_intern(table, &calls->layout, &child);
    }
    __atomic_fetch_add(&table->contexts, 1, __ATOMIC_RELAXED);
    return ts_arc_table_add(table, &calls->layout, &child);
}

static const struct ts_recent_context *recent_context(struct ts_calls_thread *thread,
                                                      uint32_t function, bool is_tail)
{
    struct ts_counters *counters = thread->counters;
    uint32_t parent = counters->context, key = ts_context_key(function, is_tail);
    struct ts_recent_context *recent =
        &counters->recent[((ts_recent_offset(key) + 2 * parent) & TS_RECENT_MASK) / sizeof *recent];
    if (recent->parent != parent || recent->key != key)
        *recent = (struct ts_recent_context){
            parent, key, child_context(thread->calls, parent, function, is_tail)};
    return recent;
}

void ts_calls_find_context(struct ts_calls_thread *thread, uint32_t key)
{
    recent_context(thread, key & ~1U, key & 1);
}

static void enter_context(struct ts_calls_thread *thread, uint32_t function, bool is_tail)
{
    if (thread->calls->layout.max_contexts)
        ts_set_context(thread, (uint32_t)recent_context(thread, function, is_tail)->context);
}

/* Does what its flags ask for at the start of an activation. Gives the counters for the call. */
static struct ts_counters *enter_watched(struct ts_calls_thread *thread, uint32_t cell,
                                         uint32_t flags)
{
    thread->counters->top->return_address |= TS_WATCHED_MARK;
    if (flags & TS_FUNCTION_TRIGGERS)
        thread->calls->trigger(thread, cell, true);
    if (!(flags & TS_FUNCTION_TOGGLES))
        return thread->counters;
    thread->collecting = !thread->collecting;
    return thread->collecting && !thread->calls->paused ? thread->kept : thread->counters;
}

/* Counts a call along an arc. A callee with any of the flags `forwarders` will hand it on. */
static void activate(struct ts_calls_thread *thread, uint32_t arc, uint32_t callee, bool is_tail,
                     uint32_t forwarders)
{
    struct ts_counters *counters = thread->counters, *counted = counters;
    uint32_t cell = ts_function_cell(callee);
    struct ts_activation *activation = ts_activation_at(counters, cell);
    if (!activation->arc) {
        uint32_t flags = callee & forwarders ? TS_FUNCTION_STUB : callee & TS_FUNCTION_NEEDS_MODEL;
        if (flags)
            counted = enter_watched(thread, cell, flags);
        ts_read_clock(thread, activation->start);
        activation->flags = flags;
        activation->older = counters->newest;
        activation->arc = arc;
        counters->newest = cell;
    }
    ((struct ts_arc_counts *)ts_counters_cell(counted, arc))->calls++;
    enter_context(thread, callee, is_tail);
}

static void activate_along(struct ts_calls_thread *thread, struct ts_call_edge *edge, bool is_tail)
{
    activate(thread, arc_of(thread->calls, edge, is_tail), edge->to, is_tail, TS_FUNCTION_STUB);
}

static void close_newest(struct ts_calls_thread *thread)
{
    struct ts_counters *counters = thread->counters;
    uint32_t cell = counters->newest;
    struct ts_activation *activation = ts_activation_at(counters, cell);
    uint64_t flags = activation->flags;
    counters->newest = activation->older;
    ts_charge(thread, activation->arc, activation->start);
    activation->flags = activation->arc = 0;
    if (flags & TS_FUNCTION_TOGGLES)
        thread->collecting = !thread->collecting;
    if (flags & TS_FUNCTION_TRIGGERS)
        thread->calls->trigger(thread, cell, false);
}

void ts_calls_close_activations(struct ts_calls_thread *thread, const struct ts_call_frame *frame)
{
    while (thread->counters->newest != frame->newest)
        close_newest(thread);
    ts_set_context(thread, frame->context);
}

void ts_calls_open_frame(struct ts_calls_thread *thread, uint64_t sp, uint64_t return_address,
                         uint64_t resume)
{
    struct ts_counters *counters = thread->counters;
    if (counters->top >= counters->limit)
        ts_calls_make_room(thread);
    *++counters->top =
        (struct ts_call_frame){sp, return_address, resume, counters->newest, counters->context};
}

void ts_calls_unwind(struct ts_calls_thread *thread, struct ts_call_frame *frame)
{
    struct ts_counters *counters = thread->counters;
    for (; thread->stack->signal_frames && counters->top >= frame; counters->top--)
        thread->stack->signal_frames -= !!(counters->top->return_address & TS_SIGNAL_MARK);
    ts_calls_close_activations(thread, frame);
    counters->top = frame - 1;
}

void ts_calls_set_root(struct ts_calls_thread *thread, uint32_t function)
{
    struct ts_call_stack *stack = thread->stack;
    thread->counters->top = stack->frames;
    stack->signal_frames = 0;
    ts_calls_close_activations(thread, stack->frames);
    if (stack->root == TS_ROOT_COROUTINE)
        enter_context(thread, TS_ROOT_COROUTINE, false);
    activate(thread, arc_between(thread->calls, false, 0, stack->root, function), function, false,
             TS_FUNCTION_STUB | TS_FUNCTION_LOADER);
}

void ts_calls_start_coroutine(struct ts_calls_thread *thread, uint32_t function, uint64_t base)
{
    ts_stack_switch(thread, ts_stack_create(thread->calls, TS_ROOT_COROUTINE, base));
    ts_calls_set_root(thread, function);
}

void ts_calls_tail(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t cfa)
{
    struct ts_counters *counters = thread->counters;
    while (counters->top > thread->stack->frames && !ts_is_frame_sp(counters->top, cfa) &&
           counters->top->sp < cfa)
        ts_calls_unwind(thread, counters->top);
    if (edge->to == edge->from)
        return;
    /* It pushed something first, perhaps a return address of its own choosing. */
    if (!ts_is_frame_sp(counters->top, cfa) && cfa < counters->top->sp)
        ts_calls_open_frame(thread, cfa, 0, 0);
    activate_along(thread, edge, true);
}

bool ts_calls_forward(struct ts_calls_thread *thread, const struct ts_call_edge *edge)
{
    struct ts_counters *counters = thread->counters;
    if (counters->newest == counters->top->newest)
        return false;
    struct ts_calls *calls = thread->calls;
    const struct ts_activation *stub = ts_activation_at(counters, counters->newest);
    if (!(stub->flags & TS_FUNCTION_STUB))
        return false;
    const struct ts_entry *arc = entry_of(calls, stub->arc);
    bool is_tail = arc->kind == TS_ENTRY_TAIL_ARC;
    close_newest(thread);
    if (counters->context && entry_of(calls, counters->context)->to == arc->to)
        ts_set_context(thread, entry_of(calls, counters->context)->from);
    activate(thread, arc_between(calls, is_tail, arc->address, arc->from, edge->to), edge->to,
             is_tail, TS_FUNCTION_STUB | TS_FUNCTION_LOADER);
    return true;
}

void ts_calls_activate(struct ts_calls_thread *thread, struct ts_call_edge *edge)
{
    activate_along(thread, edge, false);
}
