/* The sampler: runs or attaches to a program, and writes its profile. docs/record.md has the ways
 * of sampling and their safeguards. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum ts_capture_mode {
    TS_CAPTURE_AUTO, /* Copies, and stops for the threads that copies fail. */
    TS_CAPTURE_COPY,
    TS_CAPTURE_STOP,
};

enum { TS_DEFAULT_FREQUENCY = 999, TS_MAX_FREQUENCY = 100000 };

struct ts_record_options {
    char *const *command; /* Or NULL, to attach to `pid`. */
    pid_t pid;
    const char *output; /* Or NULL for the default files. */
    const char *event;  /* Or NULL for CPU time. */
    unsigned frequency;
    uint64_t count; /* Events for each sample, or 0 to go by `frequency`. */
    enum ts_capture_mode capture;
    bool wall;
    double seconds; /* Or 0 for as long as the program runs. */
};

struct ts_record_outcome {
    int wait_status; /* The command's. 0 for a process that was attached to. */
    int failure;     /* After a failure, 126 or 127 if the command is to blame, and otherwise 0. */
};

/* Call it once, before starting any thread, and exit soon after: some threads of the program may
 * stay traced until then. */
bool ts_record(const struct ts_record_options *options, struct ts_record_outcome *outcome,
               GError **error);
