/* The spaces of programs that have ended, for when the same file runs again. With no randomisation
 * its code is then where it was, so a script's commands are translated once. */
#pragma once

#include "trace/x86/space.h"

/* A GQueue of spaces, the latest first. */

/* Takes a space whose program has ended, and keeps it or destroys it. */
void ts_spares_add(GQueue *spares, struct ts_x86_space *space);

/* For a process that has just made an exec: a spare that suits it, unless `spares` is NULL, or else
 * a new space. */
struct ts_x86_space *ts_spares_take(GQueue *spares, const struct ts_trace_request *request,
                                    pid_t pid, GError **error);
