/* Registers, memory and rules to a stack, one frame at a time, with the reason why it ended. */
#pragma once

#include "core/unwind/links.h"

enum ts_stack_end {
    TS_END_NOT_YET,
    TS_END_ROOT,
    TS_END_COROUTINE,
    TS_CUT_MEMORY,     /* A word of the stack could not be read. */
    TS_CUT_NO_CODE,    /* The bytes of the code are not to be had. */
    TS_CUT_NO_RULE,    /* No source says where the caller is. */
    TS_CUT_DISPUTED,   /* The sources disagree. */
    TS_CUT_REGISTER,   /* The rule needs a register whose value is not known. */
    TS_CUT_BAD_RETURN, /* The return address was disproved. */
    TS_CUT_DEPTH,      /* Over TS_MAX_FRAMES. */
    TS_CUT_ARENA,      /* The analysis ran out of memory. */
};

enum { TS_MAX_FRAMES = 1 << 22 };

struct ts_unwinder {
    /* Of the latest physical frame. */
    struct ts_registers registers;
    const struct ts_site *site;
    const struct ts_module *module;
    struct ts_pc pc;

    enum ts_stack_end end;
    uint64_t unreadable; /* After TS_CUT_MEMORY, the address. */

    /* Private. */
    struct ts_space *space;
    bool want_tail_callers, frame_due;
    const struct ts_environment *environment; /* Of the latest frame that has code. */
    bool at_exception;
    uint64_t unread; /* Registers that are unknown because memory could not be read. */
    uint32_t depth, descents, standstill;
    unsigned tail_count;
    struct ts_frame tails[TS_MAX_TAIL_CALLERS];
};

/* `registers->pc` is an interrupted pc unless `is_return`. */
void ts_unwinder_init(struct ts_unwinder *unwinder, struct ts_space *space,
                      const struct ts_registers *registers, bool is_return, bool want_tail_callers);

/* Gives the next frame, leaf first. False when there are no more: `end` then says why. */
bool ts_unwind_next(struct ts_unwinder *unwinder, struct ts_frame *out);

struct ts_plain_step {
    const struct ts_rule *rule; /* All that it saves is in its frame. */
    uint64_t cfa;
};

/* Passes over steps that the caller knows to hold, and whose frames it has. They raise sp, and lead
 * from the physical frame that was given last to the return address `pointer`. */
void ts_unwinder_skip(struct ts_unwinder *unwinder, const struct ts_plain_step *steps,
                      unsigned count, uint64_t pointer);

/* A few words, such as "no rule": the REASON in [cut: REASON]. */
const char *ts_stack_end_name(enum ts_stack_end end);

/* The rule for a frame that has made its frame record. */
const struct ts_rule *ts_frame_pointer_rule(const struct ts_abi *abi,
                                            struct ts_rule_buffer *buffer);
