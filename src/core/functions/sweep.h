/* Cuts a gap into pieces, one after another, from the nearest place that is known to start one. */
#pragma once

#include "core/functions/pieces.h"

/* The piece of `gap` that holds `address`, or else the next one. NULL if there is none. */
struct ts_piece *ts_sweep_to(struct ts_code *code, uint64_t address, struct ts_range gap);
