/* shares [THREADS [SECONDS]]: short threads of SECONDS each, half of them deep, and a main thread
 * that takes turns between shallow, deep and very deep stacks. Prints the CPU time of each part. */
#include "work.h"

#include <pthread.h>
#include <stdio.h>

enum { SHALLOW, DEEP, VERY_DEEP, SHORT_SHALLOW, SHORT_DEEP, PARTS };
enum { ROUNDS = 20, AT_ONCE = 4, VERY_DEEP_LEVELS = 1000 };

static double spent[PARTS], each;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define PART(name, index, levels)                                                                  \
    static KEEP void name(double seconds)                                                          \
    {                                                                                              \
        double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);                                        \
        descend(levels, seconds);                                                                  \
        pthread_mutex_lock(&lock);                                                                 \
        spent[index] += seconds_on(CLOCK_THREAD_CPUTIME_ID) - start;                               \
        pthread_mutex_unlock(&lock);                                                               \
    }
PART(shallow, SHALLOW, 0)
PART(deep, DEEP, DEEP_BYTES / FRAME_BYTES)
PART(very_deep, VERY_DEEP, VERY_DEEP_LEVELS)
PART(short_shallow, SHORT_SHALLOW, 0)
PART(short_deep, SHORT_DEEP, DEEP_BYTES / FRAME_BYTES)

static void *run_thread(void *is_deep)
{
    (is_deep ? short_deep : short_shallow)(each);
    return NULL;
}

int main(int count, char **arguments)
{
    static const char *const names[] = {"shallow", "deep", "very_deep", "short_shallow",
                                        "short_deep"};
    int threads = (int)argument(count, arguments, 1, 200);
    each = argument(count, arguments, 2, 0.05);
    for (int started = 0; started < threads; started += AT_ONCE) {
        pthread_t group[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++)
            pthread_create(&group[i], NULL, run_thread, i % 2 ? group : NULL);
        for (int i = 0; i < AT_ONCE; i++)
            pthread_join(group[i], NULL);
    }
    double turn = threads * each / ROUNDS;
    for (int round = 0; round < ROUNDS; round++) {
        shallow(turn * 0.3);
        deep(turn * 0.2);
        very_deep(turn * 0.1);
    }
    for (int part = 0; part < PARTS; part++)
        printf("%s %f\n", names[part], spent[part]);
    return 0;
}
