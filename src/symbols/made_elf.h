/* ELF files that have only sections, made to show libdw DWARF that is already inflated. */
#pragma once

#include "core/image/elf.h"

#include <gelf.h>

/* An empty file for the same machine as `like`. Nothing is written until elf_update. */
Elf *ts_made_elf_begin(int descriptor, const struct ts_elf *like);

/* `name` is a debug section's. The bytes must outlast the file. */
Elf_Data *ts_made_elf_add(Elf *elf, const char *name, struct ts_table bytes);
