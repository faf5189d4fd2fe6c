/* The stack of a stopped microcontroller, through its handlers to the code that they interrupted.
 */
#pragma once

#include "firmware/firmware.h"
#include "firmware/target.h"

/* The pc of a TS_FRAME_EXCEPTION is a Cortex-M's exception number, or mcause, or else this. */
#define TS_UNKNOWN_EXCEPTION UINT64_MAX

struct ts_firmware_stack {
    GArray *frames; /* struct ts_frame, leaf first */
    enum ts_stack_end end;
    const char *missing_register; /* The name of one that the target does not give, or NULL. */
};

void ts_firmware_stack_init(struct ts_firmware_stack *stack);
void ts_firmware_stack_deinit(struct ts_firmware_stack *stack);

/* Both reuse the room in `out`. */
void ts_firmware_unwind(struct ts_firmware *firmware, struct ts_target *target,
                        struct ts_firmware_stack *out);

/* For a task that is not running: its stack as the scheduler would resume it if the variable at
 * `current` held `task`. */
void ts_firmware_unwind_task(struct ts_firmware *firmware, struct ts_target *target,
                             uint32_t current, uint32_t task, struct ts_firmware_stack *out);
