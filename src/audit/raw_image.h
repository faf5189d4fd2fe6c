/* A file that is only the bytes of a flash memory or a ROM. */
#pragma once

#include "symbols/binary.h"

/* As if an ELF file loaded all of it at `base`, with no symbols or tables. */
struct ts_binary *ts_raw_image_open(const char *path, const struct ts_abi *abi, uint64_t base,
                                    GError **error);
