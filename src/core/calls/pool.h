/* Private to this folder: the memory of stacks. Each call needs the lock. */
#pragma once

#include "core/calls/calls.h"

void *ts_pool_take(struct ts_calls *calls, size_t size);

/* Moves a full array to a piece of twice its capacity. */
__attribute__((noinline, cold)) void *ts_pool_double(struct ts_calls *calls, void *items,
                                                     size_t *capacity, size_t item_size);
