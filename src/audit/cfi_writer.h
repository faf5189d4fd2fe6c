/* Rows to call frame instructions: as .cfi directives, or as the bytes of an FDE. */
#pragma once

#include "audit/plan.h"

/* It writes what differs from the row before. */
struct ts_cfi_writer {
    const struct ts_abi *abi;
    const struct ts_plan *plan;
    GPtrArray *directives;  /* Gets strings. If it is NULL, `bytes` gets the instructions. */
    GByteArray *bytes;      /* For a CIE whose code and data alignment are both 1. */
    uint64_t held;          /* Scratch registers that callers rely on, to be declared unchanged. */
    struct ts_plan_row row; /* All zeroes for the one that an FDE starts with. */
};

void ts_cfi_write_row(struct ts_cfi_writer *writer, struct ts_plan_row row);

/* Whether a writer would write nothing between the two. */
bool ts_rows_agree(const struct ts_abi *abi, struct ts_plan_row a, struct ts_plan_row b);

/* The instructions that give the first row, as an assembler puts them in a CIE. */
void ts_cfi_append_initial(GByteArray *bytes, const struct ts_abi *abi);

void ts_cfi_append_advance(GByteArray *bytes, const struct ts_abi *abi, uint32_t distance);

/* An integer of `size` bytes in the target's order. */
void ts_append_integer(GByteArray *bytes, const struct ts_abi *abi, uint64_t value, unsigned size);
