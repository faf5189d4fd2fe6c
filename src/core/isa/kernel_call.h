/* How this machine's programs call the kernel, for a supervisor that makes or repeats such a call
 * on their behalf. Registers are named by their place in the NT_PRSTATUS words. */
#pragma once

#include <stdint.h>

enum { TS_CALL_ARGUMENTS = 6, TS_NO_WORD = 0xff };

struct ts_call_instruction {
    uint8_t size; /* 0 ends the list. */
    uint32_t bits;
    unsigned long mode; /* What `status` must hold under `mode_mask` for it to run. */
};

struct ts_kernel_call {
    uint8_t pc, sp, number, arguments[TS_CALL_ARGUMENTS], result;
    /* Where the kernel keeps the number and the first argument once the result has been stored.
     * The latter may be TS_NO_WORD. */
    uint8_t kept_number, kept_first;
    uint8_t status;
    unsigned long mode_mask;
    unsigned long failure_bit; /* Where `status` flags an error, whose result is then positive. */
    struct ts_call_instruction instructions[3];
};

extern const struct ts_kernel_call ts_kernel_call;
