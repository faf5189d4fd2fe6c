/* Serves the threads that we trace, for whichever sources want them traced. A thread is detached at
 * its first suitable stop after no source `keeps` it. */
#pragma once

#include "record/threads.h"

struct ts_tracees *ts_tracees_create(void);
void ts_tracees_destroy(struct ts_tracees *tracees);

/* Why a process must never be traced, or NULL. */
const char *ts_tracees_exemption(struct ts_process *process);

/* Whether its threads are to be left untraced for now. */
bool ts_tracees_leave_alone(const struct ts_recorder *recorder, const struct ts_process *process);

bool ts_tracees_seize(struct ts_thread *thread, GError **error);

/* Takes note of what a thread is waiting in, so that the call keeps its timeout if we have to
 * restart it. It has been waiting `since` then at least. */
void ts_tracees_note_wait(struct ts_thread *thread, uint64_t since);

/* From a source's `stopped`: keeps the thread stopped until ts_tracees_let_go. */
void ts_tracees_hold(struct ts_thread *thread);
void ts_tracees_let_go(struct ts_thread *thread);

/* For every event of ts_supervisor_next. */
void ts_tracees_handle(struct ts_recorder *recorder, struct ts_event *event);

/* Call it every few milliseconds. Returns how long the next call can wait. */
uint64_t ts_tracees_tick(struct ts_recorder *recorder);

/* Once the recorder is `ending`: has the sources withdraw from every process. */
void ts_tracees_end(struct ts_recorder *recorder);

/* Whether we could now exit and leave no trace. A call that we have restarted keeps its timeout
 * only if we see it return; with `hurry`, we do not wait for that. */
bool ts_tracees_settled(struct ts_recorder *recorder, bool hurry);
