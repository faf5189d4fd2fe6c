#include "trace/qemu/replay.h"

enum {
    MAX_LOOKAHEAD = 1 << 15, /* How many words may pass before the stack is used. */

    ROOT_MARGIN = 256, /* More than a program moves sp before it first uses it. */
};

/* The events after the one being replayed. */
struct future {
    const uint32_t *at, *end;
    bool is_end;
};

static uint64_t value_at(const uint32_t *event)
{
    return (uint64_t)event[2] << 32 | event[1];
}

static inline uint64_t stepped(uint64_t sp, int32_t step)
{
    return sp == TS_UNKNOWN_SP ? TS_UNKNOWN_SP : sp + (uint64_t)step;
}

static uint64_t end_of(const struct ts_block_record *record)
{
    uint64_t end = record->address;
    for (unsigned i = 0; i < record->count; i++)
        end += record->lengths[i];
    return end;
}

/* Whether the event at `at` is of this kind, with all of its value. */
static bool is_event(const uint32_t *at, const uint32_t *end, enum ts_stream_event kind)
{
    return end - at >= TS_VALUE_EVENT_WORDS && *at == kind;
}

/* The first event from `at` on that bears on sp. */
static const uint32_t *skip_others(const uint32_t *at, const uint32_t *end)
{
    while (end - at >= TS_VALUE_EVENT_WORDS && *at >= TS_EVENT_LABEL)
        at += TS_VALUE_EVENT_WORDS;
    return at;
}

/* Works back from the next sp that the plugin saw to sp at the end of block `id`, or TS_UNKNOWN_SP.
 * With `roughly`, a block that sets sp anew does not stop it. False if more events are needed. */
static bool foresee_sp(struct ts_replay *replay, uint32_t id, struct future future, bool roughly,
                       uint64_t *sp)
{
    const struct ts_block_record *last = ts_block_record_of(&replay->blocks, id);
    const uint32_t *at = future.at;
    int64_t moved = 0;
    *sp = TS_UNKNOWN_SP;
    if (is_event(at, future.end, TS_EVENT_STARTING_SP))
        at = skip_others(at + TS_VALUE_EVENT_WORDS, future.end);
    for (const uint32_t *after; last && at < future.end && *at < TS_EVENT_SP; at = after) {
        after = skip_others(at + 1, future.end);
        const struct ts_block_record *next =
            ts_block_record_of(&replay->blocks, *at % TS_EVENT_WATCHED);
        if (!next || at - future.at > MAX_LOOKAHEAD)
            return true;
        if (last->taken_sp_step && next->address != end_of(last))
            moved += last->taken_sp_step;
        bool watched = *at >= TS_EVENT_WATCHED;
        if (watched && is_event(after, future.end, TS_EVENT_STARTING_SP) &&
            !ts_traced_blocks_is_handler(&replay->blocks, next->address)) {
            *sp = value_at(after) - (uint64_t)moved;
            return true;
        }
        if ((watched || next->sp_change != TS_SP_STEPPED) && !roughly)
            return after < future.end || future.is_end;
        moved += next->sp_step;
        last = next;
    }
    if (is_event(at, future.end, TS_EVENT_SP))
        *sp = value_at(at) - (uint64_t)moved;
    return at < future.end || future.is_end;
}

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

static void return_from_signal(struct ts_replay *replay, struct ts_replay_thread *thread)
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
    uint64_t sp = stepped(thread->place.sp, from->taken_sp_step);
    const struct ts_call_frame *frame = ts_calls_return(&thread->model, to->address, sp);
    if (!frame)
        return false;
    thread->place.sp = sp == TS_UNKNOWN_SP ? stepped(frame->sp, from->pops) : sp;
    thread->place.sp_change = TS_SP_STEPPED;
    return true;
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

static void count_tail(const struct ts_replay_thread *thread, const struct ts_block_part *tail,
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
        count_tail(thread, exit->unfinished, -1);
    if (exit->to->end == from->end)
        thread->place.sp = stepped(thread->place.sp, -exit->to->sp_step);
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
        place->sp = stepped(place->sp, from->taken_sp_step);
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
    return sp == TS_UNKNOWN_SP || sp != stepped(thread->place.sp, from->taken_sp_step);
}

