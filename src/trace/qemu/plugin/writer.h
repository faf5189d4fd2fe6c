/* The plugin's end of the channel. */
#pragma once

#include "trace/qemu/channel.h"

#define TS_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

extern struct ts_channel *ts_shared;

/* This thread's. At first it has no room, so that the first event opens a real one. */
extern TS_THREAD_LOCAL struct ts_stream *ts_own_stream;

/* Maps the channel and closes its descriptor. `on_chunk` is called for each chunk that is filled.
 */
bool ts_writer_attach(int descriptor, const char *command, void (*on_chunk)(void));

/* Hands this thread's events so far to the reader, and gives the room for more. Waits if the reader
 * is far behind. Once there is no reader, events go nowhere. */
uint32_t *ts_writer_submit(void);

/* For ts_write_event, which stays a leaf by ending with this. */
void ts_write_event_in_new_chunk(uint32_t event);

static inline void ts_write_event(uint32_t event)
{
    struct ts_stream *stream = ts_own_stream;
    uint32_t *at = stream->at;
    if (__builtin_expect(at == stream->end, false)) {
        ts_write_event_in_new_chunk(event);
    } else {
        *at = event;
        stream->at = at + 1;
    }
}

void ts_write_value(uint32_t event, uint64_t value);

/* The id of a record equal to this one, which `is_new` says was added now. 0 if there is no room.
 */
uint32_t ts_write_record(const struct ts_record *record, bool *is_new);

/* Likewise for a text, which may be cut short. */
uint32_t ts_write_text(const char *text);
