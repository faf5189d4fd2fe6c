/* From the symbols of C++, Rust, D, OCaml, Ada and Java to the names in their source. The caller
 * frees every result. */
#pragma once

#include <stdbool.h>

/* Whether its form says that it is a symbol of one of those languages. Ada's never does. */
bool ts_is_mangled(const char *symbol);

/* A symbol's bare name: demangled, and without parameters, a version, or a suffix such as .cold or
 * .isra.0. */
char *ts_plain_name(const char *symbol);

/* The same with its parameters, where the symbol has them: score(int) const. */
char *ts_full_name(const char *symbol);

/* As ts_plain_name, in a program that is known to have Ada in it. GNAT numbers overloads, and the
 * second becomes "NAME [2]". */
char *ts_ada_name(const char *symbol);

/* What a JIT compiler calls its code, in full. Most such names are no symbols, and stay. */
char *ts_generated_name(const char *text);
