/* What the test firmware needs of QEMU's Cortex-M boards and of its RISC-V virt machine. */
#pragma once

#include <stdint.h>

#define KEPT_APART __attribute__((noinline))

void board_print(const char *text);
void board_print_word(uint32_t word);
_Noreturn void board_exit(void);

/* Has on_interrupt(level) run at once. Level 1 interrupts level 0, and the tick interrupts both. */
void board_raise(int level);
void board_start_tick(void);

/* From scheduler.c or from a port of an RTOS. */
void start_tasks(void (*const *entries)(void *), int count);
void yield(void);

/* The program defines these. */
void on_interrupt(int level);
void on_tick(void);
void on_fault(void);

#ifdef __riscv
#define CLINT_MSIP (*(volatile uint32_t *)0x02000000)
void board_serve_software_interrupt(void);
void board_serve_timer(void);
#endif
