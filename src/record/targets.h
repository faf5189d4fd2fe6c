/* The processes that are there already when a recording starts: those of -p with their
 * descendants, those of a cgroup, or all. */
#pragma once

#include "record/options.h"

/* The processes (pid_t) that the ids of -p belong to. NULL if one of them is not running. */
GArray *ts_targets_resolve(const GArray *ids, GError **error);

/* The folder of a cgroup, given as a path or as /proc/PID/cgroup names it. -1 on failure. */
int ts_targets_open_cgroup(const char *path, GError **error);

/* `named` is set for the processes that the user gave. False ends the search. */
typedef bool ts_target_visitor(void *context, pid_t pid, bool named, GError **error);

/* Visits each process once. One that starts meanwhile is visited too, unless its parent had been by
 * the time of the last look. */
bool ts_targets_visit(const struct ts_record_options *options, int cgroup, ts_target_visitor *visit,
                      void *context, GError **error);

/* The command line of a process, or NULL. */
char *ts_targets_command_line(pid_t pid);
