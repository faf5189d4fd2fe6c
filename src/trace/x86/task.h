/* A traced thread, as the supervisor sees it. */
#pragma once

#include "process/restart.h"
#include "trace/x86/space.h"

#include <sys/user.h>

/* The program's own state at a mark. */
struct ts_snapshot {
    struct user_regs_struct own, translated;
    uint64_t clock; /* With all of the block that the mark says it has. */
    uint32_t block;
    struct ts_x86_mark mark;
};

enum ts_task_state {
    TS_TASK_UNANNOUNCED, /* It has stopped for the first time, but we do not know its parent yet. */
    TS_TASK_UNSTARTED,   /* The other way round. */
    TS_TASK_RUNNING,
    TS_TASK_HOLDING,    /* It runs to a mark, where it will get `signal`. */
    TS_TASK_DELIVERING, /* It has been given a signal, with the program's registers. */
    TS_TASK_NATIVE,     /* It runs one instruction in its own place. */
    TS_TASK_EXITING,
};

struct ts_traced_task {
    pid_t tid;
    enum ts_task_state state;
    struct ts_x86_space *space; /* NULL until the command's exec. */
    struct ts_area *area;
    uint64_t own_gs; /* The program's gs base. */
    struct ts_restart restart;

    struct ts_snapshot snapshot;
    siginfo_t signal;
    uint64_t mask; /* Its own, while it has ours. */

    bool tick_deferred; /* We have blocked a timer's signal for a moment. */

    /* How it is to start. The snapshot is its parent's. */
    enum ts_runtime_command command;
    uint64_t region_address, parent_area;
    uint32_t function;
    bool collecting;
    struct ts_event first_stop; /* In TS_TASK_UNANNOUNCED. */
};

/* snapshot.c */

bool ts_task_read(const struct ts_traced_task *task, struct user_regs_struct *out);
void ts_task_write(const struct ts_traced_task *task, const struct user_regs_struct *registers);

/* False unless the registers are at a mark. `area` is the one that their gs points into. */
bool ts_snapshot_take(const struct ts_x86_space *space, const struct ts_area *area, uint64_t own_gs,
                      const struct user_regs_struct *registers, struct ts_snapshot *out);

/* The rest of the snapshot's block will not run: makes the counts and the clock say so. */
void ts_snapshot_abandon(struct ts_traced_task *task, struct ts_snapshot *snapshot);

/* The function that the snapshot's block belongs to. */
uint32_t ts_snapshot_function(const struct ts_x86_space *space, const struct ts_snapshot *snapshot);

/* Sets the thread's registers so that it goes to `code` with the program's state `own`. */
void ts_task_send(struct ts_traced_task *task, struct user_regs_struct own, uint64_t clock,
                  uint64_t code);

/* Counts what a thread that is ending has done of its last block. */
void ts_task_settle(struct ts_traced_task *task);

/* requests.c. It may set space->error. */
void ts_serve_request(struct ts_x86_space *space, struct ts_runtime_thread *thread);

/* signals.c. Each resumes the thread, unless it sets task->space->error. */

void ts_task_on_signal(struct ts_traced_task *task, const struct ts_event *event);
void ts_task_on_stop(struct ts_traced_task *task, const struct ts_event *event);

/* Call this first at any stop of a thread that has a tick deferred. */
void ts_task_unblock_tick(struct ts_traced_task *task);

/* start.c. `event` is the thread's latest, before and after. It is then still to be passed, or is
 * the thread's end. */

/* At TS_EVENT_EXEC. If the space has been used before, and cannot be put where it was, this fails
 * with no error. */
bool ts_task_start_program(struct ts_traced_task *task, struct ts_event *event, GError **error);

/* Prepares `child` at its parent's TS_EVENT_NEW_TASK. */
bool ts_task_prepare_child(struct ts_traced_task *child, const struct ts_traced_task *parent,
                           GQueue *spares, GError **error);

/* At the child's first stop. */
bool ts_task_start_child(struct ts_traced_task *task, struct ts_event *other, GError **error);
