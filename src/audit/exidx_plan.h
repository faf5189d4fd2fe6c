/* The .save, .vsave, .pad and .setfp directives that describe a function's frame. */
#pragma once

#include "audit/plan.h"

struct ts_exidx_directive {
    size_t step; /* The one that it follows. These never go back. */
    char *text;
};

/* An array of struct ts_exidx_directive, or NULL with the reason why the frame has no such form. */
GArray *ts_plan_exidx(const struct ts_plan *plan, const struct ts_abi *abi, const char **reason);
