/* What the user asks of a recording. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum ts_capture_mode {
    TS_CAPTURE_AUTO,
    TS_CAPTURE_BPF,
    TS_CAPTURE_COPY,
    TS_CAPTURE_STOP,
    TS_CAPTURE_TIMER,
};

enum ts_scope {
    TS_SCOPE_COMMAND,
    TS_SCOPE_PROCESSES,
    TS_SCOPE_CGROUP,
    TS_SCOPE_MACHINE,
};

enum { TS_DEFAULT_FREQUENCY = 999, TS_MAX_FREQUENCY = 100000 };

struct ts_record_options {
    enum ts_scope scope;
    char *const *command;
    const GArray *pids; /* pid_t */
    const char *cgroup;

    const char *output;  /* Or NULL for the default files. */
    char *const *events; /* Each is a list with commas. NULL for CPU time. */
    unsigned frequency;
    uint64_t count; /* Events for each sample, or 0 to go by `frequency`. */
    enum ts_capture_mode capture;
    bool wall;
    double seconds; /* Or 0 for as long as the program runs. */
    double every;   /* The seconds that each file covers, or 0 for one file. */
};

/* Whether we follow threads by where they run, rather than by who started them. */
static inline bool ts_scope_is_wide(enum ts_scope scope)
{
    return scope == TS_SCOPE_CGROUP || scope == TS_SCOPE_MACHINE;
}
