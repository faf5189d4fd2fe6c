/* Has a deep stack, ignores SIGCHLD, and gets it all the while that it waits and writes. Exits 1
 * if any call ends otherwise than it would untraced. */
#include "work.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, WRITES = 3, TIMEOUT_MS = 400 };

static unsigned char block[BLOCK];
static int failures;

static void expect(int holds, const char *what)
{
    failures += !holds;
    if (!holds)
        printf("failed: %s\n", what);
}

/* Sends `signal` again and again, from `delay_us` on. */
static pid_t pester(int signal, int delay_us, int gap_us)
{
    pid_t parent = getpid(), child = fork();
    if (child)
        return child;
    for (usleep(delay_us); kill(parent, signal) == 0;)
        usleep(gap_us);
    _exit(0);
}

static void end(pid_t child)
{
    kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {}
}

/* The signals start late, so a timeout that began again with them would be far too long. */
static void check_timeouts(void)
{
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    for (int by_signal = 0; by_signal < 2; by_signal++) {
        pid_t child = pester(SIGCHLD, TIMEOUT_MS * 800, 10000);
        double start = seconds_on(CLOCK_MONOTONIC);
        if (by_signal)
            expect(sigtimedwait(&none, NULL, &(struct timespec){.tv_nsec = TIMEOUT_MS * 1000000L}) <
                           0 &&
                       errno == EAGAIN,
                   "sigtimedwait times out");
        else
            expect(epoll_wait(epoll_create1(0), &event, 1, TIMEOUT_MS) == 0, "epoll times out");
        printf("waited %.0f ms\n", (seconds_on(CLOCK_MONOTONIC) - start) * 1e3);
        end(child);
    }
}

static _Noreturn void read_slowly(int from)
{
    static unsigned char part[BLOCK / 16];
    size_t total = 0, wrong = 0;
    for (ssize_t count; (count = read(from, part, sizeof part)) > 0; usleep(1000))
        for (ssize_t i = 0; i < count; i++)
            wrong += part[i] != block[total++ % BLOCK];
    _exit(wrong || total != (size_t)WRITES * BLOCK);
}

static void check_writes(void)
{
    int ends[2], status;
    for (size_t i = 0; i < BLOCK; i++)
        block[i] = i % 251;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    pid_t reader = fork();
    close(ends[!reader]);
    if (!reader)
        read_slowly(ends[0]);
    pid_t child = pester(SIGCHLD, 0, 2000);
    struct iovec parts[] = {
        {block, 1000}, {block + 1000, BLOCK / 2 - 1000}, {block + BLOCK / 2, BLOCK / 2}};
    expect(write(ends[1], block, BLOCK) == BLOCK, "write is whole");
    expect(writev(ends[1], parts, 3) == BLOCK, "writev is whole");
    expect(sendmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0) == BLOCK,
           "sendmsg is whole");
    end(child);
    close(ends[1]);
    expect(waitpid(reader, &status, 0) == reader && status == 0, "the bytes arrive in order");
}

static void check_broken_pipe(void)
{
    int ends[2];
    signal(SIGPIPE, SIG_IGN);
    expect(pipe(ends) == 0 && fcntl(ends[0], F_SETPIPE_SZ, 1) > 0, "a small pipe");
    if (!fork())
        _exit(read(ends[0], block, 1) != 1);
    close(ends[0]);
    expect(write(ends[1], block, BLOCK) < BLOCK, "a write ends when its reader has gone");
}

static void do_nothing(int signal)
{
    (void)signal;
}

static void check_real_interruption(void)
{
    struct epoll_event event;
    signal(SIGUSR1, do_nothing);
    pid_t ignored = pester(SIGCHLD, 0, 1000), caught = pester(SIGUSR1, 30000, 30000);
    expect(epoll_wait(epoll_create1(0), &event, 1, 20000) < 0 && errno == EINTR,
           "a caught signal interrupts");
    end(ignored);
    end(caught);
}

int main(void)
{
    burn_deep(0.1);
    check_timeouts();
    check_writes();
    check_broken_pipe();
    check_real_interruption();
    return failures != 0;
}
