/* Where functions are known to start, without walking any code. */
#pragma once

#include "core/values/code.h"

/* Starts the analysis of an image, with nothing known. */
void ts_code_init(struct ts_code *code, const struct ts_image *image, struct ts_arena *cache,
                  struct ts_arena *scratch);

/* Whether a function is known to start at `address`, from symbols, tables and earlier searches. It
 * never walks code, so a walk may call it. */
bool ts_function_starts_at(struct ts_code *code, uint64_t address);

/* Whether a symbol or an FDE says that a function or a cold part starts at `address`, so that no
 * call returns there. A walk may call it. */
bool ts_part_starts_at(struct ts_code *code, uint64_t address);
