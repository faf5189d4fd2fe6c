/* The names of a kernel's functions. Any number of threads may look them up at once. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct ts_kallsyms;

struct ts_kernel_symbol {
    uint64_t address;
    const char *name;   /* As it is listed. Both strings last as long as the table. */
    const char *module; /* NULL in the kernel itself. */
};

/* Reads /proc/kallsyms or a copy of it. Fails if its addresses are hidden. Reading the live one
 * takes the kernel some 40 ms, so put it off until it is needed, or do it on another thread. */
struct ts_kallsyms *ts_kallsyms_read(const char *path, GError **error);

/* The text of printk's %pS for an address, such as "ext4_map_blocks+0x1c/0x5e0 [ext4]", or NULL. */
typedef const char *ts_kernel_describer(void *context, uint64_t address);

/* A table that asks the running kernel about each address, which is far quicker for a profile's few
 * thousand. Only one thread at a time may use it. */
struct ts_kallsyms *ts_kallsyms_on_demand(ts_kernel_describer *describe, void *context);
void ts_kallsyms_destroy(struct ts_kallsyms *table);

/* False for an address outside the kernel's and the modules' code. */
bool ts_kallsyms_at(const struct ts_kallsyms *table, uint64_t address,
                    struct ts_kernel_symbol *out);

/* The address of a code symbol such as _text, from which a boot's relocation can be told. */
bool ts_kallsyms_address_of(const struct ts_kallsyms *table, const char *name, uint64_t *out);
