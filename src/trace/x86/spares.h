/* The spaces of programs that have ended, for when the same file runs again. With no randomisation
 * its code is then where it was, so a script's commands are translated once. Likewise a child's
 * space serves the next child of a parent that has not changed meanwhile. */
#pragma once

#include "trace/x86/space.h"

/* A GQueue of spaces, the latest first. */

/* Whether this thread may be given a spare, or leave one. */
bool ts_may_share_translations(pid_t tid);

/* Takes a space whose program has ended, and keeps it or destroys it. */
void ts_spares_add(GQueue *spares, struct ts_x86_space *space);

/* For a process that has just made an exec: a spare that suits it, unless `spares` is NULL, or else
 * a new space. */
struct ts_x86_space *ts_spares_take(GQueue *spares, const struct ts_trace_request *request,
                                    pid_t pid, GError **error);

/* Likewise for the child of a fork. */
struct ts_x86_space *ts_spares_take_child(GQueue *spares, const struct ts_x86_space *parent,
                                          pid_t pid, GError **error);
