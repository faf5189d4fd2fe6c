/* A crashed kernel's modules. Their code and symbols come from the dump, as the kernel had loaded
 * and patched them, so their files are not needed. */
#pragma once

#include "base/reserve.h"
#include "core/image/image.h"
#include "stack/kernel_memory.h"

enum { TS_MODULE_NAME_SIZE = 56, TS_MOST_MODULES = 4096 };

struct ts_kernel_module {
    char name[TS_MODULE_NAME_SIZE + 1];
    struct ts_image image; /* At running addresses. */

    /* Private. */
    struct ts_symbol_table symbols;
    uint64_t names_at;
};

/* The modules on the list whose head is at `list`, with their segments placed but not read. The
 * array frees them. */
GPtrArray *ts_kernel_modules_list(struct ts_kernel_dump *dump, uint64_t list);

/* Completes the image, the first time. What the dump lacks of its code cannot be decoded. */
void ts_kernel_module_read(struct ts_kernel_dump *dump, struct ts_kernel_module *module,
                           struct ts_arena *arena);
