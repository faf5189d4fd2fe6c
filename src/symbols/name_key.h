/* What the start of a symbol says, which is far quicker to read than demangling it is. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A hash of the identifiers that it starts with. It is the same for all symbols with one bare name,
 * and mostly for that name itself. */
uint32_t ts_name_key(const char *name);

/* Whether it is mangled, and the mangling does not say that it is local to one file. */
bool ts_is_mangled_as_external(const char *symbol);
