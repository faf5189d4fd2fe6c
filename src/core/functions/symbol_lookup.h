/* What symbols say about a place in the code. */
#pragma once

#include "core/image/image.h"

/* The best symbol at exactly `address`, or NULL. `next` gets where the next one is. */
const struct ts_symbol *ts_symbol_exactly_at(const struct ts_image *image, uint64_t address,
                                             uint64_t *next);

/* Where the data ends, if symbols say that `address` is in some. Otherwise `address`. */
uint64_t ts_declared_data_end(const struct ts_image *image, uint64_t address);

/* The mode that the nearest symbols give, or TS_MODE_UNKNOWN. */
uint16_t ts_declared_mode(const struct ts_image *image, uint64_t address);

/* Whether the image has local symbols too, so that a function with no name is unlikely. */
bool ts_names_every_function(const struct ts_image *image);

/* How many symbols are at `address` or before. */
size_t ts_symbols_up_to(const struct ts_image *image, uint64_t address);

/* Whether a symbol is the first, and so the best, of those at its address. */
static inline bool ts_is_best_symbol(const struct ts_image *image, size_t index)
{
    return !index || image->symbols[index - 1].address != image->symbols[index].address;
}
