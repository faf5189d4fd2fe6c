/* Calls the routines of tricks.S. */
#include <stdint.h>

#define KEEP __attribute__((noipa))
#pragma GCC visibility push(hidden)
void outer(void), links(void), calls_if(int), leaves_if(int), falls(void), ping(void);
void arm_ways(void), switch_stacks(void **save, void *to);
#pragma GCC visibility pop

/* What switch_stacks pushes, the return address last, and how much room a function wants above. */
#if defined(__x86_64__)
enum { FRAME_WORDS = 7, WORDS_ABOVE = 1 };
#elif defined(__i386__)
enum { FRAME_WORDS = 5, WORDS_ABOVE = 1 };
#elif defined(__arm__)
enum { FRAME_WORDS = 10, WORDS_ABOVE = 0 };
#elif defined(__aarch64__)
enum { FRAME_WORDS = 12, WORDS_ABOVE = 0 };
#elif defined(__powerpc__)
enum { FRAME_WORDS = 20, WORDS_ABOVE = 16 };
#else
enum { FRAME_WORDS = 14, WORDS_ABOVE = 0 };
#endif

enum { STACK_WORDS = 4096 };

static void *saved[3];
static volatile int sink;

KEEP void mark(void)
{
    sink = 0;
}

KEEP void first(void)
{
    for (;;)
        switch_stacks(&saved[1], saved[2]);
}

KEEP void second(void)
{
    for (;;) {
        mark();
        switch_stacks(&saved[2], saved[0]);
    }
}

static void *prepare(uintptr_t *stack, void (*function)(void))
{
    uintptr_t *top = stack + STACK_WORDS - WORDS_ABOVE;
#if _CALL_ELF == 1
    top[-1] = *(uintptr_t *)function;
#else
    top[-1] = (uintptr_t)function;
#endif
    return top - FRAME_WORDS;
}

int main(void)
{
    static uintptr_t stacks[2][STACK_WORDS] __attribute__((aligned(16)));
    saved[1] = prepare(stacks[0], first);
    saved[2] = prepare(stacks[1], second);
    for (int i = 0; i < 5; i++) {
        outer();
        links();
        calls_if(i & 1);
        leaves_if(i & 1);
        falls();
        ping();
        switch_stacks(&saved[0], saved[1]);
    }
#ifdef __arm__
    arm_ways();
#endif
    mark();
    return 0;
}
