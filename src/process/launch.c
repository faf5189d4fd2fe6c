#include "process/launch.h"

#include "process/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const int relayed_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
                                      SIGABRT, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH};

/* 0 if the file can be run, or the reason why not. */
static int why_not_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    return S_ISREG(status.st_mode) && eaccess(path, X_OK) == 0 ? 0 : EACCES;
}

static int blame(const char *path, int cause, GError **error)
{
    bool missing = cause == ENOENT || cause == ENOTDIR;
    const char *remedy = "";
    if (cause == EACCES)
        remedy = "; check its mode (chmod +x) and that of its folders";
    else if (missing && access(path, F_OK) == 0)
        remedy = "; the file is there, so its interpreter or dynamic loader is missing";
    (void)ts_fail(error, "cannot run %s: %s%s", path, g_strerror(cause), remedy);
    return missing ? TS_EXIT_NOT_FOUND : TS_EXIT_NOT_EXECUTABLE;
}

char *ts_find_program(const char *name, int *failure, GError **error)
{
    if (strchr(name, '/')) {
        int cause = why_not_runnable(name);
        if (!cause)
            return g_strdup(name);
        *failure = blame(name, cause, error);
        return NULL;
    }
    const char *search = g_getenv("PATH");
    g_auto(GStrv) folders = g_strsplit(search ? search : "/bin:/usr/bin", ":", 0);
    g_autofree char *refused = NULL;
    for (char **folder = folders; *name && *folder; folder++) {
        g_autofree char *path = g_build_filename(**folder ? *folder : ".", name, NULL);
        if (!why_not_runnable(path))
            return g_steal_pointer(&path);
        if (!refused && g_file_test(path, G_FILE_TEST_IS_REGULAR))
            refused = g_steal_pointer(&path);
    }
    if (refused) {
        *failure = blame(refused, EACCES, error);
    } else {
        (void)ts_fail(error, "cannot run %s: not found in PATH%s", name,
                      why_not_runnable(name) ? "" : "; put ./ before it to run the one here");
        *failure = TS_EXIT_NOT_FOUND;
    }
    return NULL;
}

static void pass_gate(int gate, const sigset_t *mask)
{
    char go;
    if (TEMP_FAILURE_RETRY(read(gate, &go, 1)) != 1)
        _exit(1);
    sigprocmask(SIG_SETMASK, mask, NULL);
}

static _Noreturn void run_child(const char *path, char *const *arguments, int gate,
                                const sigset_t *mask)
{
    pass_gate(gate, mask);
    execvp(path, arguments); /* Unlike execv, it gives a script with no "#!" to the shell. */
    int cause = errno;
    send(gate, &cause, sizeof cause, MSG_NOSIGNAL);
    _exit(TS_EXIT_NOT_FOUND);
}

/* Nothing in a signal says whether it was sent to us or to our whole process group. So an idle
 * process stands in the group with the signals blocked, and says whether it got one too. The kernel
 * signals a group's youngest members first. */
static _Noreturn void run_listener(int socket)
{
    prctl(PR_SET_NAME, "signal-listener");
    dup2(socket, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);
    for (int signal; read(STDIN_FILENO, &signal, sizeof signal) == sizeof signal;) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, signal);
        bool got_it = sigtimedwait(&one, NULL, &(struct timespec){0}) == signal;
        send(STDIN_FILENO, &got_it, sizeof got_it, MSG_NOSIGNAL);
    }
    _exit(0);
}

