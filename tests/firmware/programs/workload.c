/* The C library, soft float, nested interrupts and task switches, first on the main stack and then
 * in tasks. */
#include "board.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef ROUNDS
#define ROUNDS 2
#endif

static volatile double total;
static volatile float reading = 1.5f;
static volatile unsigned count;

static int compare(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

KEPT_APART static int sort(int size)
{
    int numbers[size];
    for (int i = 0; i < size; i++)
        numbers[i] = (int)((i + count) * 2654435761u % 1000);
    qsort(numbers, size, sizeof *numbers, compare);
    return numbers[0];
}

KEPT_APART static unsigned ackermann(unsigned m, unsigned n)
{
    return !m ? n + 1 : !n ? ackermann(m - 1, 1) : ackermann(m - 1, ackermann(m, n - 1));
}

KEPT_APART static unsigned choose(unsigned key)
{
    switch (key % 7) {
    case 0:
        return sort(5);
    case 1:
        return ackermann(1, 2) * 3;
    case 2:
        return (unsigned)(0x123456789abcULL / (key + 1));
    case 3:
        return key % (count | 1);
    case 4:
        return (unsigned)sqrtf(reading + (float)key);
    case 5:
        return key << 3;
    default:
        return strlen("switch") + key;
    }
}

KEPT_APART static void format(int round)
{
    char text[700];
    snprintf(text, sizeof text, "%.6f %s %lld %g", 3.25 * round + 0.1, "text", 1LL << 40, 1e-7);
    char *copy = strdup(text);
    total += strtod(copy, NULL) + (double)strtol(strchr(copy, '.') + 1, NULL, 10);
    free(copy);
}

KEPT_APART static void compute(int round)
{
    total += sin(round + 0.5) * pow(1.25, round + 0.5) / log(round + 2.0);
    reading = expf(reading / 4);
}

void on_interrupt(int level)
{
    count += choose(count) & 1;
    count++;
    if (!level)
        board_raise(1);
    reading += 0.25f;
}

void on_tick(void)
{
    count += ackermann(1, 1);
}

void on_fault(void)
{
    board_print("fault\n");
    board_exit();
}

static void formatter(void *unused)
{
    (void)unused;
    for (int round = 0; round < ROUNDS; round++) {
        format(round);
        yield();
    }
    board_print("done\n");
    board_exit();
}

static void calculator(void *unused)
{
    (void)unused;
    for (int round = 0;; round++) {
        compute(round % 9);
        if (round % 4 == 3)
            yield();
    }
}

static void sorter(void *unused)
{
    (void)unused;
    for (unsigned round = 0;; round++) {
        count += choose(round) + sort(20 + round % 5);
        board_raise(0);
    }
}

int main(void)
{
    static void (*const tasks[])(void *) = {formatter, calculator, sorter};
#ifndef NO_NESTING
    board_raise(0);
#endif
#ifndef FREERTOS
    board_start_tick();
#endif
    for (unsigned round = 0; round < 7; round++)
        count += choose(round);
    compute(1);
    start_tasks(tasks, sizeof tasks / sizeof *tasks);
    return 0;
}
