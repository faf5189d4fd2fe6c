/* The unwind directives that a source has of its own, and which of them can be taken out. */
#pragma once

#include "audit/source_map.h"

enum ts_old_kind {
    TS_OLD_CFI_ROW,
    TS_OLD_CFI_BRACKET, /* .cfi_startproc and .cfi_endproc */
    TS_OLD_CFI_SETTING, /* What the code cannot show, such as .cfi_personality. */
    TS_OLD_EXIDX_ROW,
};

/* One assembling of a directive. */
struct ts_old_directive {
    uint64_t address; /* Of a byte of the code that it is about. */
    uint32_t statement;
    enum ts_old_kind kind;
    bool is_unwanted;
};

/* An array of them, by address. */
GArray *ts_old_directives_find(const struct ts_source_map *map);

/* Those for the code in `range`. */
struct ts_old_directive *ts_old_directives_in(const GArray *directives, struct ts_range range,
                                              size_t *count);

/* A statement in a macro can go only if no use of it is wanted. Returns a flag for each statement
 * that says whether one is. */
bool *ts_old_directives_wanted(const struct ts_source_map *map, const GArray *directives);