static bool group_got(const struct ts_launch *launch, int signal)
{
    enum { PATIENCE_MS = 200 }; /* Someone may have stopped the listener. */
    struct pollfd answer = {.fd = launch->listener_socket, .events = POLLIN};
    bool got_it = false;
    while (recv(answer.fd, &got_it, sizeof got_it, MSG_DONTWAIT) > 0) {}
    return send(answer.fd, &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
           poll(&answer, 1, PATIENCE_MS) > 0 && recv(answer.fd, &got_it, sizeof got_it, 0) > 0 &&
           got_it;
}

/* Like fork. Each side gets its end of a socket pair, which is no standard stream even if one of
 * those was closed. */
static pid_t fork_with_socket(int *socket)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
        return -1;
    pid_t pid = fork();
    *socket = fcntl(pair[pid == 0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(pair[0]);
    close(pair[1]);
    return pid;
}

/* Returns in the child too, with `pid` 0 and the signals still blocked. */
static bool fork_child(struct ts_launch *launch, sigset_t *original, GError **error)
{
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    for (size_t i = 0; i < G_N_ELEMENTS(relayed_signals); i++)
        sigaddset(&watched, relayed_signals[i]);
    sigprocmask(SIG_BLOCK, &watched, original);

    launch->group = getpgrp();
    launch->pid = fork_with_socket(&launch->gate);
    if (launch->pid == 0)
        return true;
    if (launch->pid > 0 && (launch->listener = fork_with_socket(&launch->listener_socket)) == 0)
        run_listener(launch->listener_socket);
    if (launch->pid < 0 || launch->listener < 0)
        return ts_fail_errno(error, "cannot start a process");

    signal(SIGCHLD, SIG_DFL); /* If it were ignored, the exit status would be thrown away. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    launch->signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    return launch->signals >= 0 || ts_fail_errno(error, "cannot watch for signals");
}

static const struct ts_launch unstarted = {.signals = -1, .gate = -1, .listener_socket = -1};

bool ts_launch_init(struct ts_launch *launch, char *const *arguments, GError **error)
{
    sigset_t original;
    *launch = unstarted;
    launch->path = ts_find_program(arguments[0], &launch->failure, error);
    if (!launch->path || !fork_child(launch, &original, error))
        return false;
    if (launch->pid == 0)
        run_child(launch->path, arguments, launch->gate, &original);
    return true;
}

bool ts_launch_shield(int farewell, GError **error)
{
    struct ts_launch launch = unstarted;
    sigset_t original;
    pid_t parent = getpid();
    if (!fork_child(&launch, &original, error)) {
        ts_launch_deinit(&launch);
        return false;
    }
    if (launch.pid == 0) {
        prctl(PR_SET_PDEATHSIG, farewell);
        if (getppid() != parent) /* It was killed before we could ask to be told. */
            _exit(EXIT_FAILURE);
        pass_gate(launch.gate, &original);
        close(launch.gate);
        return true;
    }
    ts_launch_release(&launch);
    for (struct ts_event event; !launch.ended && ts_launch_next_event(&launch, &event);)
        ts_launch_observe(&launch, &event);
    _exit(ts_exit_like(launch.status));
}

static void end_child(pid_t *pid)
{
    if (*pid > 0) {
        kill(*pid, SIGKILL);
        for (int status; waitpid(*pid, &status, __WALL) > 0 && WIFSTOPPED(status);)
            ts_tracee_resume(*pid, TS_RUN_FREELY, 0);
    }
    *pid = 0;
}

void ts_launch_deinit(struct ts_launch *launch)
{
    if (!launch->released && !launch->ended)
        end_child(&launch->pid);
    end_child(&launch->listener);
    const int descriptors[] = {launch->signals, launch->gate, launch->listener_socket};
    for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    g_free(launch->path);
}

void ts_launch_release(struct ts_launch *launch)
{
    launch->released = true;
    send(launch->gate, "", 1, MSG_NOSIGNAL);
}

bool ts_launch_check(struct ts_launch *launch, GError **error)
{
    int cause;
    if (recv(launch->gate, &cause, sizeof cause, MSG_DONTWAIT) != sizeof cause)
        return true;
    launch->failure = blame(launch->path, cause, error);
    return false;
}

/* Takes the default action of a signal that may be blocked or ignored. */
static void suffer(int number)
{
    sigset_t one, before;
    sigemptyset(&one);
    sigaddset(&one, number);
    signal(number, SIG_DFL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &one, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The shell waits for us, so we must be seen to stop. But we do so only once the command has, since
 * it may catch or ignore the signal, and only if we were asked, since whoever stops the command
 * alone will continue it alone. */
static void share_stop(struct ts_launch *launch)
{
    int number = launch->stop_asked;
    if (!number || !launch->stopped)
        return;
    launch->stop_asked = 0;
    launch->stopped = false;
    suffer(getpgrp() == launch->group ? number
                                      : SIGSTOP); /* A session of our own heeds no other. */
}

void ts_launch_relay(struct ts_launch *launch)
{
    struct signalfd_siginfo info;
    while (read(launch->signals, &info, sizeof info) == sizeof info) {
        int number = (int)info.ssi_signo;
        if (number == SIGCHLD || launch->ended)
            continue;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
            launch->stop_asked = number;
        else if (number == SIGCONT)
            launch->stop_asked = 0;
        bool has_it = group_got(launch, number) && getpgid(launch->pid) == launch->group;
        if (!has_it && (pid_t)info.ssi_pid != launch->pid)
            kill(launch->pid, number);
        share_stop(launch);
    }
}

void ts_launch_observe(struct ts_launch *launch, const struct ts_event *event)
{
    if (event->tid == launch->listener && event->kind == TS_EVENT_ENDED)
        launch->listener = 0;
    if (event->tid != launch->pid || launch->ended)
        return;
    launch->stopped = event->kind == TS_EVENT_REAL_STOP || event->kind == TS_EVENT_CHILD_STOPPED;
    if (event->kind == TS_EVENT_ENDED) {
        launch->ended = true;
        launch->status = event->status;
        end_child(&launch->listener);
    }
    share_stop(launch);
}

bool ts_launch_next_event(struct ts_launch *launch, struct ts_event *out)
{
    for (;;) {
        ts_launch_relay(launch);
        if (ts_supervisor_next(-1, false, out))
            return true;
        if (errno != EAGAIN)
            return false;
        poll(&(struct pollfd){.fd = launch->signals, .events = POLLIN}, 1, -1);
    }
}

int ts_exit_like(int wait_status)
{
    enum { SHELL_SIGNAL_BASE = 128 };
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    fflush(NULL);
    prctl(PR_SET_DUMPABLE, 0);
    suffer(WTERMSIG(wait_status));
    return SHELL_SIGNAL_BASE + WTERMSIG(wait_status); /* The init of a PID namespace survives. */
}
