/* Our end of the channel: keeps a model for each process and thread that writes to it. */
#pragma once

#include "trace/engine.h"
#include "trace/qemu/channel.h"

/* The thread that creates it must be the one to destroy it. `descriptor` is for the emulator to
 * inherit, and the caller closes it. */
struct ts_qemu_reader *ts_qemu_reader_create(const struct ts_trace_request *request,
                                             int *descriptor, GError **error);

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

/* Adds all that has been counted, with notes on what was not. */
bool ts_qemu_reader_finish(struct ts_qemu_reader *reader, pid_t pid, struct ts_profile *profile,
                           GError **error);
