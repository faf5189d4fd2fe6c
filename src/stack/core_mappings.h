/* Finds the files that the program in a core file had mapped. */
#pragma once

#include "process/core_file.h"
#include "space/mappings.h"
#include "stack/stack.h"

/* NULL if the executable is not the one that made the core. `path` names the core. */
struct ts_mappings *ts_mappings_of_core(const struct ts_core *core, const char *path,
                                        struct ts_mapped_files *files,
                                        const struct ts_stack_options *options, GError **error);
