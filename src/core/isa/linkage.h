/* Reads what an ABI's linkage (abi.h) puts in symbols and around functions. */
#pragma once

#include "core/isa/abi.h"

/* The distance from a function's global entry to its local one. */
unsigned ts_linkage_local_entry(const struct ts_linkage *linkage, uint8_t symbol_other);

/* The size of the table that ends a function, if `bytes` start with one. Otherwise 0. */
size_t ts_linkage_trailer_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size);
