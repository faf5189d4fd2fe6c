/* Our end of the channel: takes the events of each stream, and sees when it has ended. */
#pragma once

#include "trace/engine.h"
#include "trace/qemu/channel.h"

/*  `descriptor` is for the emulator to
 * inherit, and stays ours. */
struct ts_qemu_reader *ts_qemu_reader_create(const struct ts_trace_request *request,
                                             int *descriptor, GError **error);

/* Call this before the program runs, from the thread that will read and destroy. */
void ts_qemu_reader_begin(struct ts_qemu_reader *reader);

/* Any program that still runs goes on untraced. */
void ts_qemu_reader_destroy(struct ts_qemu_reader *reader);
typedef struct ts_qemu_reader ts_qemu_reader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_qemu_reader, ts_qemu_reader_destroy)

/* Replays the chunks that are queued. False if there were none. */
bool ts_qemu_reader_read(struct ts_qemu_reader *reader);

/* Finishes the threads that have ended or made an exec. False if none is left, or can still come.
 */
bool ts_qemu_reader_sweep(struct ts_qemu_reader *reader);

enum ts_qemu_progress {
    TS_QEMU_NO_PLUGIN,
    TS_QEMU_RAN_NOTHING,
    TS_QEMU_RAN_ONE_FILE, /* A static program, or only the loader. */
    TS_QEMU_RAN_MORE,
};
enum ts_qemu_progress ts_qemu_reader_progress(const struct ts_qemu_reader *reader);

/* Brings the outputs' files up to date, if that is due. */
void ts_qemu_reader_save(struct ts_qemu_reader *reader);

/* Hands all that has been counted to the outputs, with notes on what was not. */
void ts_qemu_reader_finish(struct ts_qemu_reader *reader);

/* Says so if a fault may have left the counts a little high. `status` is as from wait(2). */
void ts_qemu_reader_note_faults(const struct ts_qemu_reader *reader, int status);
