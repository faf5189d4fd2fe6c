/* What a program that steps itself tells tool_stepper before each instruction. */
#pragma once

#include <stdint.h>

enum { STEPPED_SOCKET = 100, STEPPED_FRAMES = 256, STEPPED_REGISTERS = 23 };

struct stepped_report {
    uint64_t registers[STEPPED_REGISTERS]; /* As in ucontext_t. */
    /* The library's backtrace, from the interrupted pc on. It has none if its two ways differ. */
    uint32_t count, is_whole;
    void *frames[STEPPED_FRAMES];
};
