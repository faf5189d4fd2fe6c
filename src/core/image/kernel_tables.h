/* The tables by which Linux patches its own code and recovers from faults in it. */
#pragma once

#include "core/base/arena.h"
#include "core/image/image.h"

/* Finds a section's relocated bytes by its name. Empty if there is none. */
typedef struct ts_table ts_section_finder(const void *context, const char *name);

/* Sets the image's side exits and traced entries, in memory from `arena`. False if that is full. */
bool ts_image_read_kernel_tables(struct ts_image *image, ts_section_finder *find,
                                 const void *context, struct ts_arena *arena);
