/* Functions with telling misses and mispredictions, for any machine. */
#include <string.h>

#define MEASURED __attribute__((noinline, noclone))

enum { SIDE = 256 };
static volatile int matrix[SIDE][SIDE] __attribute__((aligned(4096)));
static volatile unsigned sink, side = SIDE;

MEASURED void by_rows(unsigned count)
{
    unsigned row = 0;
    do {
        for (unsigned column = 0; column < count; column++)
            sink = matrix[row][column];
    } while (++row < count);
}

MEASURED void by_columns(unsigned count)
{
    unsigned column = 0;
    do {
        for (unsigned row = 0; row < count; row++)
            sink = matrix[row][column];
    } while (++column < count);
}

MEASURED void guess(unsigned state)
{
    for (unsigned i = 0; i < 20000; i++) {
        state = state * 1103515245 + 12345;
        if (state >> 20 & 1)
            sink = matrix[i % SIDE][0];
    }
}

static MEASURED void one(void)
{
    sink = 1;
}

static MEASURED void two(void)
{
    sink = 2;
}

MEASURED void dispatch(unsigned count)
{
    static void (*volatile const table[])(void) = {one, one, one, two};
    for (unsigned i = 0; i < count; i++)
        table[i % 4]();
}

MEASURED void clear(size_t size)
{
#ifdef __x86_64__
    volatile void *start = matrix;
    __asm__ volatile("rep stosb" : "+D"(start), "+c"(size) : "a"(0) : "memory");
#else
    memset((void *)matrix, 0, size);
#endif
}

MEASURED void measure(const char *volatile text)
{
    for (unsigned i = 0; i < 100; i++)
        sink = strlen(text);
}

int main(void)
{
    by_rows(side);
    by_columns(side);
    guess(side);
    dispatch(4 * side);
    clear(100 * side);
    measure("through the PLT");
    return 0;
}
