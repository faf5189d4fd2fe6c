/* Exits 0 if backtrace(3) gets through the assembly to main. */
#include <execinfo.h>

long apply(long (*callback)(long), long count);

static long depth(long unused)
{
    void *frames[32];
    (void)unused;
    return backtrace(frames, 32);
}

int main(void)
{
    void *frames[32];
    return apply(depth, 1) != backtrace(frames, 32) + 2;
}
