/* What code runs under. That decides where its stacks begin, what interrupts it, and what its
 * privileged instructions do. Each image has one. */
#pragma once

#include "core/isa/abi.h"

enum ts_return_kind {
    TS_RETURN_TO_CODE,
    TS_RETURN_TO_NOTHING,     /* It marks the root: the link that a reset leaves. */
    TS_RETURN_FROM_EXCEPTION, /* The processor unstacks a frame: Cortex-M's EXC_RETURN. */
};

/* The stopped machine, as far as an exception frame needs it. */
struct ts_stopped_machine {
    const struct ts_abi *abi;
    /* What the caller of the unwinder put in ts_space.system_registers. The environment defines its
     * type. May be NULL. */
    void *system_registers;
    bool (*read_word)(void *context, uint64_t address, uint64_t *out);
    void *context;
};

struct ts_environment {
    const char *name;
    /* A system call is Linux's: abi->system_calls says which ones exit or end a signal handler. */
    bool linux_system_calls;
    /* The code may halt until an interrupt, and return from one. */
    bool privileged;
    /* The code is changed as it runs, at thunks and at the places that its tables list. */
    bool patches_itself;
    /* Linker scripts put constants in the section of the code. */
    bool constants_among_code;

    /* Optional: the symbols that stacks begin under. Ends with NULL. */
    const char *const *roots;
    /* Optional: the symbols around the code that saves all registers, as abi->core lays them out,
     * and calls a handler. */
    const char *entry_code_start, *entry_code_end;
    /* Optional: whether registers that were saved so are a user program's, which ends the stack. */
    bool (*came_from_user)(uint64_t pc, uint64_t sp);

    /* Optional: what a return to `pointer` does. Without it, every return is to code. */
    enum ts_return_kind (*return_kind)(const struct ts_abi *abi, uint64_t pointer);
    /* For TS_RETURN_FROM_EXCEPTION. `registers` come as the handler's return leaves them, and
     * become those of the interrupted code, pc and mode included. False if they cannot be had. */
    bool (*unstack)(const struct ts_stopped_machine *machine, uint64_t pointer,
                    struct ts_registers *registers);
};

extern const struct ts_environment ts_linux_process, ts_linux_kernel, ts_bare_metal;
