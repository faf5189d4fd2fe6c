/* Gets into a known stack, says so, and then waits or aborts. Usage: waiter MODE [DEPTH] */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))

static const char *mode;
static volatile int sink, spinning;
static int *volatile nowhere;

/* Ends when its input does, and fails if it was interrupted before, unless it is to hold on. */
KEEP static void wait_for_input(void)
{
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, 0, &event);
    puts("ready");
    fflush(stdout);
    while (epoll_wait(epoll, &event, 1, -1) != 1)
        if (strcmp(mode, "hold") != 0)
            exit(errno);
    exit(0);
}

static inline __attribute__((always_inline)) void inlined(void)
{
    if (!strcmp(mode, "crash"))
        *nowhere = 1; /* the crash */
    else if (!strcmp(mode, "abort"))
        abort();
    else
        wait_for_input(); /* the wait */
    sink++;
}

KEEP static void leaf(void)
{
    inlined(); /* the inlined call */
    sink++;
}

static void pong(int depth);

KEEP static void ping(int depth)
{
    if (depth)
        pong(depth);
    else
        leaf();
    sink++;
}

KEEP static void pong(int depth)
{
    ping(depth - 1);
    sink++;
}

KEEP static void *spin(void *unused)
{
    for (;;)
        spinning = 1;
    return unused;
}

static void handle(int number)
{
    ping(number == SIGUSR1);
    sink++;
}

int main(int count, char **arguments)
{
    pthread_t thread;
    mode = arguments[1];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(mode, "threads") || !strcmp(mode, "hold") || !strcmp(mode, "abort")) {
        pthread_create(&thread, NULL, spin, NULL);
        while (!spinning)
            poll(NULL, 0, 1);
    }
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL);
    if (!strcmp(mode, "signal"))
        raise(SIGUSR1);
    ping(count > 2 ? atoi(arguments[2]) : 0);
    return 1;
}
