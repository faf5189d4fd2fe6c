/* waiter SCENE [COUNT]: threads that wait. Prints the seconds spent in each part, by the clock. */
#include "work.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { LONG_WAIT, SHORT_WAITS, UNDER_ARRAY, COMPETE, PARTS };
static _Atomic long spent_ns[PARTS];
static volatile int array_size = 100;

static void count_time(int part, double since)
{
    spent_ns[part] += (long)((seconds_on(CLOCK_MONOTONIC) - since) * 1e9);
}

static KEEP void long_wait(void)
{
    double start = seconds_on(CLOCK_MONOTONIC);
    usleep(300000);
    count_time(LONG_WAIT, start);
}

static KEEP void short_waits(int count, int microseconds)
{
    double start = seconds_on(CLOCK_MONOTONIC);
    for (int i = 0; i < count; i++)
        usleep(microseconds);
    count_time(SHORT_WAITS, start);
}

/* Its frame is found through a register other than sp, and its timeout would show a restart. */
static KEEP void under_array(void)
{
    volatile char array[array_size];
    struct epoll_event event;
    double start = seconds_on(CLOCK_MONOTONIC);
    array[0] = (char)epoll_wait(epoll_create1(0), &event, 1, 300);
    if (array[0])
        abort();
    count_time(UNDER_ARRAY, start);
}

static KEEP void *compete(void *unused)
{
    double start = seconds_on(CLOCK_MONOTONIC);
    burn(0.06);
    count_time(COMPETE, start);
    return unused;
}

static void *in_crowd(void *unused)
{
    long_wait();
    short_waits(1, 300000);
    return unused;
}

static void run_threads(int count, void *(*function)(void *))
{
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], &small, function, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

int main(int count, char **arguments)
{
    static const char *const names[] = {"long_wait", "short_waits", "under_array", "compete"};
    if (!strcmp(arguments[1], "crowd")) {
        run_threads((int)argument(count, arguments, 2, 100), in_crowd);
    } else {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        long_wait();
        short_waits(150, 2000);
        under_array();
        sched_setaffinity(0, sizeof one, &one);
        run_threads(3, compete);
    }
    for (int part = 0; part < PARTS; part++)
        if (spent_ns[part])
            printf("%s %f\n", names[part], (double)spent_ns[part] / 1e9);
    return 0;
}
