/* Finds QEMU, the plugin and the program's libraries, and says what to install if one is missing.
 */
#pragma once

#include "trace/engine.h"

/* The command that runs the program under QEMU, with the plugin writing to `channel`. */
char **ts_emulator_command(const struct ts_trace_request *request, int channel, GError **error);

/* For a `command` that ended without loading the plugin. Always false. */
bool ts_emulator_blame_plugin(const struct ts_trace_request *request, char *const *command,
                              GError **error);

/* For a run that ended with status 127 in the file that it began in. False if that was a loader. */
bool ts_emulator_check_libraries(const struct ts_trace_request *request, GError **error);
