/* The pieces of code whose extents a symbol or an FDE states. */
#pragma once

#include "core/functions/pieces.h"

/* The piece that holds `address`. If there is none, `gap` is the code around it that has none, and
 * is empty outside the code. */
struct ts_piece *ts_declared_at(struct ts_code *code, uint64_t address, struct ts_range *gap);
