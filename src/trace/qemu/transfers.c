#include "trace/qemu/transfers.h"

#include "core/calls/stacks.h"

/* A signal frame's `resume` has room above the model's 32 bits, for the block that ran before it.
 */
enum { FAULTED_SHIFT = 32, INTERRUPTED_BLOCK_SHIFT };

static void enter_handler(struct ts_replay_thread *thread, const struct ts_traced_block *handler,
                          uint64_t sp)
{
    const struct ts_traced_block *last = thread->place.last;
    struct ts_call_edge edge = {.site = last->last_instruction,
                                .target = handler->address,
                                .from = last->last_function,
                                .to = handler->first.edge.to,
                                .flags = TS_EDGE_ENTERS};
    ts_calls_signal(&thread->model, &edge, thread->place.sp, sp);
    thread->model.counters->top[-1].resume |= (uint64_t)last->id << INTERRUPTED_BLOCK_SHIFT |
                                              (uint64_t)thread->place.faulted << FAULTED_SHIFT;
    thread->place.sp = sp;
}

/* Closes the newest signal frame, `frame`, and goes back to just after the block that ran before.
 */
static void leave_handler(struct ts_replay *replay, struct ts_replay_thread *thread,
                          const struct ts_call_frame *frame)
{
    struct ts_traced_block *last = replay->blocks.by_id[frame->resume >> INTERRUPTED_BLOCK_SHIFT];
    thread->place = (struct ts_replay_place){last, frame->sp, TS_UNKNOWN_SP, last->sp_change,
                                             frame->resume >> FAULTED_SHIFT & 1};
    struct ts_call_edge edge = {.target = last->last_instruction, .to = last->last_function};
    ts_calls_signal_return(&thread->model, &edge, frame->sp);
}

void ts_replay_signal_return(struct ts_replay *replay, struct ts_replay_thread *thread)
{
    ts_qemu_simulate_fetches(&thread->simulation, UINT32_MAX);
    const struct ts_call_frame *top = thread->model.counters->top;
    if (top->return_address & TS_SIGNAL_MARK)
        leave_handler(replay, thread, top);
    else
        thread->place = (struct ts_replay_place){.sp_change = TS_SP_LOADED};
}

/* After an indirect transfer and with no sp, a handler's first block was taken for a signal. If the
 * handler now returns to the program rather than to a trampoline, it was only called. */
static bool undo_false_signal(struct ts_replay *replay, struct ts_replay_thread *thread,
                              uint64_t target)
{
    const struct ts_call_frame *top = thread->model.counters->top;
    if (top->return_address || !(top[-1].return_address & TS_SIGNAL_MARK))
        return false;
    const struct ts_traced_block *caller =
        replay->blocks.by_id[top[-1].resume >> INTERRUPTED_BLOCK_SHIFT];
    bool called = caller->transfer == TS_TRANSFER_INDIRECT_CALL && caller->return_address == target;
    if (!called && (top[-2].return_address & ~TS_WATCHED_MARK) != target)
        return false;
    struct ts_replay_place place = thread->place;
    leave_handler(replay, thread, top - 1);
    thread->place = place;
    return called;
}

static inline bool try_return(struct ts_replay_thread *thread, const struct ts_traced_block *from,
                              const struct ts_traced_block *to)
{
    uint64_t sp = ts_sp_plus(thread->place.sp, from->taken_sp_step);
    const struct ts_call_frame *frame = ts_calls_return(&thread->model, to->address, sp);
    if (!frame)
        return false;
    thread->place.sp = sp == TS_UNKNOWN_SP ? ts_sp_plus(frame->sp, from->pops) : sp;
    thread->place.sp_change = TS_SP_STEPPED;
    return true;
}

/* With no sp, the model takes a jump to land in the innermost activation of `function`. That is a
 * guess if several had made the calls up to `old_top`. */
