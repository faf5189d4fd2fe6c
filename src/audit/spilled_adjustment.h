/* Frames that are aligned by an amount which is then kept only on the stack:
 *
 *     and r7, sp, #15;  sub sp, sp, r7;  str r7, [sp, #-16]!
 *
 * The CFA is sp + [sp + N] + K. CFI can say that, but no rule of the analysis can. */
#pragma once

#include "audit/body.h"

/* In the rules made here, the CFA's index stands for the word at its base plus this. */
static inline bool ts_index_is_spilled(const struct ts_expression *where, int32_t *offset)
{
    *offset = where->offsets[TS_MAX_LOADS] - 1;
    return !where->loads && where->offsets[TS_MAX_LOADS];
}

/* Fills in the NULL among `rules`, which has one for each step, that such a frame explains. What it
 * makes goes in `buffers`, for g_free. */
void ts_find_spilled_adjustments(const struct ts_body *body, const struct ts_rule **rules,
                                 GPtrArray *buffers);
