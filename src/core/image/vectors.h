/* Where a microcontroller starts, and where it goes on an exception or an interrupt. */
#pragma once

#include "core/image/image.h"

struct ts_vector {
    /* Cortex-M: the exception's number. RISC-V: the interrupt's, or 0 for all other traps. */
    uint32_t number;
    struct ts_place entry;   /* What the processor runs first. */
    struct ts_place handler; /* The same, or where that jumps to at once. */
};

enum { TS_RESET_VECTOR = 1 /* Only on Cortex-M. */ };

/* A Cortex-M's vector table: the first sp, and then the handlers. Empty if none is found. */
struct ts_range ts_vector_table(const struct ts_image *image);

/* Calls `found` for each entry of that table, or for the handlers that RV32 code puts in mtvec. It
 * reads all the code, at about a nanosecond a byte. */
void ts_each_vector(const struct ts_image *image,
                    void (*found)(void *context, const struct ts_vector *vector), void *context);
