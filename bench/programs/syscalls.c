/* Blocks every signal, so any EINTR or short write was caused by the profiler. Exits 1 if it sees
 * one. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static int bulk[2], request[2], reply[2];

static void *drain(void *unused)
{
    static char buffer[1 << 16];
    while (read(bulk[0], buffer, sizeof buffer) > 0) {}
    return unused;
}

static void *echo(void *unused)
{
    char byte;
    while (read(request[0], &byte, 1) == 1 && write(reply[1], &byte, 1) == 1) {}
    return unused;
}

int main(void)
{
    static char block[1 << 20];
    sigset_t all;
    pthread_t thread;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (pipe(bulk) || pipe(request) || pipe(reply))
        return 2;
    pthread_create(&thread, NULL, drain, NULL);
    pthread_create(&thread, NULL, echo, NULL);

    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0), interrupted = 0, short_writes = 0;
    epoll_ctl(poller, EPOLL_CTL_ADD, reply[0], &event);
    for (int i = 0; i < 60000; i++) {
        char byte = 0;
        for (volatile int spin = 0; spin < 3000; spin++) {}
        short_writes += write(request[1], &byte, 1) != 1;
        while (epoll_wait(poller, &event, 1, -1) < 0)
            interrupted++;
        interrupted += read(reply[0], &byte, 1) != 1;
        if (i % 60 == 0)
            short_writes += write(bulk[1], block, sizeof block) != sizeof block;
    }
    printf("%d interrupted calls, %d short writes\n", interrupted, short_writes);
    return interrupted || short_writes;
}
