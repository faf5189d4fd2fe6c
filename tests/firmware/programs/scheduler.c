/* Round-robin tasks. The handler passes a task's sp to C, and is given the next one's. */
#include "board.h"

enum { MAX_TASKS = 4, STACK_WORDS = 1024 };

static uint32_t stacks[MAX_TASKS][STACK_WORDS] __attribute__((aligned(16)));
static uint32_t *saved[MAX_TASKS];
static int current = -1, task_count;

__attribute__((used)) static uint32_t *next_task(uint32_t *sp)
{
    if (current >= 0)
        saved[current] = sp;
    current = current + 1 == task_count ? 0 : current + 1;
    return saved[current];
}

static void task_returned(void)
{
    for (;;)
        yield();
}

#ifdef __riscv

#ifdef __riscv_32e
#define SAVED "1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"
#else
#define SAVED                                                                                      \
    "1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, "   \
    "28, 29, 30, 31"
#endif

static volatile int nesting;

__attribute__((interrupt, used)) static void software_handler(void)
{
    nesting++;
    board_serve_software_interrupt();
    nesting--;
}

__attribute__((used)) static uint32_t *serve_trap(uint32_t *frame, uint32_t cause)
{
    enum { ECALL = 11 };
    static unsigned ticks;
    if (cause == ECALL) {
        frame[0] += 4;
        return next_task(frame);
    }
    if ((int32_t)cause >= 0)
        on_fault();
    board_serve_timer();
    on_tick();
    return current >= 0 && !nesting && ++ticks % 4 == 0 ? next_task(frame) : frame;
}

__asm__(".text; .balign 64; .global trap_vectors; trap_vectors:\n"
        ".option push; .option norvc; .option norelax\n"
        "j trap; j trap; j trap; j software_handler; j trap; j trap; j trap; j trap\n"
        ".option pop\n"
        ".type trap, @function; trap: addi sp, sp, -128\n"
        ".irp n, " SAVED "; sw x\\n, \\n * 4(sp); .endr\n"
        "csrr t0, mepc; sw t0, 0(sp); mv a0, sp; csrr a1, mcause\n"
        "call serve_trap\n"
        "mv sp, a0; lw t0, 0(sp); csrw mepc, t0\n"
        ".irp n, " SAVED "; lw x\\n, \\n * 4(sp); .endr\n"
        "addi sp, sp, 128; mret; .size trap, . - trap");

void yield(void)
{
    __asm__ volatile("ecall" : : : "memory");
}

static uint32_t *first_frame(uint32_t *top, void (*entry)(void *))
{
    uint32_t *frame = top - 32;
    frame[0] = (uint32_t)entry;
    frame[1] = (uint32_t)task_returned;
    return frame;
}

#else

void SysTick_Handler(void)
{
    static unsigned ticks;
    on_tick();
    if (current >= 0 && ++ticks % 4 == 0)
        yield();
}

__attribute__((naked)) void PendSV_Handler(void)
{
    __asm__(".syntax unified; mrs r0, psp\n"
#if __ARM_ARCH_ISA_THUMB == 1
            "subs r0, #36; mov r3, lr; stmia r0!, {r3-r7}\n"
            "mov r4, r8; mov r5, r9; mov r6, r10; mov r7, r11; stmia r0!, {r4-r7}; subs r0, #36\n"
            "bl next_task\n"
            "adds r0, #20; ldmia r0!, {r4-r7}; mov r8, r4; mov r9, r5; mov r10, r6; mov r11, r7\n"
            "mov r1, r0; subs r0, #36; ldmia r0!, {r3-r7}; msr psp, r1; bx r3"
#else
#ifdef __ARM_FP
            "tst lr, #16; it eq; vstmdbeq r0!, {s16-s31}\n"
#endif
            "stmdb r0!, {r4-r11}; str lr, [r0, #-4]!\n"
            "bl next_task\n"
            "ldr lr, [r0], #4; ldmia r0!, {r4-r11}\n"
#ifdef __ARM_FP
            "tst lr, #16; it eq; vldmiaeq r0!, {s16-s31}\n"
#endif
            "msr psp, r0; bx lr"
#endif
    );
}

void yield(void)
{
    *(volatile uint32_t *)0xe000ed04 = 1 << 28; /* ICSR.PENDSVSET */
    __asm__ volatile("dsb; isb" : : : "memory");
}

static uint32_t *first_frame(uint32_t *top, void (*entry)(void *))
{
    static uint32_t unused[32];
    __asm__ volatile("msr psp, %0" : : "r"(unused + 32));
    top[-1] = 1 << 24; /* xPSR */
    top[-2] = (uint32_t)entry & ~1u;
    top[-3] = (uint32_t)task_returned;
    top[-17] = 0xfffffffd;
    return top - 17;
}

#endif

void start_tasks(void (*const *entries)(void *), int count)
{
    for (int i = 0; i < count; i++)
        saved[i] = first_frame(stacks[i] + STACK_WORDS, entries[i]);
    task_count = count;
    yield();
}
