/* Dynamic relocations, for the files in this folder. */
#pragma once

#include "core/image/image.h"

static inline size_t ts_relocation_size(const struct ts_abi *abi, bool addends)
{
    return (size_t)abi->word_size * (addends ? 3 : 2);
}

/* What entry `index` does. False if the word as it stands says as much, or it is no address. */
bool ts_relocation_binding(const struct ts_image *image, const struct ts_relocations *table,
                           size_t index, struct ts_binding *out);