static void note_if_guessed(const struct ts_replay *replay, const struct ts_replay_thread *thread,
                            const struct ts_call_frame *old_top, uint32_t function)
{
    unsigned activations = 0;
    for (const struct ts_call_frame *frame = old_top;
         frame > thread->model.stack->frames && activations < 2; frame--)
        activations += ts_traced_blocks_caller(&replay->blocks, frame->return_address &
                                                                    ~TS_WATCHED_MARK) == function;
    if (activations > 1)
        thread->model.calls->table->guesses |= TS_GUESSED_LANDING;
}

static void jump(struct ts_replay *replay, struct ts_replay_thread *thread,
                 struct ts_call_edge *edge)
{
    struct ts_replay_place *place = &thread->place;
    const struct ts_call_frame *top = thread->model.counters->top;
    uint64_t sp = place->sp;
    bool enters = edge->flags & TS_EDGE_ENTERS;
    /* Frames that were opened while the stack was not watched may have only addresses to go by. */
    if (top->sp == TS_UNKNOWN_SP && !enters && !replay->channel->needs_sp)
        sp = TS_UNKNOWN_SP;
    edge->flags &= ~TS_EDGE_KEEPS_STACK;
    if (place->sp_change == TS_SP_STEPPED || place->sp_change == TS_SP_RESIZED)
        edge->flags |= TS_EDGE_KEEPS_STACK;
    const struct ts_call_stack *stack = thread->model.stack;
    ts_calls_jump(&thread->model, edge, sp);
    if (sp == TS_UNKNOWN_SP && !enters && thread->model.stack == stack &&
        thread->model.counters->top < top)
        note_if_guessed(replay, thread, top, edge->to);
    if (!(edge->flags & TS_EDGE_KEEPS_STACK) && !replay->channel->needs_sp &&
        (thread->model.stack != stack || thread->model.counters->top < top))
        __atomic_store_n(&replay->channel->needs_sp, true, __ATOMIC_RELAXED);
    place->sp_change = TS_SP_STEPPED;
}

static void count_runs(struct ts_counters *counters, const struct ts_block_part *part, int times)
{
    *(uint64_t *)ts_counters_cell(counters, part->cell) += (uint64_t)times;
    counters->clock[TS_COST_IR] += (uint64_t)times * part->count;
}

void ts_replay_count_tail(const struct ts_replay_thread *thread, const struct ts_block_part *tail,
                          int times)
{
    for (; tail; tail = tail->next)
        count_runs(thread->model.counters, tail, times);
}

/* Takes back the instructions that were counted but had not run. */
static void go_again(struct ts_replay_thread *thread, const struct ts_traced_block *from,
                     const struct ts_block_exit *exit)
{
    if (!thread->place.faulted)
        ts_replay_count_tail(thread, exit->unfinished, -1);
    if (exit->to->end == from->end)
        thread->place.sp = ts_sp_plus(thread->place.sp, -exit->to->sp_step);
    else if (from->sp_step)
        thread->place.sp = TS_UNKNOWN_SP;
}

/* Lets the next such call be made in line, if nothing about it needs the model. */
static void remember_call(const struct ts_count_layout *layout, struct ts_traced_block *from,
                          const struct ts_block_exit *exit)
{
    if (layout->max_contexts || exit->edge.to & TS_FUNCTION_NEEDS_MODEL ||
        !exit->edge.arcs[false] || exit->edge.flags != TS_EDGE_ENTERS || exit->to->is_handler ||
        from->taken_sp_step || from->abandons_stack)
        return;
    from->callee = exit->to;
    from->callee_cell = ts_function_cell(exit->edge.to);
    from->arc_cell = exit->edge.arcs[false];
}

