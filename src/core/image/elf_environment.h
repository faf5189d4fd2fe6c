/* Tells from an ELF file what its code runs under. */
#pragma once

#include "core/image/elf.h"

const struct ts_environment *ts_elf_environment(const struct ts_elf *elf);
