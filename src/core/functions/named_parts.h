/* Finds the function of a block section from its name. There may be any number of jumps between
 * the two, or only a table or an exception. */
#pragma once

#include "core/functions/pieces.h"

/* NULL if the symbol at `part` is no block section, or if no function or several have the name. */
const struct ts_symbol *ts_owner_by_name(struct ts_code *code, uint64_t part);
