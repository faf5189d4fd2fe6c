/* Tells the stubs that a linker makes from functions. */
#pragma once

#include "core/values/code.h"

/* Whether the code at `place` only jumps through a word that is bound to a symbol or an IFUNC. */
bool ts_is_bound_stub(struct ts_code *code, struct ts_place place);

/* Whether the code at `start` is a stub, where the linker puts those in the ordinary code. */
bool ts_is_stub_among_code(struct ts_code *code, struct ts_place start);

/* Whether the code at `place` is one jump through a register. ARMv4T has no `blx`, so compilers put
 * such a jump after each function that calls through a pointer, and `bl` to it. */
bool ts_is_register_jump(const struct ts_image *image, struct ts_place place,
                         struct ts_instruction *out);
