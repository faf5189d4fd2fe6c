/* ELF symbols to an image's symbols in code. */
#pragma once

#include "core/base/arena.h"
#include "core/image/image.h"

/* What a symbol says of the image's code, with mode bits and descriptors resolved. False if it is
 * undefined, outside the code, or of no use. */
bool ts_symbol_in_code(const struct ts_image *image, const struct ts_elf_symbol *symbol,
                       struct ts_symbol *out);

/* If `name` is that of a part of a function, the length of the function's name in it. Or 0. */
size_t ts_part_owner_length(const char *name);

/* Puts symbols in the order that an image wants. False if `scratch` is full. */
bool ts_symbols_sort(struct ts_symbol *symbols, size_t count, struct ts_arena *scratch);

/* Sets the image's symbols to those of all the tables, in memory from `arena`. */
bool ts_image_set_symbols(struct ts_image *image, const struct ts_symbol_table *tables,
                          size_t table_count, struct ts_arena *arena);
