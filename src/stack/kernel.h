/* The stack of each CPU in a kernel's dump. */
#pragma once

#include "stack/stack.h"

/* `bytes` is a compressed dump, or an ELF one. `path` names it. */
bool ts_print_kernel_stacks(GBytes *bytes, const char *path, const struct ts_stack_options *options,
                            FILE *out, GError **error);
