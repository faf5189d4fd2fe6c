/* Feeds one thread's simulator from its blocks and their accesses, and counts its jumps. A block's
 * instructions are fetched as its accesses show that they have run, and the rest when it is left.
 */
#pragma once

#include "trace/engine.h"
#include "trace/qemu/blocks.h"

/* The caller sets the first four fields, and clears the rest. */
struct ts_qemu_simulation {
    const struct ts_trace_request *request;
    struct ts_traced_blocks *blocks;
    const struct ts_calls_thread *model;
    struct ts_simulator *simulator; /* NULL if only jumps are counted. */

    uint64_t time;
    struct ts_traced_block *block; /* The one that is running, or NULL. */
    uint32_t fetched;              /* How many of its instructions. */
    uint64_t address;              /* Of the next. */
};

void ts_qemu_simulate_start(struct ts_qemu_simulation *simulation, struct ts_traced_block *block);

/* Fetches the block's instructions up to this index, or to its end. */
void ts_qemu_simulate_fetches(struct ts_qemu_simulation *simulation, uint32_t end);

/* For a TS_EVENT_ACCESS. */
void ts_qemu_simulate_access(struct ts_qemu_simulation *simulation, uint32_t event,
                             uint64_t address);

/* For the branch that ends `from`, if it has one. */
void ts_qemu_simulate_transfer(struct ts_qemu_simulation *simulation, struct ts_traced_block *from,
                               struct ts_traced_block *to);
