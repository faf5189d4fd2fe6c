/* What it takes to run an ABI's programs from outside: its name in Debian, and the system calls
 * that change where a program may go. */
#pragma once

#include "core/isa/abi.h"

struct ts_platform {
    const char *abi, *debian;
    /* The handler is the first word of what each of the first two takes. 0 where there is none. */
    uint32_t sigaction, rt_sigaction, execve, execveat;
    /* Where the kernel switches contexts: the call, and the offset in its second argument of the
     * pointer to the new registers. */
    uint32_t swapcontext, context_registers;
};

const struct ts_platform *ts_platform_of(const struct ts_abi *abi);