/* `sp` is the one at the start of `to`, where the plugin watched that block. */
static void transfer(struct ts_replay *replay, struct ts_replay_thread *thread,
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

static void run_parts(struct ts_replay_thread *thread, struct ts_traced_block *block)
{
    for (struct ts_block_part *part = &block->first; part; part = part->next) {
        if (part != &block->first && part->edge.flags & TS_EDGE_ENTERS &&
            part->edge.to != part->edge.from)
            ts_calls_jump(&thread->model, &part->edge, TS_UNKNOWN_SP);
        count_runs(thread->model.counters, part, 1);
    }
}

/* A thread's first block, or the first after a sigreturn that matched no signal. */
static void arrive(struct ts_replay_thread *thread, const struct ts_traced_block *block,
                   uint64_t sp)
{
    struct ts_call_edge edge = block->first.edge;
    if (thread->model.stack)
        ts_calls_signal_return(&thread->model, &edge, sp);
    else
        ts_calls_start(&thread->model, thread->root, edge.to, sp);
}

/* Any block, the careful way. False if it must wait for more events. */
static bool replay_block(struct ts_replay *replay, struct ts_replay_thread *thread, uint32_t event,
                         struct future future)
{
    struct ts_replay_place *place = &thread->place;
    uint32_t id = event % TS_EVENT_WATCHED;
    bool is_first = !thread->model.stack;
    uint64_t end_sp = TS_UNKNOWN_SP, rough_sp = TS_UNKNOWN_SP;
    if (((event != id || is_first) && !foresee_sp(replay, id, future, false, &end_sp)) ||
        (is_first && !foresee_sp(replay, id, future, true, &rough_sp)))
        return false;
    struct ts_traced_block *block =
        replay->blocks.by_id[id]
            ?: ts_traced_block_create(&replay->blocks, id, thread->pid, place->last);
    if (!block) {
        replay->damaged = true;
        return true;
    }
    bool steps = block->sp_change == TS_SP_STEPPED;
    uint64_t start_sp = steps ? stepped(end_sp, -block->sp_step) : TS_UNKNOWN_SP;
    if (is_event(future.at, future.end, TS_EVENT_STARTING_SP))
        start_sp = value_at(future.at);
    if (replay->follows_each_block)
        ts_qemu_simulate_fetches(&thread->simulation, UINT32_MAX);
    if (replay->follows_each_block && place->last && !place->faulted)
        ts_qemu_simulate_transfer(&thread->simulation, place->last, block);
    if (place->last)
        transfer(replay, thread, block, start_sp);
    else
        arrive(thread, block, start_sp ?: stepped(rough_sp, ROOT_MARGIN));
    run_parts(thread, block);
    ts_qemu_simulate_start(&thread->simulation, block);
    place->faulted = false;
    place->earlier_sp = place->sp;
    place->sp = end_sp || !steps ? end_sp : stepped(place->sp, block->sp_step);
    place->sp_change = MAX(place->sp_change, block->sp_change);
    place->last = block;
    return true;
}

static void fault(struct ts_replay *replay, struct ts_replay_thread *thread, uint32_t index)
{
    ts_qemu_simulate_fetches(&thread->simulation, index);
    thread->simulation.block = NULL;
    if (!thread->place.faulted)
        count_tail(thread, ts_block_tail(&replay->blocks, thread->place.last, index), -1);
    thread->place.faulted = true;
}

/* The block was counted whole, but its rest comes after the request. */
static void request(struct ts_replay *replay, struct ts_replay_thread *thread, uint32_t number,
                    uint32_t index)
{
    const struct ts_block_part *tail = ts_block_tail(&replay->blocks, thread->place.last, index);
    g_autofree char *label = ts_text_record_of(replay->channel, thread->label);
    thread->label = 0;
    ts_qemu_simulate_fetches(&thread->simulation, index);
    count_tail(thread, tail, -1);
    replay->requested(replay->context, thread, number, label);
    count_tail(thread, tail, 1);
}

static void replay_value(struct ts_replay *replay, struct ts_replay_thread *thread,
                         const uint32_t *event)
{
    if (*event >= TS_EVENT_ACCESS)
        ts_qemu_simulate_access(&thread->simulation, *event, value_at(event));
    else if (*event == TS_EVENT_LABEL)
        thread->label = event[1];
    else if (*event == TS_EVENT_REQUEST && thread->place.last)
        request(replay, thread, event[1], event[2]);
    else if (*event == TS_EVENT_FAULT && thread->place.last)
        fault(replay, thread, event[1]);
    else if (*event == TS_EVENT_SP)
        thread->place.sp = value_at(event);
    else if (*event == TS_EVENT_CONTEXT)
        thread->place = (struct ts_replay_place){thread->place.last, value_at(event), TS_UNKNOWN_SP,
                                                 TS_SP_LOADED, false};
    else if (*event == TS_EVENT_HANDLER)
        ts_traced_blocks_add_handler(&replay->blocks, value_at(event));
    else if (*event == TS_EVENT_SIGNAL_RETURN && thread->model.stack)
        return_from_signal(replay, thread);
    else if (*event == TS_EVENT_FORK && thread->model.stack)
        replay->forked(replay->context, thread, event[1]);
    else
        replay->damaged |= *event != TS_EVENT_STARTING_SP && *event != TS_EVENT_FAULT;
}

/* The replay keeps up with QEMU only with all of this in registers, and the model's two commonest
 * events done in line, as the x86-64 engine does them. Both are for runs without contexts. */
struct replay_cursor {
    struct ts_counters *counters;
    struct ts_call_frame *top;
    struct ts_traced_block *last;
    uint64_t clock, sp;
};

static inline bool call_in_line(struct replay_cursor *cursor, unsigned pushed_by_call)
{
    struct ts_counters *counters = cursor->counters;
    const struct ts_traced_block *caller = cursor->last;
    if (cursor->top >= counters->limit)
        return false;
    *++cursor->top = (struct ts_call_frame){.sp = stepped(cursor->sp, (int32_t)pushed_by_call),
                                            .return_address = caller->return_address,
                                            .newest = counters->newest};
    ((struct ts_arc_counts *)ts_counters_cell(counters, caller->arc_cell))->calls++;
    struct ts_activation *activation = ts_counters_cell(counters, caller->callee_cell);
    if (!activation->arc) {
        *activation = (struct ts_activation){caller->arc_cell, counters->newest, 0};
        activation->start[TS_COST_IR] = cursor->clock;
        counters->newest = caller->callee_cell;
    }
    return true;
}

static inline bool return_in_line(struct replay_cursor *cursor, uint64_t target)
{
    struct ts_counters *counters = cursor->counters;
    const struct ts_call_frame *top = cursor->top;
    if (top->return_address != target || top->sp != cursor->sp || top->context ||
        cursor->last->taken_sp_step)
        return false;
    while (counters->newest != top->newest) {
        struct ts_activation *activation = ts_counters_cell(counters, counters->newest);
        ((struct ts_arc_counts *)ts_counters_cell(counters, activation->arc))->costs[TS_COST_IR] +=
            cursor->clock - activation->start[TS_COST_IR];
        counters->newest = activation->older;
        activation->arc = 0;
    }
    cursor->top--;
    return true;
}

static inline struct replay_cursor cursor_of(const struct ts_replay_thread *thread)
{
    struct ts_counters *counters = thread->model.counters;
    return (struct replay_cursor){counters, counters->top, thread->place.last,
                                  counters->clock[TS_COST_IR], thread->place.sp};
}

static inline void put_back(struct ts_replay_thread *thread, const struct replay_cursor *cursor)
{
    cursor->counters->top = cursor->top;
    cursor->counters->clock[TS_COST_IR] = cursor->clock;
    thread->place.last = cursor->last;
    thread->place.sp = cursor->sp;
}

/* Replays the blocks that are known and simple, and gives the first event that is not one. */
static __attribute__((noinline)) const uint32_t *replay_quickly(struct ts_replay *replay,
                                                                struct ts_replay_thread *thread,
                                                                const uint32_t *at,
                                                                const uint32_t *end)
{
    struct ts_traced_block *const *by_id = replay->blocks.by_id;
    unsigned pushed_by_call = thread->model.calls->pushed_by_call;
    struct replay_cursor cursor = cursor_of(thread);
    for (; at < end && *at < TS_MAX_RECORDS; at++) {

        struct ts_traced_block *block = by_id[*at], *last = cursor.last;
        if (!block || !block->is_simple)
            break;
        if ((last->plain[0] != block) & (last->plain[1] != block)) {
            if (last->callee == block
                    ? call_in_line(&cursor, pushed_by_call)
                    : last->may_return && return_in_line(&cursor, block->address)) {
                thread->place.sp_change = TS_SP_STEPPED;
            } else {
                put_back(thread, &cursor);
                transfer(replay, thread, block, TS_UNKNOWN_SP);
                cursor = cursor_of(thread);
            }
        }
        ++*(uint64_t *)ts_counters_cell(cursor.counters, block->first.cell);
        cursor.clock += block->first.count;
        cursor.sp = stepped(cursor.sp, block->sp_step);
        cursor.last = block;
    }
    put_back(thread, &cursor);
    return at;
}

/* Gives the first event that must wait for more. */
static const uint32_t *replay_all(struct ts_replay *replay, struct ts_replay_thread *thread,
                                  const uint32_t *at, const uint32_t *end, bool is_end)
{
    while (!replay->damaged) {
        if (thread->place.last && !thread->place.faulted && !replay->follows_each_block)
            at = replay_quickly(replay, thread, at, end);
        if (at == end)
            break;
        if (*at < TS_EVENT_SP) {
            if (!replay_block(replay, thread, *at,
                              (struct future){skip_others(at + 1, end), end, is_end}))
                return at;
            at++;
        } else if (end - at >= TS_VALUE_EVENT_WORDS) {
            replay_value(replay, thread, at);
            at += TS_VALUE_EVENT_WORDS;
        } else {
            replay->damaged = true;
        }
    }
    return end;
}

void ts_replay_events(struct ts_replay *replay, struct ts_replay_thread *thread,
                      const uint32_t *events, size_t count, bool is_end)
{
    g_autoptr(GArray) held = g_steal_pointer(&thread->held);
    if (held) {
        g_array_append_vals(held, events, (unsigned)count);
        events = (const uint32_t *)held->data;
        count = held->len;
    }
    const uint32_t *rest = replay_all(replay, thread, events, events + count, is_end);
    if (is_end)
        ts_qemu_simulate_fetches(&thread->simulation, UINT32_MAX);
    if (rest != events + count)
        thread->held = g_array_append_vals(g_array_new(false, false, sizeof *events), rest,
                                           (unsigned)(events + count - rest));
}
