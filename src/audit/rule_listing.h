/* What `truestack rules` prints. */
#pragma once

#include "symbols/binary.h"

#include <stdio.h>

struct ts_rules_request {
    const GPtrArray *binaries;
    /* A function's name, or else a hexadecimal address in it. NULL for all of them. */
    const char *wanted;
    bool with_cases; /* Say which case chose each rule. */
    FILE *out;
};

/* Sets `count` to how many functions it listed. */
bool ts_list_rules(const struct ts_rules_request *request, size_t *count, GError **error);
