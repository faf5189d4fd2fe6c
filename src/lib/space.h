/* This process as a struct ts_space. */
#pragma once

#include "core/isa/native.h"
#include "lib/analyser.h"

#include <ucontext.h>

/* Sets up analyser->space for a new job. */
void ts_space_of_process(struct ts_analyser *analyser);

/* Where a backtrace begins: in a function of this library, or else in a signal's context. */
struct ts_origin {
    const struct ts_capture *capture;
    const ucontext_t *context;
};

void ts_begin_at(struct ts_analyser *analyser, struct ts_origin origin, struct ts_unwinder *out);
