/* Where a call through a pointer went, while the registers are still as it left them. */
#pragma once

#include "core/unwind/space.h"

/* `registers->pc` is the call's return address, in `module`. */
bool ts_indirect_call_leads_to(struct ts_space *space, const struct ts_module *module,
                               const struct ts_registers *registers, uint64_t destination);
