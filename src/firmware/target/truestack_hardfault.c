/* A Cortex-M HardFault handler that passes the fault's backtrace to truestack_report_fault. Define
 * any of these macros to suit the firmware. */
#include "truestack_walker.h"

#ifndef TRUESTACK_HANDLER
#define TRUESTACK_HANDLER HardFault_Handler
#endif
#ifndef TRUESTACK_MAX_FRAMES
#define TRUESTACK_MAX_FRAMES 32
#endif
/* By default the RAM ends at the first sp of the vector table, and starts at a multiple of 16 MB.
 */
#ifndef TRUESTACK_RAM_END
#define TRUESTACK_RAM_END (**(const uint32_t *const volatile *)0xe000ed08)
#endif
#ifndef TRUESTACK_RAM_START
#define TRUESTACK_RAM_START ((TRUESTACK_RAM_END - 1) & 0xff000000)
#endif

void TRUESTACK_HANDLER(void);
void truestack_handle_fault(uint32_t exc_return, uint32_t sp, uint32_t r7, uint32_t r11);

__attribute__((used)) void truestack_handle_fault(uint32_t exc_return, uint32_t sp, uint32_t r7,
                                                  uint32_t r11)
{
    uint32_t frames[1 + TRUESTACK_MAX_FRAMES];
    struct truestack_backtrace backtrace = {frames, 1 + TRUESTACK_MAX_FRAMES, 0};
    struct truestack_ram ram[2];
    struct truestack_registers registers;
    ram[0] = (struct truestack_ram){TRUESTACK_RAM_START, TRUESTACK_RAM_END};
    ram[1].end = 0;
    registers.pc = exc_return;
    registers.known = 1 << 7 | 1 << 11 | 1 << 13 | 1 << TRUESTACK_PSP;
    registers.r[7] = r7;
    registers.r[11] = r11;
    registers.r[13] = sp;
    __asm__ volatile("mrs %0, psp" : "=r"(registers.r[TRUESTACK_PSP]));
    enum truestack_end end = truestack_walk(truestack_checked_table(), ram, &registers, &backtrace);
    /* The first frame is the fault's own EXC_RETURN. */
    truestack_report_fault(frames + 1, backtrace.count ? backtrace.count - 1 : 0, end);
}

/* It saves lr, so that a debugger or `truestack stack` can still unwind it. */
__attribute__((naked)) void TRUESTACK_HANDLER(void)
{
    __asm__("mov r0, lr; mov r1, sp; mov r2, r7; mov r3, r11\n"
            "push {r7, lr}\n"
            "bl truestack_handle_fault\n"
            "b .");
}
