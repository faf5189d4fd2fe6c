/* Which function of one build or run is which of another. */
#pragma once

#include "profile/profile.h"

enum ts_side { TS_OLD, TS_NEW, TS_SIDES };

/* Gives matching functions one name, and makes those of one name in one profile one function.
 *
 * They match by name, whatever their module and address, and without the suffixes that compilers
 * give to copies. One that has no name is matched by its place in the call graph. Returns how many
 * were. */
uint32_t ts_match_functions(struct ts_profile *const profiles[TS_SIDES]);

/* A name without those suffixes. The caller frees it. */
char *ts_without_copy_suffixes(const char *name);
