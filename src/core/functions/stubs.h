/* Tells the stubs that a linker makes from functions. */
#pragma once

#include "core/values/code.h"

/* Whether the code at `place` only jumps through a word that is bound to a symbol or an IFUNC. */
bool ts_is_bound_stub(struct ts_code *code, struct ts_place place);

/* Whether the code at `start` is a stub, where the linker puts those in the ordinary code. */
bool ts_is_stub_among_code(struct ts_code *code, struct ts_place start);
