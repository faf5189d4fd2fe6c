/* Follows where a handler puts the registers that it was entered with. Unlike the general analysis
 * it also follows them through global variables, as a task switch needs:
 *
 *     lw t0, pxCurrentTCB;  sw sp, 0(t0);  lw sp, xISRStackTop        sp = [[pxCurrentTCB]]
 *
 * A global is read when the rule is used, so after the switch the rule gives the next task. */
#pragma once

#include "core/image/image.h"

/* One more base for a struct ts_expression: 0. */
enum { TS_ABSOLUTE = 0xfb };

enum { TS_MAX_TRACKED_SLOTS = 64 };

/* Each value is an expression in the registers and the memory at the entry. */
struct ts_tracked {
    struct ts_expression registers[TS_REGISTERS_AND_TEMPS];
    struct ts_tracked_slot {
        struct ts_expression address, value;
    } slots[TS_MAX_TRACKED_SLOTS];
    unsigned slot_count;
    uint8_t holds;   /* TS_EQUAL or TS_NOT_EQUAL after a test of EXC_RETURN, or else TS_ALWAYS. */
    bool has_floats; /* What EXC_RETURN is taken to say of the exception frame. */
};

/* The entry's pc and registers, in terms of the present ones. Its sp is TS_CFA to the others. */
struct ts_handler_rule {
    struct ts_expression pc, registers[TS_MAX_REGISTERS];
};

void ts_tracked_init(struct ts_tracked *state, const struct ts_image *image, bool has_floats);

/* Runs the operations, whatever the condition. */
void ts_tracked_run(struct ts_tracked *state, const struct ts_image *image,
                    const struct ts_instruction *instruction);

/* Forgets the registers that are not among `kept`, and what lies below sp. */
void ts_tracked_keep(struct ts_tracked *state, const struct ts_abi *abi, uint64_t kept);

/* Keeps in `into` only what `other` agrees with. True if that lost something. */
bool ts_tracked_merge(struct ts_tracked *into, const struct ts_tracked *other);

/* Whether a register has the value that it had on entry. */
bool ts_tracked_is_unchanged(const struct ts_tracked *state, unsigned reg);

/* `link` is the register that held the pc on entry. False if that or the entry's sp is lost. */
bool ts_tracked_rule(const struct ts_tracked *state, const struct ts_abi *abi, unsigned link,
                     struct ts_handler_rule *out);

static inline bool ts_expression_is_constant(const struct ts_expression *value)
{
    return value->base == TS_ABSOLUTE && !value->loads;
}
