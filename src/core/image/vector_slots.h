/* What a frame holds beyond its rule: vector registers, and a signature on the return address. */
#pragma once

#include "core/base/range.h"
#include "core/isa/vector_use.h"

struct ts_vector_slots {
    uint32_t saved;                   /* A bit for each register that has a slot. */
    int32_t offsets[TS_VECTOR_COUNT]; /* From the CFA. */
};

/* The registers that have the same slot in both. */
static inline uint32_t ts_common_slots(const struct ts_vector_slots *a,
                                       const struct ts_vector_slots *b)
{
    uint32_t common = a->saved & b->saved;
    TS_EACH_BIT (vector, common)
        if (a->offsets[vector] != b->offsets[vector])
            common &= ~(uint32_t)TS_BIT(vector);
    return common;
}

/* As a table gives them. */
struct ts_table_extras {
    struct ts_range row; /* The code that this holds for. */
    struct ts_vector_slots vectors;
    uint32_t other_vectors; /* Those that it finds in some other way. */
    bool is_signed, uses_second_key;
    bool signing_is_computed; /* An expression says whether it is signed. */
};
