/* What exceptions are called, and what the processor has recorded about a fault. */
#pragma once

#include "firmware/unwind.h"

/* For the pc of a TS_FRAME_EXCEPTION: "[HardFault]", "[IRQ 5]". The caller frees it. */
char *ts_exception_frame_name(const struct ts_abi *abi, uint64_t number);

/* Such as "HardFault: precise bus error at 0x60000000". NULL if the target, whose stack is given,
 * is in no fault's handler. */
char *ts_describe_fault(const struct ts_abi *abi, struct ts_target *target,
                        const struct ts_firmware_stack *stack);
