/* Spends its time in main > outer > inner, in a child too, and reads the clock through the vDSO. */
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noinline)) static void inner(void)
{
    for (int i = 0; i < 100000; i++)
        sink++;
}

__attribute__((noinline)) static void read_clock(void)
{
    struct timespec now;
    for (int i = 0; i < 1000; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

__attribute__((noinline)) static void outer(void)
{
    while (clock() < CLOCKS_PER_SEC / 20) {
        inner();
        read_clock();
    }
}

int main(void)
{
    fork();
    outer();
    wait(NULL);
    return 0;
}
