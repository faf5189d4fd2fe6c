/* The memory of a crashed kernel by its own addresses, and what its VMCOREINFO says. */
#pragma once

#include "stack/kernel_dump_file.h"

struct ts_kernel_dump {
    const struct ts_abi *abi;
    struct ts_dump_file *file;

    /* Private. */
    GHashTable *pages; /* Those read lately, by virtual page number. */
    char *info;        /* VMCOREINFO, after a newline. */
    struct ts_page_tables {
        uint64_t root, address_mask;
        unsigned page_bits, address_bits;
        uint64_t size_bit, size_bit_of_leaf; /* Above the last level, this tells a large page. */
    } tables;
};

struct ts_kernel_dump *ts_kernel_dump_open(GBytes *bytes, const char *path, GError **error);
void ts_kernel_dump_destroy(struct ts_kernel_dump *dump);
typedef struct ts_kernel_dump ts_kernel_dump;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_kernel_dump, ts_kernel_dump_destroy)

/* The text after `key=` in VMCOREINFO, or NULL. The caller frees it. */
char *ts_kernel_dump_info(const struct ts_kernel_dump *dump, const char *key);

/* How far KASLR moved the kernel. */
uint64_t ts_kernel_dump_offset(const struct ts_kernel_dump *dump);

/* Returns how many bytes there were. */
size_t ts_kernel_dump_read(struct ts_kernel_dump *dump, uint64_t address, void *out, size_t size);
