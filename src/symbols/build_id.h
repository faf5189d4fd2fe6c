/* What tells one build of a binary from another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TS_MAX_BUILD_ID = 64 };

struct ts_build_id {
    uint8_t size; /* 0 if there is none. */
    uint8_t bytes[TS_MAX_BUILD_ID];
};

struct ts_elf;

/* One that is longer than TS_MAX_BUILD_ID counts as none. */
struct ts_build_id ts_build_id_of(const struct ts_elf *elf);

/* As much of `text` as is hexadecimal. */
struct ts_build_id ts_build_id_parse(const char *text);

/* In lower-case hexadecimal. Empty if there is none. */
char *ts_build_id_text(const struct ts_build_id *id);

/* Old perf versions pad or cut an id to 20 bytes, so this takes such a pair as equal. */
bool ts_build_id_equal(const struct ts_build_id *a, const struct ts_build_id *b);
