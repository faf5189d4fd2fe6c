/* What `truestack rules` prints. */
#pragma once

#include "symbols/binary.h"

#include <stdio.h>

/* Lists the functions that `wanted` names, or else the one that holds it as a hexadecimal address;
 * with NULL, all of them. Adds how many it listed to `count`. */
bool ts_list_rules(const struct ts_binary *binary, const char *wanted, FILE *out, size_t *count,
                   GError **error);
