/* What tells one build of a binary from another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TS_MAX_BUILD_ID = 64 };

struct ts_build_id {
    uint8_t size; /* 0 if there is none. */
    uint8_t bytes[TS_MAX_BUILD_ID];
};

/* In lower-case hexadecimal. Empty if there is none. */
char *ts_build_id_text(const struct ts_build_id *id);

/* Old perf versions pad or cut an id to 20 bytes, so this takes such a pair as equal. */
bool ts_build_id_equal(const struct ts_build_id *a, const struct ts_build_id *b);
