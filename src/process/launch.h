/* Runs a command so that neither it nor whoever started us can tell that we stand between them.
 *
 * The command gets the streams, descriptors, environment, limits, signal mask and dispositions that
 * we have at ts_launch_init, so call that before changing any of them and before starting threads.
 * From then on, the signals that would end or stop us are blocked, and are relayed instead. */
#pragma once

#include "base/error.h"

#include <signal.h>
#include <sys/types.h>

enum { TS_EXIT_NOT_EXECUTABLE = 126, TS_EXIT_NOT_FOUND = 127 };

struct ts_launch {
    pid_t pid;
    char *path;  /* The program's file, as found through PATH. */
    int signals; /* Poll this: readable when ts_launch_relay has work, or a child has changed. */
    int failure; /* After a failure, 126 or 127 if the program is to blame, and otherwise 0. */
    bool ended;
    int status; /* Once it has ended, as from wait(2). */

    /* Private. */
    int gate, listener_socket;
    pid_t listener, group;
    int stop_asked;
    bool released, stopped;
};

/* Finds `name` as a shell would. NULL if it cannot be run: `failure` is then 126 or 127. */
char *ts_find_program(const char *name, int *failure, GError **error);

/* Finds arguments[0] and forks a child that waits, so that it can be seized or given events.
 * Call ts_launch_deinit whether or not this succeeds. */
bool ts_launch_init(struct ts_launch *launch, char *const *arguments, GError **error);

/* Forks, and returns in the child. The parent stands in for it as for a command, and exits as it
 * does. So a SIGKILL meant for us reaches only the parent; the child then gets `farewell`. The
 * child may leave its session, even after it has launched a command. */
bool ts_launch_shield(int farewell, GError **error);

/* Kills a child that was never released. One that was is left to run. */
void ts_launch_deinit(struct ts_launch *launch);

/* Lets the child exec. This does not wait, since a traced child needs its supervisor. */
void ts_launch_release(struct ts_launch *launch);

/* Once the child has ended: false if that was because exec failed. Sets `failure`. */
bool ts_launch_check(struct ts_launch *launch, GError **error);

/* Passes on the signals that were sent to us alone; those sent to the whole process group, as by
 * Ctrl-C, have reached the command already. Never blocks, except to share a Ctrl-Z. */
void ts_launch_relay(struct ts_launch *launch);

struct ts_event;

/* Show it every event of ts_supervisor_next, after resuming the thread. It notes the command's
 * end, and if job control has stopped the command it stops us too, until we are continued. */
void ts_launch_observe(struct ts_launch *launch, const struct ts_event *event);

/* For a caller with nothing else to poll: blocks until the next event, relaying meanwhile. False
 * when there are no children or tracees left. */
bool ts_launch_next_event(struct ts_launch *launch, struct ts_event *out);

/* Call this last. Returns the command's exit status or, if a signal killed it, kills us by the same
 * signal, with no core dump. */
int ts_exit_like(int wait_status);
