/* A region is the code of one function that is translated in one go: all that direct branches lead
 * to from some address, short of what has been translated before. */
#pragma once

#include "trace/x86/probes.h"

#include <linux/rseq.h>

enum { TS_MAX_BLOCK_LENGTH = 120 };

struct ts_x86_step {
    struct ts_x86_instruction instruction;
    uint32_t taken;   /* 1 + the step that its branch leads to, or 0 if that is not here. */
    uint32_t next;    /* Likewise for the instruction after it. */
    uint32_t code;    /* Of the block that it starts, once that is emitted. */
    uint32_t before;  /* The only block that leads here, if that one is counted through this. */
    uint64_t fetched; /* This and `scratch` are as that block left its probes. */
    uint8_t scratch[2];
    uint16_t predecessors;
    uint8_t flags_live, flags_live_after;
    bool starts_block, follows_call;
    bool sp_loaded; /* By it, or by the straight code that leads to it. */
};

/* A branch whose destination is emitted later. */
struct ts_loose_end {
    uint32_t branch;
    uint32_t step, site; /* 1 + a step, or else a site that needs an exit stub. */
};

struct ts_region {
    struct ts_x86_space *space;
    struct ts_code_module *module;
    struct ts_traced_function function;
    struct ts_x86_step *steps;
    uint32_t step_count, first_block;
    GArray *loose_ends;

    /* Of the block that is being emitted. */
    uint32_t block_code;
    uint8_t done, state;
    struct ts_probes probes;
};

static inline struct ts_x86_emitter *assembler(const struct ts_region *region)
{
    return &region->space->assembler;
}

/* The position that an address in the program has, seen from the cache. */
static inline int64_t position_of(const struct ts_region *region, uint64_t address)
{
    return (int64_t)(address - region->space->region.remote);
}

static inline bool is_in_reach(const struct ts_region *region, uint64_t address)
{
    int64_t distance = position_of(region, address) - assembler(region)->at;
    return fits_32(distance) && fits_32(distance - TS_LONGEST_X86);
}

/* copy.c */

/* Starts a block of `count` instructions, and returns its cell. It has a new one unless `cell`. */
uint32_t ts_begin_block(struct ts_region *region, struct ts_x86_step *first, unsigned count,
                        uint32_t cell);

/* Emits an instruction that transfers nothing, with whatever r11 holds. */
void ts_emit_copy(struct ts_region *region, const struct ts_x86_instruction *instruction);

/* Gives r11 to the program, or takes it back. */
void ts_emit_lend_r11(struct ts_region *region);
void ts_emit_reclaim_r11(struct ts_region *region, bool changed);

/* Notes that the program's state can be worked out here. */
void ts_add_mark(struct ts_region *region, unsigned more_state);

/* Adds 1 to a cell, where these flags are live. */
void ts_emit_count(struct ts_x86_emitter *a, uint32_t cell, unsigned flags_live);

static inline const struct ts_counted_block *ts_current_counts(const struct ts_region *region)
{
    return ts_counted_of(region->space, region->space->blocks->len - 1);
}

uint32_t ts_add_site_at(const struct ts_region *region, enum ts_site_kind kind,
                        const struct ts_x86_step *step, uint64_t target);

/* repeat.c */

void ts_emit_repeat(struct ts_region *region, const struct ts_x86_step *step);

/* simulate.c */

/* Emits the probes for an instruction of the current block, which ends with `last`. */
void ts_simulate_step(struct ts_region *region, const struct ts_x86_step *step,
                      const struct ts_x86_step *last);

/* The same for a conditional branch, whose count of jumps it also adds to. Gives the condition on
 * which the branch is then to be taken. The probes may keep their registers. */
unsigned ts_simulate_branch_step(struct ts_region *region, const struct ts_x86_step *step);

/* On one edge of a branch, where it is known which. */
void ts_simulate_outcome(struct ts_region *region, const struct ts_x86_step *step, bool taken);

/* With --collect-jumps, notes a direct jump that ends the current block, and gives the cell of how
 * often it is taken. Otherwise 0. */
uint32_t ts_note_jump(const struct ts_region *region, const struct ts_x86_step *step);

/* block.c */

/* Emits a block. `following` is the step whose code comes straight after it, or NULL. */
void ts_emit_block(struct ts_region *region, struct ts_x86_step *first, unsigned count,
                   const struct ts_x86_step *following);

/* endings.c */

/* What is known of a block's direct call or jump before the block is emitted. */
struct ts_ending {
    struct ts_traced_function callee;
    uint32_t arc;  /* If the call needs no model. Its cell is the block's too. */
    uint64_t slot; /* If it goes to a PLT stub that can be folded into it. */
    bool starts_stack;
    bool returns; /* Or jumps after loading sp, which is likely to be a return on another stack. */
    bool counts_edges; /* It is a conditional branch, whose two edges count the block. */
};

struct ts_ending ts_plan_ending(const struct ts_region *region, const struct ts_x86_step *last);

/* Emits the instruction that ends a block whose cell is `cell`. */
void ts_emit_ending(struct ts_region *region, const struct ts_x86_step *step,
                    const struct ts_ending *ending, uint32_t cell);

/* A branch from `from` to the program's address `target`, which is `step` if that is not 0. */
void ts_emit_branch(struct ts_region *region, unsigned condition, const struct ts_x86_step *from,
                    uint64_t target, uint32_t step);

/* rseq.c */

/* Notes the critical section that an instruction's operand describes, if it does. */
void ts_look_for_critical_section(struct ts_region *region,
                                  const struct ts_x86_instruction *instruction);

/* The one that starts at `address`, or NULL. */
const struct ts_critical_section *ts_critical_section_at(const struct ts_code_module *module,
                                                         uint64_t address);

/* Emits it as the region's only block. */
void ts_emit_critical_section(struct ts_region *region, const struct ts_critical_section *section);
