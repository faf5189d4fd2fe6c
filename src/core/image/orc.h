/* .orc_unwind_ip and .orc_unwind: the unwind tables of Linux on x86-64, since 4.14.
 *
 * An entry gives the caller's sp, return address and rbp, and holds up to the next entry. */
#pragma once

#include "core/base/arena.h"
#include "core/image/image.h"

struct ts_orc {
    const struct ts_image *image;
    const struct ts_orc_position *order; /* NULL if the file has the entries by address. */
    size_t count;                        /* 0 if there is no table, or its layout is not known. */
    bool has_end_type;                   /* The layout of 6.4 and later. */
};

/* A module's entries are not in order, and are indexed in `cache`. False if an arena is full. */
bool ts_orc_open(const struct ts_image *image, struct ts_arena *cache, struct ts_arena *scratch,
                 struct ts_orc *out);

/* The rule at `address`, with its `row`. False where the table has none. */
bool ts_orc_rule(const struct ts_orc *orc, uint64_t address, struct ts_rule_buffer *out);

/* Likewise, but only the code that the entry is for. */
bool ts_orc_range(const struct ts_orc *orc, uint64_t address, struct ts_range *out);
