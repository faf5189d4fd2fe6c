/* The files that a machine's memory is dumped in: ELF, as /proc/vmcore is, and kdump's compressed
 * form, plain or flattened for a pipe. */
#pragma once

#include "base/error.h"
#include "core/image/image.h"

enum { TS_SMALLEST_PAGE = 4096, TS_MOST_CPUS = 8192 };

struct ts_dump_file {
    const struct ts_abi *abi;
    GArray *cpus; /* struct ts_registers */
    char *info;   /* The VMCOREINFO note, or NULL. */

    /* Private. */
    GBytes *bytes;
    GArray
        *runs; /* Of ELF: where physical memory is. Otherwise: where the plain form's bytes are. */
    struct ts_compressed_pages *compressed; /* NULL for ELF. */
};

/* Whether it starts as a compressed dump does. */
bool ts_is_compressed_dump(GBytes *bytes);

/* It keeps a reference to `bytes`. `path` is for messages. */
struct ts_dump_file *ts_dump_file_open(GBytes *bytes, const char *path, GError **error);
void ts_dump_file_destroy(struct ts_dump_file *file);
typedef struct ts_dump_file ts_dump_file;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_dump_file, ts_dump_file_destroy)

/* Physical memory, within one smallest page. False if the dump does not have it. */
bool ts_dump_file_read(struct ts_dump_file *file, uint64_t address, void *out, size_t size);

/* Moves `address`, a page's, on to the first page that the dump has. False if there is none. */
bool ts_dump_file_seek(const struct ts_dump_file *file, uint64_t *address);
