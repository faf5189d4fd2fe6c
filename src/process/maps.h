/* What a live process has mapped, from /proc/PID/maps. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

struct ts_process_mapping {
    uint64_t start, end, offset, inode;
    uint32_t major, minor;
    bool readable, writable, executable, shared;
    bool deleted; /* The file is no longer at `path`. */
    char *path;   /* As the process sees it, or a name such as "[vdso]", or "". */
};

/* An array of struct ts_process_mapping in address order, which owns the paths. */
GArray *ts_maps_read(pid_t pid, GError **error);

/* The same from the file's text. Lines that are not mappings are skipped. */
GArray *ts_maps_parse(const char *text);

/* The mapping that holds `address`, or NULL. */
const struct ts_process_mapping *ts_maps_find(const GArray *maps, uint64_t address);

/* Opens the very file that is mapped, even if it was deleted or replaced, or is in another mount
 * namespace. Needs `start`, `end`, `inode` and `path`. -1 if it is out of reach. */
int ts_mapping_open(pid_t pid, const struct ts_process_mapping *mapping);
