/* Unwinds the stacks of other programs, from copies, live threads, core files and call chains. It
 * keeps what it learns of their code, so have one for each unwinding thread. */
#pragma once

#include "core/base/reader.h"
#include "space/address_space.h"
#include "space/walked_stack.h"

/* The REASON in [cut: REASON]. */
const char *ts_stack_flaw_name(enum ts_stack_flaw flaw);

struct ts_walker;

/* `shared` may be NULL. It must outlast the walker. */
struct ts_walker *ts_walker_create(struct ts_shared_analysis *shared);
void ts_walker_destroy(struct ts_walker *walker);

/* These reuse the room in `out`, which starts as all zeroes. The caller frees `frames`. */
void ts_walker_unwind(struct ts_walker *walker, const struct ts_walk_target *target,
                      const struct ts_registers *registers, struct ts_walked_stack *out);

/* `chain` holds 8-byte words: a pc and then return addresses. `target->abi` may be NULL. */
void ts_walker_follow_chain(struct ts_walker *walker, const struct ts_walk_target *target,
                            struct ts_reader chain, struct ts_walked_stack *out);

/* Takes a stack that the caller has unwound, leaf first. Of a frame's module, only whether it has
 * one counts. */
void ts_walker_adopt(struct ts_walker *walker, const struct ts_walk_target *target,
                     const struct ts_frame *frames, uint32_t count, enum ts_stack_end end,
                     struct ts_walked_stack *out);

/* Whether the stack was cut where it goes on past the end of its copy. */
bool ts_walk_left_copy(const struct ts_walk_target *target, const struct ts_walked_stack *stack);

/* The code and the bias of a mapping in the target of the latest walk. */
const struct ts_module *ts_walker_module(struct ts_walker *walker, uint32_t index);
