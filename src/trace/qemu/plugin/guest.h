/* The emulated program, and its memory. */
#pragma once

#include "core/isa/abi.h"

enum { TS_GUEST_PAGE = 4096 };

extern const struct ts_abi *ts_guest_abi;
extern uintptr_t ts_guest_displacement; /* From the program's addresses to ours. */

/* The program may pass any pointer to the kernel, so these do not fault. The first reads at most a
 * page, and gives how much there was. */
size_t ts_guest_read(uint64_t address, void *out, size_t size);
uint64_t ts_guest_word(uint64_t address);

/* NULL if it cannot be read. The caller frees it. */
char *ts_guest_string(uint64_t address);
