/* ELF files that have only sections, made to show inflated DWARF to libdw, and code to objdump. */
#pragma once

#include "core/image/elf.h"

#include <gelf.h>

/* An empty file with the machine, word size and byte order of `like`. Nothing is written until
 * elf_update. */
Elf *ts_made_elf_begin(int descriptor, const struct ts_elf *like);

/* `name` is .text or a debug section's. The bytes must outlast the file. */
Elf_Data *ts_made_elf_add(Elf *elf, const char *name, struct ts_table bytes);
