/* The stack of each CPU in a kernel's dump. */
#pragma once

#include "stack/stack.h"

bool ts_print_kernel_stacks(const char *path, const struct ts_stack_options *options, FILE *out,
                            GError **error);
