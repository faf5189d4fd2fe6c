/* Finds the DWARF that a compiler split off from a unit: in a .dwo file, compressed or not, or in
 * the .dwp package of a whole binary. For dwarf.c. */
#pragma once

#include "symbols/elf_file.h"

#include <elfutils/libdw.h>

struct ts_split_dwarf;

/* `strings` is the .debug_str that libdw reads the skeleton units from. */
struct ts_split_dwarf *ts_split_dwarf_create(const char *binary_path, const char *debug_path,
                                             const char *sysroot, Elf_Data *strings);
void ts_split_dwarf_destroy(struct ts_split_dwarf *split);

/* False unless `skeleton` is such a unit, and the rest of it can be had. */
bool ts_split_unit(struct ts_split_dwarf *split, Dwarf_Die *skeleton, Dwarf_Die *out);
