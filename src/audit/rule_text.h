/* Frame rules as people read them. Brackets are a load: [cfa-8]. */
#pragma once

#include "core/image/image.h"

#include <glib.h>

/* Where a rule finds a register: the register itself if it is unchanged. */
struct ts_expression ts_rule_register(const struct ts_rule *rule, unsigned reg);

/* If an expression is just a word near the CFA, gives its offset. */
static inline bool ts_is_frame_slot(const struct ts_expression *where, int32_t *offset)
{
    *offset = where->offsets[0];
    return ts_expression_is_in_frame(where);
}

/* Whether it is a register plus a constant. */
static inline bool ts_is_register_sum(const struct ts_expression *where)
{
    return where->base < TS_MAX_REGISTERS && !where->scale && !where->loads;
}

/* The caller frees both. A rule reads "cfa=rsp+16 ra=[cfa-8] rbx=[cfa-16]". */
char *ts_expression_text(const struct ts_abi *abi, const struct ts_expression *expression);
char *ts_rule_text(const struct ts_abi *abi, const struct ts_rule *rule);

const char *ts_rule_source_name(enum ts_rule_source source);
