/* Linked with workload.c and --wrap, it takes a backtrace at several places: by truestack's walker,
 * or with EHABI defined by libgcc's unwinder. It prints the frames and the stack that each took. */
#include "board.h"
#include "firmware/target/truestack_walker.h"

#include <stddef.h>
#include <unwind.h>

enum { MAX_FRAMES = 32, PAINTED_WORDS = 256, PAINT = 0x5a5aa5a5 };

extern uint32_t data_start[], stack_top[];
static uint32_t frames[MAX_FRAMES];
static struct truestack_backtrace backtrace = {frames, MAX_FRAMES, 0};

/* The benchmark counts the instructions between these two. */
__attribute__((noipa)) static void walk_begins(void)
{
}
__attribute__((noipa)) static void walk_ends(void)
{
}

#ifdef EHABI
static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *unused)
{
    (void)unused;
    frames[backtrace.count++] = _Unwind_GetIP(context);
    return backtrace.count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}
#endif

static void measure(void)
{
    static const struct truestack_ram ram[] = {{(uint32_t)data_start, (uint32_t)stack_top}, {0, 0}};
    static const uint32_t *table;
    volatile uint32_t *sp;
#ifdef __riscv
    uint32_t status;
    __asm__ volatile("csrrci %0, mstatus, 8; mv %1, sp" : "=r"(status), "=r"(sp));
#else
    __asm__ volatile("cpsid i; mov %0, sp" : "=r"(sp));
#endif
#ifndef EHABI
    table = table ? table : truestack_checked_table();
#endif
    for (int i = 1; i <= PAINTED_WORDS; i++)
        sp[-i] = PAINT;
    backtrace.count = 0;
    walk_begins();
#ifdef EHABI
    (void)ram, (void)table;
    _Unwind_Backtrace(note_frame, NULL);
#else
    truestack_walk_here(table, ram, &backtrace);
#endif
    walk_ends();
    uint32_t used = PAINTED_WORDS;
    while (sp[-(int)used] == PAINT)
        used--;
    board_print_word(backtrace.count);
    board_print_word(4 * used);
#ifdef __riscv
    __asm__ volatile("csrw mstatus, %0" : : "r"(status));
#else
    __asm__ volatile("cpsie i");
#endif
}

#define WRAP(result, name, parameters, arguments)                                                  \
    result __real_##name parameters;                                                               \
    result __wrap_##name parameters;                                                               \
    result __wrap_##name parameters                                                                \
    {                                                                                              \
        measure();                                                                                 \
        return __real_##name arguments;                                                            \
    }

WRAP(void, qsort, (void *a, size_t b, size_t c, void *d), (a, b, c, d))
WRAP(double, sin, (double a), (a))
WRAP(size_t, strlen, (const char *a), (a))
WRAP(void, board_raise, (int a), (a))
WRAP(void, yield, (void), ())
