/* Rows to call frame instructions: as .cfi directives, or as the bytes of an FDE. */
#pragma once

#include "audit/plan.h"

/* It writes what differs from the row before. */
struct ts_cfi_writer {
    const struct ts_abi *abi;
    GPtrArray *directives; /* Gets strings. If it is NULL, `bytes` gets the instructions. */
    GByteArray *bytes;     /* For a CIE whose code and data alignment are both 1. */
    uint64_t unchanged;    /* Scratch registers that callers rely on, to be declared so. */
    bool is_relative;      /* Directives count from the CFA's register, as a macro's must. */
    const struct ts_plan_row *row; /* NULL for the one that an FDE starts with. */
};

void ts_cfi_write_row(struct ts_cfi_writer *writer, const struct ts_plan_row *row);

/* The instructions that give the first row, as an assembler puts them in a CIE. */
void ts_cfi_append_initial(GByteArray *bytes, const struct ts_abi *abi);

/* An integer of `size` bytes in the target's order. */
void ts_append_integer(GByteArray *bytes, const struct ts_abi *abi, uint64_t value, unsigned size);
void ts_append_leb(GByteArray *bytes, int64_t value, bool is_signed);
