/* What any of several walkers has found out about the code, so that none does the work again. */
#pragma once

#include "base/reserve.h"
#include "core/values/code.h"

struct ts_shared_analysis;

struct ts_shared_analysis *ts_shared_analysis_create(void);
void ts_shared_analysis_destroy(struct ts_shared_analysis *shared);

/* For the ts_code of `image`. It lasts as long as `shared`. */
struct ts_exchange *ts_shared_analysis_of(struct ts_shared_analysis *shared,
                                          const struct ts_image *image);

/* Takes over arenas that other walkers may still point into. */
void ts_shared_analysis_keep(struct ts_shared_analysis *shared, const struct ts_arenas *arenas);
