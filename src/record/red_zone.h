/* Tells code that keeps its frame's address below sp, where no copy reaches, as OpenSSL's SHA-2
 * does. An unwinder would find that out too, but not until it has analysed the code, and every
 * sample meanwhile would be cut. This only looks at the CFI, which takes a few microseconds. */
#pragma once

#include "samples/samples.h"

struct ts_red_zones;

struct ts_red_zones *ts_red_zones_create(void);
void ts_red_zones_destroy(struct ts_red_zones *zones);

bool ts_red_zone_holds_frame(struct ts_red_zones *zones, const struct ts_task *task, uint64_t pc);
