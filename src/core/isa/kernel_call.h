/* How this machine's programs call the kernel, for a supervisor that makes or repeats such a call
 * on their behalf. Registers are named by their place in the NT_PRSTATUS words. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TS_CALL_ARGUMENTS = 6 };

struct ts_call_instruction {
    uint8_t size; /* 0 ends the list. */
    uint32_t bits;
    unsigned long mode; /* What `status` must hold under `mode_mask` for it to run. */
};

struct ts_kernel_call {
    uint8_t pc, sp, number, arguments[TS_CALL_ARGUMENTS], result;
    uint8_t kept_number;   /* Where the number is once the result has been stored. */
    bool kept_for_signals; /* /proc still shows the call when a signal is about to be taken. */
    uint8_t status;
    unsigned long mode_mask;
    unsigned long failure_bit; /* Where `status` flags an error, whose result is then positive. */
    struct ts_call_instruction instructions[3];
};

extern const struct ts_kernel_call ts_kernel_call;
