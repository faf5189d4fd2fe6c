#include "process/harmless.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum condition {
    ALWAYS,            /* The kernel keeps the time that is left. */
    IF_NEGATIVE,       /* The argument is a timeout in milliseconds. */
    IF_NULL,           /* It points to one. */
    IF_SOCKET_UNTIMED, /* The first argument is a descriptor, and this one, unless 0, has flags. */
};

static const struct waiting_call {
    long number;
    enum condition condition;
    uint8_t argument;
} calls[] = {
#ifdef SYS_poll
    {SYS_poll, ALWAYS, 0},
    {SYS_pause, ALWAYS, 0},
    {SYS_epoll_wait, IF_NEGATIVE, 3},
#endif
#ifdef SYS_select
    {SYS_select, ALWAYS, 0},
#endif
#ifdef SYS_futex_time64
    {SYS_futex_time64, ALWAYS, 0},
    {SYS_clock_nanosleep_time64, ALWAYS, 0},
    {SYS_ppoll_time64, ALWAYS, 0},
    {SYS_pselect6_time64, ALWAYS, 0},
#endif
#ifdef SYS_semtimedop
    {SYS_semtimedop, IF_NULL, 3},
#endif
#ifdef SYS_semop
    {SYS_semop, ALWAYS, 0},
#endif
#ifdef SYS_accept
    {SYS_accept, IF_SOCKET_UNTIMED, 0},
#endif
    {SYS_futex, ALWAYS, 0},
    {SYS_nanosleep, ALWAYS, 0},
    {SYS_clock_nanosleep, ALWAYS, 0},
    {SYS_ppoll, ALWAYS, 0},
    {SYS_pselect6, ALWAYS, 0},
    {SYS_restart_syscall, ALWAYS, 0},
    {SYS_wait4, ALWAYS, 0},
    {SYS_waitid, ALWAYS, 0},
    {SYS_rt_sigsuspend, ALWAYS, 0},
    {SYS_flock, ALWAYS, 0},
    {SYS_fcntl, ALWAYS, 0},
    {SYS_openat, ALWAYS, 0},
    {SYS_msgrcv, ALWAYS, 0},
    {SYS_mq_timedreceive, ALWAYS, 0},
    {SYS_epoll_pwait, IF_NEGATIVE, 3},
    {SYS_epoll_pwait2, IF_NULL, 3},
    {SYS_rt_sigtimedwait, IF_NULL, 2},
    {SYS_io_getevents, IF_NULL, 4},
    {SYS_accept4, IF_SOCKET_UNTIMED, 0},
    {SYS_read, IF_SOCKET_UNTIMED, 0},
    {SYS_readv, IF_SOCKET_UNTIMED, 0},
    {SYS_recvfrom, IF_SOCKET_UNTIMED, 3},
    {SYS_recvmsg, IF_SOCKET_UNTIMED, 2},
};

/* True too of a descriptor that is no socket. Only a copy of it can be asked for its timeout. */
static bool has_no_receive_timeout(pid_t tid, int descriptor)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, descriptor);
    struct stat file;
    struct ts_task_status status;
    if (stat(path, &file) || !ts_task_status(tid, &status))
        return false;
    if (!S_ISSOCK(file.st_mode))
        return true;
    int process = (int)syscall(SYS_pidfd_open, status.pid, 0);
    if (process < 0)
        return false;
    int copy = (int)syscall(SYS_pidfd_getfd, process, descriptor, 0);
    close(process);
    if (copy < 0)
        return false;
    struct timeval timeout;
    socklen_t size = sizeof timeout;
    bool none = !getsockopt(copy, SOL_SOCKET, SO_RCVTIMEO, &timeout, &size) && !timeout.tv_sec &&
                !timeout.tv_usec;
    close(copy);
    return none;
}

static bool holds(const struct waiting_call *call, pid_t tid, const struct ts_task_wait *wait)
{
    uint64_t argument = wait->arguments[call->argument];
    switch (call->condition) {
    case IF_NEGATIVE:
        return (int)argument < 0;
    case IF_NULL:
        return !argument;
    case IF_SOCKET_UNTIMED:
        return !(call->argument && argument & MSG_WAITALL) &&
               has_no_receive_timeout(tid, (int)wait->arguments[0]);
    default:
        return true;
    }
}

bool ts_wait_survives_stop(pid_t tid, const struct ts_task_wait *wait)
{
    if (wait->system_call < 0)
        return true;
    if (ts_task_abi(tid) != ts_abi_native()) /* Its calls have other numbers. */
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        if (calls[i].number == wait->system_call)
            return holds(&calls[i], tid, wait);
    return false;
}
