/* A range of addresses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ts_range {
    uint64_t start, end;
};

static inline bool ts_range_holds(struct ts_range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}
