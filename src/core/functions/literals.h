/* The pools of literals and tables that lie among a function's code. */
#pragma once

#include "core/functions/shape.h"

/* The end of the literals and tables that belong after `place`, which follows the trial's last
 * instruction or lies in a hole before `limit`. If there are none, `place` itself. */
uint64_t ts_pool_end(const struct ts_trial *trial, struct ts_place place, uint64_t limit);
