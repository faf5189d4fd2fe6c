#include "trace/qemu/replay.h"

#include "trace/qemu/lookahead.h"
#include "trace/qemu/transfers.h"

enum { ROOT_MARGIN = 256 }; /* More than a program moves sp before it first uses it. */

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
                         struct ts_events_ahead ahead)
{
    struct ts_replay_place *place = &thread->place;
    uint32_t id = event % TS_EVENT_WATCHED;
    bool is_first = !thread->model.stack;
    uint64_t end_sp = TS_UNKNOWN_SP, rough_sp = TS_UNKNOWN_SP;
    if (((event != id || is_first) &&
         !ts_look_ahead_for_sp(&replay->blocks, id, ahead, false, &end_sp)) ||
        (is_first && !ts_look_ahead_for_sp(&replay->blocks, id, ahead, true, &rough_sp)))
        return false;
    struct ts_traced_block *block =
        replay->blocks.by_id[id]
            ?: ts_traced_block_create(&replay->blocks, id, thread->pid, place->last);
    if (!block) {
        replay->damaged = true;
        return true;
    }
    bool steps = block->sp_change == TS_SP_STEPPED;
    uint64_t start_sp = steps ? ts_sp_plus(end_sp, -block->sp_step) : TS_UNKNOWN_SP;
    if (ts_is_event(ahead.at, ahead.end, TS_EVENT_STARTING_SP))
        start_sp = ts_event_value(ahead.at);
    if (replay->follows_each_block)
        ts_qemu_simulate_fetches(&thread->simulation, UINT32_MAX);
    if (replay->follows_each_block && place->last && !place->faulted)
        ts_qemu_simulate_transfer(&thread->simulation, place->last, block);
    if (place->last)
        ts_replay_transfer(replay, thread, block, start_sp);
    else
        arrive(thread, block, start_sp ?: ts_sp_plus(rough_sp, ROOT_MARGIN));
    ts_replay_count_block(thread, block);
    ts_qemu_simulate_start(&thread->simulation, block);
    place->faulted = false;
    place->earlier_sp = place->sp;
    place->sp = end_sp || !steps ? end_sp : ts_sp_plus(place->sp, block->sp_step);
    place->sp_change = MAX(place->sp_change, block->sp_change);
    place->last = block;
    return true;
}

static void fault(struct ts_replay *replay, struct ts_replay_thread *thread, uint32_t index)
{
    ts_qemu_simulate_fetches(&thread->simulation, index);
    thread->simulation.block = NULL;
    if (!thread->place.faulted)
        ts_replay_count_tail(thread, ts_block_tail(&replay->blocks, thread->place.last, index), -1);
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
    ts_replay_count_tail(thread, tail, -1);
    replay->requested(replay->context, thread, number, label);
    ts_replay_count_tail(thread, tail, 1);
}

static void replay_value(struct ts_replay *replay, struct ts_replay_thread *thread,
                         const uint32_t *event)
{
    if (*event >= TS_EVENT_ACCESS)
        ts_qemu_simulate_access(&thread->simulation, *event, ts_event_value(event));
    else if (*event == TS_EVENT_LABEL)
        thread->label = event[1];
    else if (*event == TS_EVENT_REQUEST && thread->place.last)
        request(replay, thread, event[1], event[2]);
    else if (*event == TS_EVENT_FAULT && thread->place.last)
        fault(replay, thread, event[1]);
    else if (*event == TS_EVENT_SP)
        thread->place.sp = ts_event_value(event);
    else if (*event == TS_EVENT_CONTEXT)
        thread->place = (struct ts_replay_place){thread->place.last, ts_event_value(event),
                                                 TS_UNKNOWN_SP, TS_SP_LOADED, false};
    else if (*event == TS_EVENT_HANDLER)
        ts_traced_blocks_add_handler(&replay->blocks, ts_event_value(event));
    else if (*event == TS_EVENT_SIGNAL_RETURN && thread->model.stack)
        ts_replay_signal_return(replay, thread);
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
    *++cursor->top = (struct ts_call_frame){.sp = ts_sp_plus(cursor->sp, (int32_t)pushed_by_call),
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
                ts_replay_transfer(replay, thread, block, TS_UNKNOWN_SP);
                cursor = cursor_of(thread);
            }
        }
        ++*(uint64_t *)ts_counters_cell(cursor.counters, block->first.cell);
        cursor.clock += block->first.count;
        cursor.sp = ts_sp_plus(cursor.sp, block->sp_step);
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
                              (struct ts_events_ahead){ts_next_sp_event(at + 1, end), end, is_end}))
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
