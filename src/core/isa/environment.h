/* What code runs under. That decides where its stacks begin, what interrupts it, and what its
 * privileged instructions do. Each image has one. */
#pragma once

#include "core/isa/abi.h"

struct ts_environment {
    const char *name;
    /* A system call is Linux's: abi->system_calls says which ones exit or end a signal handler. */
    bool linux_system_calls;
    /* The code may halt until an interrupt, and return from one. */
    bool privileged;
};

extern const struct ts_environment ts_linux_process, ts_linux_kernel, ts_bare_metal;
