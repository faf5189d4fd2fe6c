/* FreeRTOS's tasks, from the symbols of its lists. It needs no debug information. */
#pragma once

#include "firmware/firmware.h"
#include "firmware/target.h"

enum { TS_MAX_TASKS = 4096, TS_MAX_TASK_NAME = 64 };

struct ts_freertos {
    uint32_t current; /* The address of pxCurrentTCB. 0 if the firmware has no FreeRTOS. */

    /* Private. */
    const struct ts_firmware *firmware;
    const struct ts_freertos_layout *layout;
    uint32_t is_running; /* The address of xSchedulerRunning, or 0. */
    uint32_t item;       /* Where a control block has its place in a list, once that is known. */
};

struct ts_freertos_task {
    uint32_t address; /* Of its control block. */
    const char *state;
    uint32_t priority;
    uint32_t stack_limit; /* The lowest address of its stack. */
    char name[TS_MAX_TASK_NAME + 1];
};

void ts_freertos_init(struct ts_freertos *rtos, const struct ts_firmware *firmware);

/* The address of the running task's control block. 0 if the scheduler has not started. */
uint32_t ts_freertos_running(const struct ts_freertos *rtos, struct ts_target *target);

/* False if the task cannot be read. Its state is "running". */
bool ts_freertos_read_task(struct ts_freertos *rtos, struct ts_target *target, uint32_t address,
                           struct ts_freertos_task *out);

/* Appends the struct ts_freertos_task of all tasks, the running one first. False if some may be
 * missing, since a list is damaged, half changed or not to be read. */
bool ts_freertos_list_tasks(struct ts_freertos *rtos, struct ts_target *target, GArray *tasks);
