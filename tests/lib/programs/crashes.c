/* Dies in the way that its argument names. It knows nothing of truestack. */
#include "truth.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

static volatile int *volatile nowhere;
static void (*volatile nothing)(void);

FUNCTION static void overflow(int depth)
{
    volatile char bytes[100];
    bytes[0] = 0;
    if (depth >= 0)
        overflow(depth + 1);
    (void)bytes[0];
}

FUNCTION static void *die(void *how)
{
    if (strcmp(how, "fault") == 0)
        *nowhere = 1;
    static long data[4];
    if (strcmp(how, "wild") == 0)
        nothing = (void (*)(void))(void *)data;
    if (strcmp(how, "call") == 0 || strcmp(how, "wild") == 0)
        nothing();
    if (strcmp(how, "overflow") == 0)
        overflow(0);
    if (strcmp(how, "trap") == 0)
        raise(SIGTRAP);
    if (strcmp(how, "exhausted") == 0) {
        setrlimit(RLIMIT_AS, &(struct rlimit){0, 0});
        *nowhere = 1;
    }
    if (strcmp(how, "abort") == 0)
        abort();
    return NULL;
}

int main(int count, char **arguments)
{
    pthread_t thread;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (count == 2)
        return die(arguments[1]) != NULL;
    pthread_create(&thread, NULL, die, arguments[1]);
    return pthread_join(thread, NULL);
}
