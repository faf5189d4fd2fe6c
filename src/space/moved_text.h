/* A program may copy its code to anonymous or huge pages, at the address that it had. The kernel
 * then calls it anonymous, but it is still its file's code. */
#pragma once

#include "space/mappings.h"

/* A process's memory. `read` returns how many bytes there were, and may be NULL. */
struct ts_text_memory {
    size_t (*read)(const void *context, uint64_t address, void *out, size_t size);
    const void *context;
};

/* Adds anonymous code, but not over a file's code that is still there. Where the memory cannot be
 * read, only the program's own is taken to stay, since a library may have been unloaded. */
void ts_mappings_add_anonymous(struct ts_mappings **mappings, struct ts_range range,
                               struct ts_text_memory memory);

/* For a list of all mappings, as /proc and a core file have: whether anonymous code lies inside the
 * image that this mapping of a file, executable or not, is a part of. */
bool ts_mappings_border_anonymous(const struct ts_mappings *mappings, struct ts_range range,
                                  uint64_t offset, bool writable);

/* If so, this gives `file` the anonymous code that has its bytes. */
void ts_mappings_claim_moved_text(struct ts_mappings **mappings, struct ts_mapped_file *file,
                                  struct ts_range range, uint64_t offset,
                                  struct ts_text_memory memory);
