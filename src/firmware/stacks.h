/* `truestack stack` for firmware: the fault, and the stack of each task. */
#pragma once

#include "firmware/remote.h"
#include "stack/stack.h"

/* Either a stub, or any of the others. */
struct ts_firmware_inputs {
    struct ts_remote_options remote;
    const char *core, *registers;
    char *const *memory; /* Each is ADDRESS:FILE. */
};

/* `options->executable` is the firmware. */
bool ts_print_firmware_stacks(const struct ts_firmware_inputs *inputs,
                              const struct ts_stack_options *options, FILE *out, GError **error);
