#include "trace/qemu/lookahead.h"

enum { MAX_LOOKAHEAD = 1 << 15 }; /* How many words may pass before the stack is used. */

static uint64_t end_of(const struct ts_block_record *record)
{
    uint64_t end = record->address;
    for (unsigned i = 0; i < record->count; i++)
        end += record->lengths[i];
    return end;
}

bool ts_look_ahead_for_sp(struct ts_traced_blocks *blocks, uint32_t id,
                          struct ts_events_ahead ahead, bool roughly, uint64_t *sp)
{
    const struct ts_block_record *last = ts_block_record_of(blocks, id);
    const uint32_t *at = ahead.at;
    int64_t moved = 0;
    *sp = TS_UNKNOWN_SP;
    if (ts_is_event(at, ahead.end, TS_EVENT_STARTING_SP))
        at = ts_next_sp_event(at + TS_VALUE_EVENT_WORDS, ahead.end);
    for (const uint32_t *after; last && at < ahead.end && *at < TS_EVENT_SP; at = after) {
        after = ts_next_sp_event(at + 1, ahead.end);
        const struct ts_block_record *next = ts_block_record_of(blocks, *at % TS_EVENT_WATCHED);
        if (!next || at - ahead.at > MAX_LOOKAHEAD)
            return true;
        if (last->taken_sp_step && next->address != end_of(last))
            moved += last->taken_sp_step;
        bool watched = *at >= TS_EVENT_WATCHED;
        if (watched && ts_is_event(after, ahead.end, TS_EVENT_STARTING_SP) &&
            !ts_traced_blocks_is_handler(blocks, next->address)) {
            *sp = ts_event_value(after) - (uint64_t)moved;
            return true;
        }
        if ((watched || next->sp_change != TS_SP_STEPPED) && !roughly)
            return after < ahead.end || ahead.is_end;
        moved += next->sp_step;
        last = next;
    }
    if (ts_is_event(at, ahead.end, TS_EVENT_SP))
        *sp = ts_event_value(at) - (uint64_t)moved;
    return at < ahead.end || ahead.is_end;
}
