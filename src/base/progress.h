/* A line on standard error that says how far a long job has come. It appears only on a terminal,
 * and only once the command has been busy for a second. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Says that `done` of `total` is done of `task`, such as "Reading perf.data". A total of 0 is
 * unknown. Cheap enough to call for each record. Not for use while a profiled program runs, since
 * the terminal is then the program's. */
void ts_progress(const char *task, uint64_t done, uint64_t total);

/* While it is forbidden, ts_progress does nothing. */
void ts_progress_forbid(bool forbidden);

/* Erases the line. Call it before anything else is printed. */
void ts_progress_clear(void);