static void call(struct ts_replay *replay, struct ts_replay_thread *thread,
                 struct ts_traced_block *from, struct ts_block_exit *exit)
{
    struct ts_replay_place *place = &thread->place;
    uint64_t frame_end = thread->model.counters->top->sp;
    /* The end of a variable-length array's scope loads sp too, but stays inside the frame. */
    bool starts_stack = from->abandons_stack && place->sp && place->earlier_sp && frame_end &&
                        (place->sp < place->earlier_sp || place->sp > frame_end);
    exit->edge.flags &= ~TS_EDGE_STARTS_STACK;
    if (starts_stack) {
        exit->edge.flags |= TS_EDGE_STARTS_STACK;
        __atomic_store_n(&replay->channel->needs_sp, true, __ATOMIC_RELAXED);
    }
    ts_calls_call(&thread->model, &exit->edge, place->sp, from->return_address, 0);
    remember_call(&replay->blocks.code->layout, from, exit);
    place->sp_change = TS_SP_STEPPED;
}

static void go_abruptly(struct ts_replay *replay, struct ts_replay_thread *thread,
                        const struct ts_traced_block *from, struct ts_block_exit *exit)
{
    bool switched =
        from->transfer == TS_TRANSFER_SYSTEM_CALL && thread->place.sp_change == TS_SP_LOADED;
    if (!switched)
        thread->place = (struct ts_replay_place){.sp_change = TS_SP_LOADED};
    /* A saved context resumes inside getcontext, whose return then shows where it has landed. */
    if (!switched || exit->to->enters)
        jump(replay, thread, &exit->edge);
}

static void take_exit(struct ts_replay *replay, struct ts_replay_thread *thread,
                      struct ts_traced_block *from, struct ts_block_exit *exit)
{
    struct ts_replay_place *place = &thread->place;
    if (exit->taken)
        place->sp = ts_sp_plus(place->sp, from->taken_sp_step);
    switch (exit->kind) {
    case TS_EXIT_PLAIN:
    case TS_EXIT_LOCAL:
        break;
    case TS_EXIT_CALL:
        call(replay, thread, from, exit);
        break;
    case TS_EXIT_AGAIN:
        go_again(thread, from, exit);
        break;
    case TS_EXIT_ABRUPT:
        go_abruptly(replay, thread, from, exit);
        break;
    case TS_EXIT_INDIRECT:
        if (undo_false_signal(replay, thread, exit->to->address))
            break;
        __attribute__((fallthrough));
    case TS_EXIT_JUMP:
        jump(replay, thread, &exit->edge);
    }
}

/* `sp` is the one that the handler starts with, if that is known. */
static bool is_signal(const struct ts_replay_thread *thread, const struct ts_block_exit *exit,
                      uint64_t sp)
{
    const struct ts_traced_block *from = thread->place.last;
    if (exit->kind == TS_EXIT_ABRUPT)
        return true;
    if (!exit->taken || from->transfer == TS_TRANSFER_JUMP || from->transfer == TS_TRANSFER_CALL)
        return false;
    return sp == TS_UNKNOWN_SP || sp != ts_sp_plus(thread->place.sp, from->taken_sp_step);
}

void ts_replay_transfer(struct ts_replay *replay, struct ts_replay_thread *thread,
                        struct ts_traced_block *to, uint64_t sp)
{
    struct ts_traced_block *from = thread->place.last;
    if (from->may_return) {
        if (try_return(thread, from, to))
            return;
        /* An interpreter's dispatch, or a switch. */
        if (to->first.edge.to == from->last_function && !thread->place.sp_change && !to->enters &&
            from->transfer != TS_TRANSFER_RETURN && !from->taken_sp_step && !to->is_handler)
            return;
    }
    struct ts_block_exit *exit = from->latest_exit;
    if (!exit || exit->to != to)
        exit = ts_block_exit(&replay->blocks, from, to);
    if (to->is_handler && is_signal(thread, exit, sp))
        enter_handler(thread, to, sp);
    else
        take_exit(replay, thread, from, exit);
}

void ts_replay_count_block(struct ts_replay_thread *thread, struct ts_traced_block *block)
{
    for (struct ts_block_part *part = &block->first; part; part = part->next) {
        if (part != &block->first && part->edge.flags & TS_EDGE_ENTERS &&
            part->edge.to != part->edge.from)
            ts_calls_jump(&thread->model, &part->edge, TS_UNKNOWN_SP);
        count_runs(thread->model.counters, part, 1);
    }
}
