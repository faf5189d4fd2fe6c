/* Frames that hold all the registers of something that was interrupted, and the code that a kernel
 * starts its stacks in. */
#pragma once

#include "core/image/image.h"

/* The rule for registers that are laid out from the address `base` on. */
void ts_saved_registers_rule(const struct ts_abi *abi, const struct ts_register_layout *layout,
                             struct ts_expression base, struct ts_rule_buffer *out);

/* Whether `address` lies between the environment's two symbols for its entry code. */
bool ts_is_entry_code(const struct ts_image *image, uint64_t address);

/* Whether the symbol that `address` lies under is one of the environment's roots. */
bool ts_is_named_root(const struct ts_image *image, uint64_t address);
