/* The walks of functions that any of several walkers has made, so that none is made twice. */
#pragma once

#include "base/reserve.h"
#include "core/analysis/code.h"

struct ts_shared_walks;

struct ts_shared_walks *ts_shared_walks_create(void);
void ts_shared_walks_destroy(struct ts_shared_walks *walks);

/* For the ts_code of `image`. It lasts as long as `walks`. */
struct ts_exchange *ts_shared_walks_of(struct ts_shared_walks *walks, const struct ts_image *image);

/* Takes over arenas that other walkers may still point into. */
void ts_shared_walks_keep(struct ts_shared_walks *walks, const struct ts_arenas *arenas);
