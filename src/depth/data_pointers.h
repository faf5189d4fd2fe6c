/* The function pointers that a file's data holds from the start. */
#pragma once

#include "depth/target.h"
#include "depth/walked_file.h"

/* Call it once the file's functions are walked, so that their instructions are not read as data. */
void ts_each_pointer_in_data(struct ts_walked_file *file,
                             void (*found)(void *context, const struct ts_call_target *target),
                             void *context);
