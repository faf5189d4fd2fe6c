#include "board.h"

#include <stddef.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#ifndef TICK_PERIOD
#define TICK_PERIOD 997
#endif

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);
void reset(void);
void start(void);
static void start_interrupts(void);

static void semihost(uint32_t operation, const void *argument)
{
#ifdef __riscv
    register uint32_t a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16; .option push; .option norvc\n"
                     "slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
#else
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
#endif
}

void board_print(const char *text)
{
    enum { WRITE0 = 4 };
    semihost(WRITE0, text);
}

void board_print_word(uint32_t word)
{
    char text[10];
    for (int i = 0; i < 8; i++)
        text[i] = "0123456789abcdef"[word >> (28 - 4 * i) & 15];
    text[8] = ' ';
    text[9] = '\0';
    board_print(text);
}

void board_exit(void)
{
    enum { EXIT = 0x18, APPLICATION_EXIT = 0x20026 };
    for (;;)
        semihost(EXIT, (const void *)APPLICATION_EXIT);
}

/* The lockstep plugin learns from this where QEMU keeps the RAM and the system registers. */
__attribute__((section(".ram_code"), noinline)) static int run_in_ram(int number)
{
    return number + 1;
}

static void calibrate(void)
{
#ifdef __riscv
    __asm__ volatile("csrw mepc, %0; csrw mscratch, %1; csrw mcause, %2"
                     :
                     : "r"(0x7e570010), "r"(0x7e570020), "r"(0x7e570030));
#else
    __asm__ volatile("msr psp, %0" : : "r"(0x7e570010));
#endif
    int (*volatile function)(int) = run_in_ram;
    function(0);
}

void start(void)
{
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? data_image[word - data_start] : 0;
#ifdef __ARM_FP
    REGISTER(0xe000ed88) |= 0xf << 20; /* CPACR */
    __asm__ volatile("dsb; isb");
#endif
    calibrate();
    start_interrupts();
    main();
    board_exit();
}

#ifdef __riscv

__attribute__((naked, section(".vectors"))) void reset(void)
{
    __asm__(".option push; .option norelax; la gp, __global_pointer$; .option pop\n"
            "la sp, stack_top; la tp, tls_start; call start");
}

static volatile int raised_level;

/* It lets other interrupts in, so it has to save mepc for the handler that called it. */
void board_serve_software_interrupt(void)
{
    uint32_t mepc, mstatus;
    int level = raised_level;
    CLINT_MSIP = 0;
#ifdef NO_NESTING
    on_interrupt(level);
    return;
#endif
    __asm__ volatile("csrr %0, mepc; csrrsi %1, mstatus, 8"
                     : "=r"(mepc), "=r"(mstatus)
                     :
                     : "memory");
    on_interrupt(level);
    __asm__ volatile("csrw mstatus, %1; csrw mepc, %0" : : "r"(mepc), "r"(mstatus) : "memory");
}

void board_raise(int level)
{
    raised_level = level;
    CLINT_MSIP = 1;
#ifndef NO_NESTING
    while (CLINT_MSIP) {}
#endif
}

void board_serve_timer(void)
{
    REGISTER(0x02004000) = REGISTER(0x0200bff8) + TICK_PERIOD; /* mtimecmp and mtime */
    REGISTER(0x02004004) = REGISTER(0x0200bffc);
}

void board_start_tick(void)
{
    board_serve_timer();
    __asm__ volatile("csrs mie, %0" : : "r"(1 << 7));
}

void trap_vectors(void);

static void start_interrupts(void)
{
    __asm__ volatile("csrw mtvec, %0" : : "r"((uint32_t)trap_vectors + TRAP_MODE));
    __asm__ volatile("csrsi mie, 8; csrsi mstatus, 8");
}

#else

enum { FIRST_IRQ = 20 };

void reset(void)
{
    start();
}

void board_raise(int level)
{
    REGISTER(0xe000e200) = 1 << (FIRST_IRQ + level); /* ISPR */
    __asm__ volatile("dsb; isb");
}

void board_start_tick(void)
{
    REGISTER(0xe000e014) = TICK_PERIOD; /* SYST_RVR */
    REGISTER(0xe000e010) = 7;           /* SYST_CSR */
}

static void start_interrupts(void)
{
    REGISTER(0xe000e400 + FIRST_IRQ) = 0x4080; /* IPR */
    REGISTER(0xe000e100) = 3 << FIRST_IRQ;     /* ISER */
    REGISTER(0xe000ed20) = 0xc0 << 16;         /* SHPR3: PendSV comes last, and SysTick first. */
}

static void low_handler(void)
{
    on_interrupt(0);
    __asm__ volatile(""); /* No tail call. */
}

/* This attribute makes gcc realign the stack. */
__attribute__((interrupt)) static void high_handler(void)
{
    on_interrupt(1);
}

static void default_handler(void)
{
    on_fault();
    for (;;) {}
}

void HardFault_Handler(void) __attribute__((weak, alias("default_handler")));
void SVC_Handler(void) __attribute__((weak, alias("default_handler")));
void PendSV_Handler(void);
void SysTick_Handler(void);

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top,          reset,
    default_handler,    HardFault_Handler,
    [11] = SVC_Handler, [14] = PendSV_Handler,
    SysTick_Handler,    [16 + FIRST_IRQ] = low_handler,
    high_handler,
};

void *_sbrk(ptrdiff_t more);
void *_sbrk(ptrdiff_t more)
{
    extern char __heap_start[];
    static char *next = __heap_start;
    return (next += more) - more;
}

#endif
