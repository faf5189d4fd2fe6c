/* Backtraces for kernels and firmware: from registers, ranges of code and an arena, with no frame
 * pointers, tables or symbols. Link libtruestack-freestanding.a, and give it memcpy, memmove,
 * memset, memcmp and the compiler's own libgcc. It has no state of its own. */
#ifndef TRUESTACK_FREESTANDING_H
#define TRUESTACK_FREESTANDING_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct truestack_range {
    const void *start, *end;
};

#define TRUESTACK_MAX_CODE_RANGES 16

struct truestack_machine {
    uintptr_t pc; /* Where it was interrupted. In Thumb code, with bit 0 set. */
    /* By DWARF number, from 0: sp must be among them, and the link register if there is one. */
    const uintptr_t *registers;
    unsigned register_count;

    /* The code, with the constants that hold its jump tables if they are not among it. */
    const struct truestack_range *code;
    unsigned code_count;
    /* Nothing else is read. */
    const struct truestack_range *stacks;
    unsigned stack_count;
    /* Optional: where the processor starts. A stack that comes to this function is whole. */
    uintptr_t entry;

    void *arena;
    size_t arena_size;
};

/* Stores the pc and then each return address, with no Thumb bit, and returns how many. Sets *cut to
 * NULL if the last is the root of its stack, and otherwise to a few words that say why it is not.
 */
int truestack_unwind(const struct truestack_machine *machine, void **frames, int capacity,
                     const char **cut);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
