/* The vector table and the reset code. */
#include <stdint.h>

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);
void Reset_Handler(void), HardFault_Handler(void), TIMER0_Handler(void);
void vPortSVCHandler(void), xPortPendSVHandler(void), xPortSysTickHandler(void);

void Reset_Handler(void)
{
    for (uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? data_image[word - data_start] : 0;
    main();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    [0] = stack_top,           [1] = Reset_Handler,       [3] = HardFault_Handler,
    [11] = vPortSVCHandler,    [14] = xPortPendSVHandler, [15] = xPortSysTickHandler,
    [16 + 8] = TIMER0_Handler,
};
