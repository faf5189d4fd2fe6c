/* Finds the frame that an x86-64 processor pushed on an interrupt, from anywhere in the kernel's
 * entry code. It follows sp forward to an instruction that shows where the frame is:
 *
 *       push $-1;  call error_entry      which pushes the rest of struct pt_regs
 *       ...
 *       pop %r15;  pop %r14;  ...        which takes it down again
 *       iretq
 */
#pragma once

#include "core/values/code.h"

/* With `returns_over_frame`, the code is a routine that leaves struct pt_regs under its return
 * address, as error_entry does. The rule gives only the pc and sp. */
bool ts_interrupt_frame_rule(struct ts_code *code, uint64_t address, bool returns_over_frame,
                             struct ts_rule_buffer *out);
