/* Reads ELF symbol tables. */
#pragma once

#include "core/isa/abi.h"

/* ELF symbols as a file holds them, in the image's word size and byte order. */
struct ts_symbol_table {
    const uint8_t *entries;
    const char *strings;
    size_t count, strings_size;
};

/* One entry of a symbol table, as it stands. */
struct ts_elf_symbol {
    const char *name; /* Never NULL. */
    uint64_t value, size;
    uint16_t section;
    uint8_t type, binding, other;
};

/* `index` must be below the count. */
struct ts_elf_symbol ts_elf_symbol(const struct ts_abi *abi, const struct ts_symbol_table *table,
                                   size_t index);
