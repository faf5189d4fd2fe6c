/* QEMU hands an exec to the kernel, which runs the new program without the plugin, if at all. So
 * the plugin makes the exec itself, of an emulator like its own. */
#pragma once

#include <stdint.h>

/* The emulator's own command line, as ts_emulator_command made it. NULL if it is not of that form.
 */
char *const *ts_emulator_arguments(void);
enum { TS_ARGUMENT_PLUGIN = 2, TS_ARGUMENT_NAME = 6, TS_ARGUMENT_PATH = 8 };

/* Takes the program's own arguments of execve. Returns if that is not of a program for this
 * emulator, or fails. */
void ts_follow_exec(uint64_t path, uint64_t arguments, uint64_t environment);
