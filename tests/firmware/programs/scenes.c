/* A task takes an interrupt, in which SCENE happens. It then prints a line and waits. */
#include "board.h"
#include "firmware/target/truestack_walker.h"

#ifndef BUFFER_WORDS
#define BUFFER_WORDS 4
#endif

extern uint32_t data_start[], stack_top[];
static volatile unsigned counter, rounds_of_work = 1009;
static void (*volatile no_callback)(void);

KEPT_APART static void bus_error(void)
{
    counter = *(volatile unsigned *)NO_DEVICE;
}

/* Clears its caller's frame, and then faults. */
KEPT_APART static void overrun(void)
{
    volatile unsigned *frame = __builtin_dwarf_cfa();
    for (int i = 0; i < 8; i++)
        frame[i] = 0;
    counter = *(volatile unsigned *)NO_DEVICE;
}

KEPT_APART static void callback(void)
{
    overrun();
    counter++;
}

KEPT_APART static void overrun_in_callback(void)
{
    void (*volatile pointer)(void) = callback;
    pointer();
    counter++;
}

KEPT_APART static void null_call(void)
{
    no_callback();
    counter++;
}

KEPT_APART static void work(unsigned rounds)
{
    while (rounds--)
        counter++;
}

KEPT_APART static void heavy(void)
{
    work(3 * rounds_of_work);
    counter++;
}

KEPT_APART static void light(void)
{
    work(rounds_of_work);
    counter++;
}

KEPT_APART static void spin(void)
{
    board_print("spinning\n");
    while (rounds_of_work) {
        heavy();
        light();
    }
}

KEPT_APART static void filter(int depth)
{
    volatile unsigned buffer[BUFFER_WORDS];
    buffer[0] = counter;
    if (depth)
        filter(depth - 1);
    else
        SCENE();
    counter = buffer[0];
}

void on_interrupt(int level)
{
    filter(DEPTH);
    counter += level;
}

void on_tick(void)
{
}

void truestack_report_fault(const uint32_t *frames, unsigned count, enum truestack_end end)
{
    while (count--)
        board_print_word(*frames++);
    board_print(end == TRUESTACK_ROOT       ? "root\n"
                : end == TRUESTACK_NO_TABLE ? "refused\n"
                                            : "cut\n");
    for (;;)
        __asm__ volatile("");
}

/* On Cortex-M, truestack_hardfault.c comes first. */
void on_fault(void)
{
    uint32_t frames[64];
    struct truestack_backtrace backtrace = {frames, 64, 0};
    const struct truestack_ram ram[] = {{(uint32_t)data_start, (uint32_t)stack_top}, {0, 0}};
    enum truestack_end end = truestack_walk_here(truestack_checked_table(), ram, &backtrace);
    truestack_report_fault(frames, backtrace.count, end);
}

KEPT_APART static void sample(int size)
{
    volatile float readings[size];
    readings[0] = (float)counter * 1.5f;
    board_raise(0);
    while (readings[0] >= 0) {}
}

static void sensor(void *unused)
{
    (void)unused;
    yield();
    sample(counter % 3 + 1);
    counter++;
}

KEPT_APART static void wait_for_work(void)
{
    yield();
    counter++;
}

static void logger(void *unused)
{
    (void)unused;
    for (;;)
        wait_for_work();
}

int main(void)
{
    static void (*const tasks[])(void *) = {logger, sensor};
    (void)bus_error, (void)overrun_in_callback, (void)null_call, (void)spin;
    start_tasks(tasks, 2);
    return 0;
}
