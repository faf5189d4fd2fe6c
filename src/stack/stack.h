/* Prints the stack of each thread of a live process or a core file. */
#pragma once

#include "base/error.h"

#include <stdio.h>

struct ts_stack_options {
    const char *sysroot;    /* Or NULL. */
    const char *executable; /* For a core file, or NULL to look where the core says. */
    bool every_frame;       /* Do not fold repeats. */
};

/* The process carries on as it was. */
bool ts_print_process_stacks(int pid, const struct ts_stack_options *options, FILE *out,
                             GError **error);

/* `bytes` is the core file, and `path` names it. */
bool ts_print_core_stacks(GBytes *bytes, const char *path, const struct ts_stack_options *options,
                          FILE *out, GError **error);
