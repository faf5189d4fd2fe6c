/* The emulated microcontroller, as the parts of the plugin share it. */
#pragma once

#include "firmware/firmware.h"

/* From the RAM or the flash. 0 elsewhere. */
uint32_t guest_word(uint32_t address);
uint16_t guest_halfword(uint32_t address);

enum { MAX_DEPTH = 256 };

/* The pc and the return addresses, with no marks for exceptions. */
struct found_stack {
    uint32_t frames[MAX_DEPTH];
    unsigned count;
    const char *cut; /* Or NULL. */
};

/* The target's walker, compiled for this machine. `registers` are numbered as it has them. */
typedef void host_walker(const uint32_t *table, struct ts_range ram, uint32_t pc,
                         const uint32_t *registers, struct found_stack *out);
host_walker walk_cortex_m, walk_rv32;
