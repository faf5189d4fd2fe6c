/* Microcontrollers: Cortex-M and RV32, with no operating system under the code. */
#pragma once

#include "core/isa/environment.h"

/* The ABIs that ts_abis leaves out, since no Linux of ours has them. Ends with NULL. */
extern const struct ts_abi *const ts_microcontroller_abis[];

/* The ABI for firmware whose ELF header says `abi`. The header does not tell Arm's profiles apart.
 */
const struct ts_abi *ts_bare_metal_abi(const struct ts_abi *abi);
