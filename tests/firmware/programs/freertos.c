/* start_tasks and yield, on FreeRTOS. */
#include "FreeRTOS.h"
#include "board.h"
#include "task.h"

void start_tasks(void (*const *entries)(void *), int count)
{
    static const char *const names[] = {"first", "second", "third", "fourth"};
    for (int i = 0; i < count; i++)
        xTaskCreate(entries[i], names[i], 1024, NULL, 1, NULL);
    vTaskStartScheduler();
}

void yield(void)
{
    vTaskDelay(1);
}

void vApplicationTickHook(void)
{
    on_tick();
}

#ifdef __riscv
void freertos_risc_v_application_interrupt_handler(void)
{
    board_serve_software_interrupt();
}

void freertos_risc_v_application_exception_handler(void)
{
    on_fault();
}
#endif
