/* What a user says of calls that the code does not show, a line each:
 *
 *   CALLER -> TARGET, TARGET    all that its calls through pointers can reach, which may be nothing
 *   FUNCTION = BYTES            the stack that it takes, with all that it calls
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct ts_call_statement {
    char *where;    /* FILE:LINE */
    char *function; /* A name, a pattern or an address, as each target is. */
    char **targets; /* NULL in the second form. */
    uint64_t bytes;
};

/* An array of struct ts_call_statement. `path` is for messages. */
GArray *ts_calls_file_parse(const char *path, const char *text, size_t size, GError **error);
