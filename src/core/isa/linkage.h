/* What each ABI's ELF supplement says about relocations, symbols and the shape of functions. */
#pragma once

#include "core/isa/abi.h"

struct ts_linkage {
    uint16_t elf_machine;
    uint32_t relative, irelative; /* Relocation types. */
    bool mode_in_symbols;         /* Bit 0 of a function symbol's value is its mode. */
    bool mapping_symbols;         /* $d, $a, $t and $x mark data and code. */
    bool local_entries;           /* st_other says how far in a function's local entry is. */
    bool table_is_plt_got;        /* The table pointer's value is DT_PLTGOT. */
    const char *table_section;    /* Or it is `table_offset` into this section. */
    uint32_t table_offset;
    bool traceback_tables; /* A table follows each function, and counts in its size. */
    bool stubs_among_code; /* Calls through the PLT go by way of stubs in .text. */
    bool cold_parts;       /* Compilers move unlikely blocks out of their functions. */
    bool nop_after_call;   /* A call leaves room for the linker to restore the table pointer. */
};

/* All zeroes for a machine that we do not know. */
const struct ts_linkage *ts_linkage_of(const struct ts_abi *abi);

/* The distance from a function's global entry to its local one. */
unsigned ts_linkage_local_entry(const struct ts_linkage *linkage, uint8_t symbol_other);

/* The size of the table that ends a function, if `bytes` start with one. Otherwise 0. */
size_t ts_linkage_trailer_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size);
