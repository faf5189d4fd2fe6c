/* The relocations that object files use, as far as they shape code, jump tables and unwind tables.
 */
#pragma once

#include "core/isa/abi.h"

/* What a relocation's value counts from. */
enum ts_relocation_origin {
    TS_ORIGIN_ZERO,
    TS_ORIGIN_PLACE,
    TS_ORIGIN_PAGE,  /* The place's 4 KB page, to the target's. */
    TS_ORIGIN_TABLE, /* The GOT or TOC pointer. */
    TS_ORIGIN_PAIR,  /* The value is that of the relocation that the symbol labels. */
};

enum ts_relocation_flag {
    TS_RELOCATION_SLOT = 1, /* To a GOT slot that holds the symbol's address. */
    TS_RELOCATION_ADDS = 2, /* To what is there already. */
    TS_RELOCATION_SUBTRACTS = 4,
    TS_RELOCATION_CALL = 8,       /* The instruction is made to switch to the target's mode. */
    TS_RELOCATION_BRANCH = 16,    /* To the code that a descriptor leads to. */
    TS_RELOCATION_NO_ADDEND = 32, /* The addend is only a hint to the linker. */
};

struct ts_relocation_type {
    uint16_t number;
    uint8_t origin; /* enum ts_relocation_origin */
    uint8_t field;  /* Where the bits go, for the functions below. */
    uint8_t flags;  /* enum ts_relocation_flag */
};

extern const struct ts_relocation_type ts_relocations_x86_64[], ts_relocations_i386[],
    ts_relocations_aarch64[], ts_relocations_arm[], ts_relocations_ppc[], ts_relocations_riscv[];

/* NULL for a type that is not needed to follow code, such as those for thread-local data. */
const struct ts_relocation_type *ts_relocation_type(const struct ts_abi *abi, uint32_t number);

/* Whether an undefined symbol is the linker's name for the GOT or TOC pointer. */
bool ts_relocation_names_table(const char *symbol);

/* How many bytes it changes. */
unsigned ts_relocation_size(const struct ts_relocation_type *type);

/* The addend that the bytes hold, where the relocation has none of its own. */
int64_t ts_relocation_addend(const struct ts_abi *abi, const struct ts_relocation_type *type,
                             const uint8_t *bytes);

/* `value` counts from the origin, and has the mode bit of a function's symbol. */
void ts_relocation_store(const struct ts_abi *abi, const struct ts_relocation_type *type,
                         uint64_t place, uint64_t value, bool is_function, uint8_t *bytes);
