#pragma once

#include "base/sort.h"

static inline void ts_radix_sort(struct ts_keyed *items, size_t count)
{
    ts_sort_items(items, count, sizeof *items);
}
