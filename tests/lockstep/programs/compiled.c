/* The frames that compilers make, and a tour of libc. Usage: compiled [ROUNDS] */
#include <alloca.h>
#include <math.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEEP __attribute__((noinline))

static volatile long sink;
static void (*volatile observe)(void *);

KEEP static void touch(void *memory)
{
    sink += memory != NULL;
}

KEEP static long ackermann(long m, long n)
{
    if (__builtin_expect(m == 0, 1))
        return n + 1;
    long result = n == 0 ? ackermann(m - 1, 1) : ackermann(m - 1, ackermann(m, n - 1));
    sink = result;
    return result;
}

KEEP static long variable_frame(long size)
{
    char array[size];
    observe(array);
    for (int i = 0; i < 3; i++)
        observe(alloca(size + i));
    return size;
}

KEEP static long realigned_frame(long size)
{
    _Alignas(256) char block[300];
    observe(block);
    if (size & 1)
        observe(alloca(size));
    return size + 1;
}

KEEP static long huge_frame(long index)
{
    char block[200000];
    observe(block + index);
    return index;
}

KEEP static long sum(int count, ...)
{
    va_list arguments;
    long total = 0;
    va_start(arguments, count);
    while (count--)
        total += va_arg(arguments, long);
    va_end(arguments);
    return total;
}

struct triple {
    long a, b, c;
};

KEEP static struct triple by_value(struct triple in)
{
    return (struct triple){in.b, in.c, in.a + sink};
}

KEEP __attribute__((cold)) static void complain(long value)
{
    sink = value;
}

KEEP static long cases(unsigned which, long value)
{
    switch (which) {
    case 0:
        return value + 1;
    case 1:
        return ackermann(1, value & 3) + 2;
    case 2:
        return sum(9, 1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, value);
    case 3:
        return variable_frame(40 + (value & 15));
    case 4:
        complain(value);
        complain(value + 1);
        return 3;
    case 5:
        return realigned_frame(value & 63) * 3;
    case 6:
        return huge_frame(value & 7);
    case 7:
        return by_value((struct triple){value, 2, 3}).c;
    case 99:
        abort();
    default:
        return -value;
    }
}

KEEP static long interpret(const unsigned char *program, long value)
{
    static void *const labels[] = {&&stop, &&increment, &&twice, &&call, &&mix};
    goto *labels[*program++];
increment:
    value++;
    goto *labels[*program++];
twice:
    value = (value * 2) & 0xffff;
    goto *labels[*program++];
call:
    value += cases((unsigned)value % 9, value) & 0xff;
    goto *labels[*program++];
mix:
    value ^= value >> 3;
    goto *labels[*program++];
stop:
    return value;
}

KEEP static long is_odd(long n);
KEEP static long is_even(long n)
{
    return n ? is_odd(n - 1) : 1;
}

KEEP static long is_odd(long n)
{
    return n ? is_even(n - 1) : 0;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static double curve(int x)
{
#if defined(__powerpc__) && !defined(__powerpc64__)
    return x / 7.0; /* QEMU 7.2 refuses the mffscrni in this libm. */
#else
    return sin(x) * exp(x % 5);
#endif
}

KEEP static long use_libc(long seed)
{
    char *words[24], text[80];
    regex_t pattern;
    for (int i = 0; i < 24; i++) {
        snprintf(text, sizeof text, "%lx-%8.3f-%s", seed * (i + 7) % 1013, curve(i), "ab" + i % 2);
        words[i] = strdup(text);
    }
    qsort(words, 24, sizeof *words, compare);
    regcomp(&pattern, "^[0-9a-f]+-.*(ab|b)$", REG_EXTENDED);
    for (int i = 0; i < 24; i++) {
        seed +=
            regexec(&pattern, words[i], 0, NULL, 0) + (long)strtod(strchr(words[i], '-') + 1, NULL);
        free(words[i]);
    }
    regfree(&pattern);
    time_t moment = 1000000000 + seed;
    return seed + (long)strftime(text, sizeof text, "%a %b %e %T %Y", gmtime(&moment));
}

int main(int count, char **arguments)
{
    static const unsigned char program[] = {1, 3, 2, 3, 4, 3, 1, 1, 3, 2, 4, 3, 0};
    long rounds = count > 1 ? atol(arguments[1]) : 1;
    observe = touch;
    for (long round = 0; round < rounds; round++) {
        for (unsigned i = 0; i < 100; i++)
            sink = interpret(program, i) + cases(i % 9, i) + is_even(i % 20);
        sink = ackermann(2, 9) + use_libc(round + 1);
    }
    printf("%d\n", sink != 0);
    exit(0);
}
