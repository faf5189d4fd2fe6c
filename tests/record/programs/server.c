/* Answers each line of its input from a new thread, while two others keep deep stacks busy, start
 * threads and wait in epoll_wait. An answer is the number of calls that failed with EINTR. */
#include "work.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

static atomic_int interrupted;

static void run_in_thread(void *(*function)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

static KEEP void *newcomer(void *unused)
{
    burn_deep(0.004);
    __asm__ volatile("");
    return unused;
}

static KEEP void *starter(void *unused)
{
    for (;;)
        run_in_thread(newcomer);
    return unused;
}

static KEEP void *worker(void *unused)
{
    struct epoll_event event;
    for (int poller = epoll_create1(0);;) {
        burn_deep(0.005);
        interrupted += epoll_wait(poller, &event, 1, 1) < 0;
    }
    return unused;
}

static void *answer(void *unused)
{
    printf("%d\n", interrupted);
    fflush(stdout);
    return unused;
}

int main(void)
{
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_create(&thread, NULL, starter, NULL);
    pthread_create(&thread, NULL, worker, NULL);
    for (char line[16]; fgets(line, sizeof line, stdin);)
        run_in_thread(answer);
    _Exit(0);
}
