/* Relocatable files. Their sections are laid out at addresses of our choice and their relocations
 * are applied, so that the analysis sees linked code. An undefined symbol gets an address outside
 * every segment, which ts_image_import names. */
#pragma once

#include "core/image/image.h"

struct ts_binary;

struct ts_relocation {
    uint64_t address;   /* Of the bytes that it changes. */
    uint64_t target;    /* The symbol's address plus the addend. */
    const char *symbol; /* For a section's symbol, the section's name. */
    uint32_t type;
    bool pc_relative;
    bool through_table; /* Through the GOT or TOC, or relative to it. */
    bool undefined;
};

/* The relocations of the loaded sections whose addresses are in `range`, by address. None for a
 * linked file. */
const struct ts_relocation *ts_binary_relocations(const struct ts_binary *binary,
                                                  struct ts_range range, size_t *count);

/* An address as nm and objdump show it: in a relocatable file the offset in its section, and
 * otherwise `address` itself. `section` may be NULL; it gets NULL for a linked file. */
uint64_t ts_binary_shown_address(const struct ts_binary *binary, uint64_t address,
                                 const char **section);

/* Where a section of a relocatable file is laid out, or 0 if it is not loaded. */
uint64_t ts_binary_section_address(const struct ts_binary *binary, uint32_t index);

/* The index of the section that is laid out at `address`, or 0. */
uint32_t ts_binary_section_at(const struct ts_binary *binary, uint64_t address);
