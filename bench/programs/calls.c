/* Call-heavy code in portable C, for tracing under QEMU. Usage: calls WORKLOAD */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa, optimize("no-optimize-sibling-calls")))

enum { KEYS = 100000 };

KEEP static long ackermann(long m, long n)
{
    if (m == 0)
        return n + 1;
    return ackermann(m - 1, n ? ackermann(m, n - 1) : 1);
}

KEEP static long fibonacci(long n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static int compare(const void *a, const void *b)
{
    return (*(const unsigned *)a > *(const unsigned *)b) -
           (*(const unsigned *)a < *(const unsigned *)b);
}

static long sort(void)
{
    static unsigned keys[KEYS];
    unsigned seed = 1;
    for (int i = 0; i < KEYS; i++)
        keys[i] = seed = seed * 1664525 + 1013904223;
    qsort(keys, KEYS, sizeof *keys, compare);
    return keys[0] & 1;
}

static long format(void)
{
    long sum = 0;
    for (int i = 0; i < 50000; i++) {
        char *text = malloc(40);
        snprintf(text, 40, "%d %s", i, "items");
        sum += strtol(text, NULL, 10);
        free(text);
    }
    return sum;
}

int main(int count, char **arguments)
{
    static jmp_buf escape;
    const char *workload = count > 1 ? arguments[1] : "";
    /* One longjmp makes the tracer watch the stack from then on. */
    if (strstr(workload, "longjmp") && !setjmp(escape))
        longjmp(escape, 1);
    long sum = 0;
    for (int round = 0; round < 5; round++)
        sum += strstr(workload, "ackermann")   ? ackermann(3, 9)
               : strstr(workload, "fibonacci") ? fibonacci(33)
               : strstr(workload, "qsort")     ? sort() + sort()
                                               : format();
    return sum < 0;
}
