/* Answers each line of its input from a new thread, while two others keep deep stacks busy, start
 * threads and wait in epoll_wait. An answer is the number of calls that failed with EINTR. */
#include "work.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

static atomic_int interrupted;

/* The two take turns, so their shares stay the same however long a new thread waits for its tracer.
 */
static int worker_s_turn;
static sem_t starter_s_turn;

static void run_in_thread(void *(*function)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

static KEEP void *newcomer(void *unused)
{
    burn_deep(0.01); /* On a shared CPU, one of 4 ms often meets no tick, and so no timer. */
    __asm__ volatile("");
    return unused;
}

static KEEP void *starter(void *unused)
{
    for (;;) {
        run_in_thread(newcomer);
        eventfd_write(worker_s_turn, 1);
        while (sem_wait(&starter_s_turn))
            interrupted++;
    }
    return unused;
}

static KEEP void *worker(void *unused)
{
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, worker_s_turn, &event);
    for (eventfd_t turns;;) {
        interrupted += epoll_wait(poller, &event, 1, 1) < 0;
        if (eventfd_read(worker_s_turn, &turns) == 0) {
            burn_deep(0.01);
            sem_post(&starter_s_turn);
        }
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
    worker_s_turn = eventfd(0, EFD_NONBLOCK);
    sem_init(&starter_s_turn, 0, 0);
    pthread_create(&thread, NULL, starter, NULL);
    pthread_create(&thread, NULL, worker, NULL);
    for (char line[16]; fgets(line, sizeof line, stdin);)
        run_in_thread(answer);
    _Exit(0);
}
