/* The plugin learns sp only when the program next uses the stack, so the replay reads ahead. */
#pragma once

#include "trace/qemu/blocks.h"

/* The events after the one being replayed. */
struct ts_events_ahead {
    const uint32_t *at, *end;
    bool is_end; /* No more will come. */
};

static inline uint64_t ts_event_value(const uint32_t *event)
{
    return (uint64_t)event[2] << 32 | event[1];
}

/* Whether the event at `at` is of this kind, with all of its value. */
static inline bool ts_is_event(const uint32_t *at, const uint32_t *end, enum ts_stream_event kind)
{
    return end - at >= TS_VALUE_EVENT_WORDS && *at == kind;
}

/* The first event from `at` on that bears on sp. */
static inline const uint32_t *ts_next_sp_event(const uint32_t *at, const uint32_t *end)
{
    while (end - at >= TS_VALUE_EVENT_WORDS && *at >= TS_EVENT_LABEL)
        at += TS_VALUE_EVENT_WORDS;
    return at;
}

/* Works back from the next sp that the plugin saw to sp at the end of block `id`, or TS_UNKNOWN_SP.
 * With `roughly`, a block that sets sp anew does not stop it. False if more events are needed. */
bool ts_look_ahead_for_sp(struct ts_traced_blocks *blocks, uint32_t id,
                          struct ts_events_ahead ahead, bool roughly, uint64_t *sp);
