/* The padding between functions. */
#pragma once

#include "core/values/code.h"

/* The first address from `place` on that is no padding or declared data, or else `limit`. */
uint64_t ts_skip_padding(struct ts_code *code, struct ts_place place, uint64_t limit);
