/* The parts of a function's name as it is shown.
 *
 *     score                 the bare name, where no other function has it
 *     score(int) const      with its parameters
 *     helper [a.c]          with its place
 *     never | sometimes     code that the linker folded, which is each of these
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define TS_FOLDED_SEPARATOR " | "

/* How much of one function's name comes before its parameters and its place. */
size_t ts_bare_name_length(const char *shown);

/* Whether a user who gives `pattern`, with * and ?, means this function. A bare name means every
 * function of that name. Parameters count only against a name that shows some. */
bool ts_name_matches(const char *pattern, const char *shown);
