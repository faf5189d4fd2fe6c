/* The check of one step of a stack, which also finds the tail callers that belong in it. */
#pragma once

#include "core/unwind/unwind.h"

/* A physical frame. `site` is NULL if its code is not to be had. */
struct ts_end_of_link {
    const struct ts_module *module;
    const struct ts_site *site;
    struct ts_pc pc;
};

/* Whether the call before the caller's pc leads to the callee. Adds the tail callers between them
 * to `tails`, outermost first, unless that is NULL. */
enum ts_proof ts_link_check(struct ts_space *space, const struct ts_end_of_link *callee,
                            const struct ts_end_of_link *caller, struct ts_frame *tails,
                            unsigned *tail_count);
