/* Probes: the code that simulates an instruction, before that runs. Each does in line what the
 * simulator does for a hit or a sure prediction, and leaves the rest to a slow path that calls it.
 */
#pragma once

#include "trace/x86/emit.h"

struct ts_probes {
    struct ts_x86_space *space;
    uint32_t function, whole_call; /* For the sites of misses. */
    GArray *slow_paths;

    uint8_t first, second; /* The registers that are free for probes, or both 0. */
    bool flags_saved;
    uint64_t fetched; /* 1 + the line of code that was certainly fetched last, or 0. */
};

void ts_probes_init(struct ts_probes *probes, struct ts_x86_space *space, uint32_t function);

/* Emits the slow paths, which nothing may fall into. */
void ts_probes_finish(struct ts_probes *probes);

/* Spills two registers that are free for probes, or gives them back. Neither changes the flags. */
void ts_probes_take(struct ts_probes *probes, unsigned first, unsigned second);
void ts_probes_give_back(struct ts_probes *probes);

/* All that follow change the flags. These two go round them where that matters. */
void ts_probes_begin(struct ts_probes *probes, bool flags_live);
void ts_probes_end(struct ts_probes *probes);

/* Adds to the clocks of accesses and branches. */
void ts_probe_costs(struct ts_probes *probes, const struct ts_counted_instruction *instructions,
                    unsigned count);

/* Whether ts_probe_memory would emit anything, and whether that needs the registers. */
bool ts_probes_fetch(const struct ts_probes *probes, const struct ts_x86_instruction *instruction);
bool ts_probes_access(const struct ts_probes *probes, const struct ts_x86_instruction *instruction);

/* The instruction's fetch and its accesses. The clock includes it, and `later` more. */
void ts_probe_memory(struct ts_probes *probes, const struct ts_x86_instruction *instruction,
                     unsigned later);

/* A conditional branch, whose outcome is in the low byte of the second register, and stays there.
 */
void ts_probe_branch(struct ts_probes *probes, uint64_t address);

/* An indirect one, whose target is in `reg`. */
void ts_probe_indirect(struct ts_probes *probes, uint64_t address, unsigned reg);
