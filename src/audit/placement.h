/* Finds the places in a source where directives take effect at the right addresses. A place inside
 * a macro or a .rept will do only if each time that it is assembled needs the same directives. */
#pragma once

#include "audit/source_map.h"

/* In the order in which they are written at one place. */
enum ts_directive_role {
    TS_ROLE_EXIDX_ROW,
    TS_ROLE_CFI_ROW,
    TS_ROLE_CFI_END,
    TS_ROLE_EXIDX_END,
    TS_ROLE_SIZE,
    TS_ROLE_TYPE,
    TS_ROLE_EXIDX_START,
    TS_ROLE_CFI_START,
    TS_ROLE_CFI_FIRST_ROW, /* After the source's own .cfi_startproc. */
    TS_ROLE_COUNT,
};

/* Directives that are needed at one address. Those of one role are at different addresses. */
struct ts_need {
    uint64_t address, last_address; /* Any between these will do. */
    enum ts_directive_role role;
    /* Lines. The second form, if any, says the same in a way that more uses of a macro may share.
     */
    char *forms[2];
    size_t definition; /* If not 0, the only macro in which the second form can stand. */
    void *owner;
    size_t mark; /* Where it was placed, or SIZE_MAX. */
};

/* An array of struct ts_need, which frees their forms. */
GArray *ts_needs_create(void);

/* Sets the needs' marks, and adds the directives that found a place to `edits`. */
void ts_place_needs(const struct ts_source_map *map, GArray *needs, GArray *edits);
