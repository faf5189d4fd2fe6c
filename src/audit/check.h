/* Compares a file's unwind tables and symbols with its code, and its code with the ABI. */
#pragma once

#include "audit/finding.h"

struct ts_check_counts {
    size_t functions, instructions;
    size_t unproved_functions, unproved_instructions;
    size_t toolchain_functions;       /* Start-up code and stubs, which no user can change. */
    const char *unfollowed_registers; /* As in ts_assembler. */
};

void ts_check_counts_add(struct ts_check_counts *to, const struct ts_check_counts *more);

/* The findings, by address. Adds to `counts`. */
GArray *ts_check(struct ts_subject *subject, struct ts_check_counts *counts);
