/* It brings in much of a microcontroller's C library: code for the benchmarks to take apart. */
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int order(const void *a, const void *b)
{
    return strcmp(a, b);
}

int main(int count, char **words)
{
    char text[128];
    double x;
    long long n;
    struct tm when;
    time_t now = count;
    jmp_buf back;
    if (setjmp(back))
        return 1;
    sscanf(words[0], "%lf %lld", &x, &n);
    snprintf(text, sizeof text, "%g %lld", pow(x, 1.5) + sin(x) + atan2(x, 2) + logf(x) + sqrt(x),
             n / count);
    qsort(text, 8, 16, order);
    strftime(text, sizeof text, words[1], gmtime_r(&now, &when));
    if (strstr(text, words[2]))
        longjmp(back, 1);
    free(realloc(malloc(count), 100));
    return printf("%s %ld", text, strtol(text, NULL, 0) + (long)mktime(&when));
}
