/* The sampler: runs or attaches to programs, and writes their profile. docs/record.md has the ways
 * of sampling and their safeguards. */
#pragma once

#include "record/options.h"

struct ts_record_outcome {
    int wait_status; /* The command's. 0 if there is none. */
    int failure;     /* After a failure, 126 or 127 if the command is to blame, and otherwise 0. */
};

/* Call it once, before starting any thread, and exit soon after: some threads of the program may
 * stay traced until then. */
bool ts_record(const struct ts_record_options *options, struct ts_record_outcome *outcome,
               GError **error);
