/* The true stack of a microcontroller, from watching each instruction. It uses the symbols of the
 * firmware and the state of the processor, and none of the analysis. */
#pragma once

#include "machine.h"

struct true_frame {
    struct true_frame *parent;
    uint32_t pc, sp; /* Where the caller goes on, or the interrupted code. */
    uint32_t callee;
    uint32_t exception; /* Its number, or 0 for a call. */
    bool is_optional;   /* libgcc's `bl` to a label inside a function: a call and a jump in one. */
};

/* The processor before an instruction. */
struct moment {
    uint32_t pc, length, sp, link, second_link;
    uint32_t exception, psp; /* Cortex-M */
    uint32_t mepc;           /* RV32 */
};

struct true_stack {
    const struct ts_firmware *symbols;
    bool has_far_jumps; /* Thumb-1 jumps by `bl`. */
    struct true_frame *top;
    struct moment previous;
    GPtrArray *suspended; /* The exception frames of tasks that are not running. */
    /* After an instruction that returned from an exception: where to, and that context's stack. */
    bool has_resumed;
    struct true_frame resumed;
};

void true_stack_advance(struct true_stack *stack, const struct moment *now, uint32_t mtvec);

/* The function symbol that holds `address`, or NULL. */
const struct ts_symbol *true_function(const struct true_stack *stack, uint32_t address);
