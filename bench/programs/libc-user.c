/* Linked statically, it brings in much of the C library: code for the benchmarks to take apart. */
#include <fnmatch.h>
#include <glob.h>
#include <math.h>
#include <pthread.h>
#include <regex.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <wchar.h>

typedef void (*function)(void);

static const function used[] = {
    (function)fnmatch,  (function)glob,    (function)pow,       (function)sin,
    (function)lgamma,   (function)regcomp, (function)regexec,   (function)longjmp,
    (function)sscanf,   (function)strtod,  (function)strftime,  (function)mktime,
    (function)swprintf, (function)qsort,   (function)sigaction, (function)pthread_create,
    (function)popen,
};

int main(int count, char **arguments)
{
    printf("%s %p\n", arguments[0], (void *)used[count]);
    exit(0);
}
