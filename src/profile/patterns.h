/* What the patterns of --focus, --ignore, --thread and --process stand for. */
#pragma once

#include "profile/profile.h"

/* A pattern stands for the functions of that name: all overloads if it has no parameters. If there
 * is none, it stands for those in which it matches as a regular expression. Sets `marks`, which is
 * by function, and fails if a pattern is malformed or stands for nothing. `patterns` ends with
 * NULL, or is NULL. */
bool ts_mark_functions(const struct ts_profile *profile, char *const *patterns, bool *marks,
                       GError **error);

/* As ts_mark_functions, but a pattern that is a function's name in `peer` is one here too. */
bool ts_mark_functions_like(const struct ts_profile *profile, const struct ts_profile *peer,
                            char *const *patterns, bool *marks, GError **error);

enum ts_task_kind { TS_THREADS, TS_PROCESSES };

/* Likewise by thread. A pattern is an id, a name, or a regular expression for the name or for a
 * process's command line. */
bool ts_mark_threads(const struct ts_profile *profile, enum ts_task_kind kind,
                     char *const *patterns, bool *marks, GError **error);
