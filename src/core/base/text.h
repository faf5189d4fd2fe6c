/* The string comparisons that the core needs, since it has no libc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What follows `prefix` in `text`, or NULL if `text` does not start with it. */
static inline const char *ts_text_after(const char *text, const char *prefix)
{
    for (; *prefix; prefix++, text++)
        if (*text != *prefix)
            return NULL;
    return text;
}

static inline bool ts_text_equal(const char *a, const char *b)
{
    const char *rest = ts_text_after(a, b);
    return rest && !*rest;
}
