/* DWARF expressions, folded symbolically into the one form that rules have. */
#pragma once

#include "core/base/reader.h"
#include "core/image/image.h"

/* The register with a DWARF number, or TS_NO_REGISTER. */
static inline unsigned ts_dwarf_register(const struct ts_abi *abi, uint64_t number)
{
    unsigned slot = number < abi->dwarf.count ? abi->dwarf.slots[number] : TS_NO_REGISTER;
    return slot < TS_MAX_REGISTERS ? slot : TS_NO_REGISTER;
}

enum ts_dwarf_use {
    TS_DWARF_CFA,      /* It gives the CFA. */
    TS_DWARF_VALUE,    /* From the CFA, it gives a register's value. */
    TS_DWARF_LOCATION, /* From the CFA, it gives the address of that value. */
};

/* The value that `program` stands for at `address`. Its base is TS_NO_REGISTER if a rule cannot
 * express it. */
struct ts_expression ts_dwarf_fold(const struct ts_abi *abi, struct ts_reader program,
                                   enum ts_dwarf_use use, uint64_t address);
