/* The check of one step of a stack, which also finds the tail callers that belong in it. */
#pragma once

#include "core/unwind/space.h"

enum { TS_MAX_TAIL_CALLERS = 8 };

enum ts_proof { TS_UNKNOWN, TS_PROVED, TS_DISPROVED };

/* For chains that someone else collected: whether `return_address` can be the return address of
 * the function that holds `callee`. Both are running addresses. */
enum ts_proof ts_check_link(struct ts_space *space, struct ts_pc callee, uint64_t return_address);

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

/* The same for a callee that is no code: a call through a null or wild pointer to `stray`.
 * `registers` are the caller's, as they were before its call. */
enum ts_proof ts_link_check_stray(struct ts_space *space, uint64_t stray,
                                  const struct ts_end_of_link *caller,
                                  const struct ts_registers *registers, struct ts_frame *tails,
                                  unsigned *tail_count);
