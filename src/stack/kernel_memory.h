/* A dump of a machine that ran Linux: its CPUs, its VMCOREINFO, and its memory by the kernel's
 * addresses. libkdumpfile reads the formats. */
#pragma once

#include "base/error.h"
#include "core/isa/abi.h"

enum { TS_MOST_CPUS = 8192 };

struct ts_kernel_dump {
    const struct ts_abi *abi;
    GArray *cpus; /* struct ts_registers */

    /* Private. */
    struct _kdump_ctx *reader;
    int descriptor;
    GHashTable *pages; /* Those read lately, by virtual page number. */
    char *info;        /* VMCOREINFO, after a newline. */
    struct ts_page_tables {
        uint64_t root, address_mask;
        unsigned page_bits, address_bits;
        uint64_t size_bit, size_bit_of_leaf; /* Above the last level, this tells a large page. */
    } tables;
};

struct ts_kernel_dump *ts_kernel_dump_open(const char *path, GError **error);
void ts_kernel_dump_destroy(struct ts_kernel_dump *dump);
typedef struct ts_kernel_dump ts_kernel_dump;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_kernel_dump, ts_kernel_dump_destroy)

/* The text after `key=` in VMCOREINFO, or NULL. The caller frees it. */
char *ts_kernel_dump_info(const struct ts_kernel_dump *dump, const char *key);

/* How far KASLR moved the kernel. */
uint64_t ts_kernel_dump_offset(const struct ts_kernel_dump *dump);

/* Returns how many bytes there were. */
size_t ts_kernel_dump_read(struct ts_kernel_dump *dump, uint64_t address, void *out, size_t size);
