/* A program with no library, which runs the very same instructions natively and under QEMU. */
#define KEEP __attribute__((noipa))

static char buffer[10000];
static volatile long sink;
static void *escape[5];

KEEP long fibonacci(long n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KEEP long forward(long n)
{
    return fibonacci(n + 1);
}

KEEP void fill(long size)
{
    void *at = buffer;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(1) : "memory");
}

/* Long enough to cross pages, and to be more than one block for QEMU. */
KEEP void straight(void)
{
    __asm__ volatile(".rept 1500; lea 0x1000(%%rax), %%rax; .endr" ::: "rax");
}

KEEP void descend(int depth)
{
    if (!depth)
        __builtin_longjmp(escape, 1);
    descend(depth - 1);
    sink = 0;
}

KEEP void run(void)
{
    long (*volatile through)(long) = forward;
    for (long i = 0; i < 15; i++) {
        sink = through(i);
        fill(i * i);
    }
    straight();
    if (!__builtin_setjmp(escape))
        descend(9);
    sink = fibonacci(3);
}

__asm__(".globl _start; .type _start, @function\n"
        "_start: call run; mov $60, %eax; xor %edi, %edi; syscall\n"
        ".size _start, . - _start");
