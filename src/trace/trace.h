/* Traces a command with the engine that suits it, and writes the results. */
#pragma once

#include "trace/engine.h"

struct ts_trace_options {
    /* Its arguments, sysroot, emulator and yes-or-no fields. The rest is worked out. */
    struct ts_trace_request request;
    struct ts_output_choices outputs;
    char **patterns[TS_PATTERN_OPTIONS];
    const char *i1, *d1, *ll; /* As they were typed, or NULL. */
    uint32_t max_contexts, max_depth;
};

bool ts_trace(const struct ts_trace_options *options, struct ts_trace_outcome *outcome,
              GError **error);
