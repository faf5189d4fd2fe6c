/* Reads what an ABI's linkage (abi.h) puts in symbols and around functions. */
#pragma once

#include "core/isa/abi.h"

/* The distance from a function's global entry to its local one. */
unsigned ts_linkage_local_entry(const struct ts_linkage *linkage, uint8_t symbol_other);

/* The size of the table that ends a function, if `bytes` start with one. Otherwise 0. */
size_t ts_linkage_trailer_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size);

/* Whether a function may start by working out its table pointer from its own address. */
static inline bool ts_has_global_entries(const struct ts_abi *abi)
{
    return abi->decode && abi->entry_pointer != TS_NO_REGISTER;
}

/* How many bytes the global entry usually takes to set the table pointer. */
enum { TS_LOCAL_ENTRY = 8 };

/* Whether going to `address` enters the function at `entry`. Callers that share its TOC skip the
 * instructions that set that up. */
static inline bool ts_enters_at(const struct ts_abi *abi, uint64_t entry, uint64_t address)
{
    return address == entry || (ts_has_global_entries(abi) && address == entry + TS_LOCAL_ENTRY);
}

/* How many of the bytes at a function's start only set the table pointer. */
unsigned ts_linkage_global_entry_size(const struct ts_abi *abi, const uint8_t *bytes, size_t size);
