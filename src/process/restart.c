#include "process/restart.h"

#include "process/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { STOPS_TO_WATCH = 256 };

enum shape {
    PLAIN,
    MILLISECONDS, /* The argument is a timeout. */
    TIMESPEC,     /* It points to one. */
    BUFFER,       /* It and the next are an address and a size. */
    VECTOR,       /* It and the next are an array of struct iovec and its length. */
    MESSAGE,      /* It points to a struct msghdr. */
};

struct call {
    long number;
    enum shape shape;
    uint8_t argument;
    uint8_t flags_argument; /* Holds MSG_ flags, unless it is 0. */
    int needed_flags;
};

/* The calls that the kernel does not restart by itself: see signal(7). Those on sockets fail only
 * where the socket has a timeout. */
static const struct call calls[] = {
#ifdef SYS_epoll_wait
    {SYS_epoll_wait, MILLISECONDS, 3, 0, 0},
#endif
    {SYS_epoll_pwait, MILLISECONDS, 3, 0, 0},
    {SYS_epoll_pwait2, sizeof(long) == sizeof(int64_t) ? TIMESPEC : PLAIN, 3, 0, 0},
    {SYS_rt_sigtimedwait, TIMESPEC, 2, 0, 0},
    {SYS_io_getevents, TIMESPEC, 4, 0, 0},
#ifdef SYS_semtimedop
    {SYS_semtimedop, TIMESPEC, 3, 0, 0},
#endif
#ifdef SYS_semop
    {SYS_semop, PLAIN, 0, 0, 0},
#endif
#ifdef SYS_accept
    {SYS_accept, PLAIN, 0, 0, 0},
#endif
    {SYS_accept4, PLAIN, 0, 0, 0},
    {SYS_io_uring_enter, PLAIN, 0, 0, 0},
    {SYS_read, PLAIN, 0, 0, 0},
    {SYS_readv, PLAIN, 0, 0, 0},
    {SYS_recvmsg, PLAIN, 0, 0, 0},
    {SYS_recvfrom, BUFFER, 1, 3, MSG_WAITALL},
    {SYS_write, BUFFER, 1, 0, 0},
    {SYS_sendto, BUFFER, 1, 3, 0},
    {SYS_writev, VECTOR, 1, 0, 0},
    {SYS_sendmsg, MESSAGE, 1, 2, 0},
};

static const struct call *find_call(long number)
{
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        if (calls[i].number == number)
            return &calls[i];
    return NULL;
}

static bool is_harmless(const struct ts_event *event, bool ours)
{
    if (ours || event->kind != TS_EVENT_SIGNAL)
        return ours || event->kind == TS_EVENT_PAUSED;
    uint64_t by_default = ts_signal_bit(SIGCHLD) | ts_signal_bit(SIGWINCH) | ts_signal_bit(SIGURG) |
                          ts_signal_bit(SIGCONT);
    struct ts_task_status status;
    return ts_task_status(event->tid, &status) &&
           ((status.ignored | (by_default & ~status.caught)) & ts_signal_bit(event->signal));
}

/* A write that raised one of these has gone as far as it can. */
static bool ends_a_write(const struct ts_event *event)
{
    return event->kind == TS_EVENT_SIGNAL && (event->signal == SIGPIPE || event->signal == SIGXFSZ);
}

static bool fetch(pid_t tid, uint64_t address, void *out, size_t size)
{
    return ts_remote_read(tid, address, out, size) == size;
}

bool ts_restart_times_out_soon(pid_t tid, const struct ts_task_wait *wait)
{
    const struct call *call = find_call((long)wait->system_call);
    long time[2]; /* The kernel's struct timespec. */
    if (call && call->shape == MILLISECONDS)
        return (unsigned)wait->arguments[call->argument] <= 1000;
    return call && call->shape == TIMESPEC &&
           fetch(tid, wait->arguments[call->argument], time, sizeof time) &&
           time[0] + (time[1] > 0) <= 1;
}

static void shorten_timeout(pid_t tid, const struct call *call, int64_t elapsed_us,
                            struct ts_call_state *state)
{
    unsigned long *argument = ts_call_argument(state, call->argument);
    long time[2]; /* The kernel's struct timespec. */
    if (call->shape == MILLISECONDS && (int)*argument > 0) {
        *argument = MAX((int)*argument - elapsed_us / 1000, 0);
    } else if (call->shape == TIMESPEC && fetch(tid, *argument, time, sizeof time) &&
               time[0] < INT32_MAX) {
        int64_t left =
            MAX((int64_t)time[0] * G_USEC_PER_SEC + (time[1] + 999) / 1000 - elapsed_us, 0);
        long shorter[2] = {left / G_USEC_PER_SEC, left % G_USEC_PER_SEC * 1000};
        uint64_t address = ts_call_scratch(state, sizeof shorter);
        if (ts_remote_poke(tid, address, shorter, sizeof shorter))
            *argument = address;
    }
}

/* Puts a copy of the message without its first `done` bytes on the thread's stack, and leaves in
 * `message` where its parts are. Returns its address, or 0 if nothing is left to send. */
static uint64_t put_rest(pid_t tid, const struct ts_call_state *state, size_t done,
                         struct msghdr *message)
{
    struct iovec parts[IOV_MAX], *first = parts;
    if (message->msg_iovlen > IOV_MAX ||
        !fetch(tid, (uintptr_t)message->msg_iov, parts, message->msg_iovlen * sizeof *parts))
        return 0;
    for (; message->msg_iovlen && done >= first->iov_len; message->msg_iovlen--)
        done -= first++->iov_len;
    if (!message->msg_iovlen)
        return 0;
    *first = (struct iovec){(char *)first->iov_base + done, first->iov_len - done};
    size_t size = message->msg_iovlen * sizeof *parts;
    uint64_t address = ts_call_scratch(state, sizeof *message + size);
    message->msg_iov = (struct iovec *)(uintptr_t)(address + sizeof *message);
    message->msg_controllen = 0; /* It went with the first byte. */
    bool put = ts_remote_poke(tid, address, message, sizeof *message) &&
               ts_remote_poke(tid, address + sizeof *message, first, size);
    return put ? address : 0;
}

/* Whether the call would have gone on until all was transferred. */
static bool would_block(pid_t tid, const struct call *call, struct ts_call_state *state)
{
    int flags = call->flags_argument ? (int)*ts_call_argument(state, call->flags_argument) : 0;
    if ((flags & (MSG_DONTWAIT | MSG_PEEK | call->needed_flags)) != call->needed_flags)
        return false;
    g_autofree char *name = g_strdup_printf("fdinfo/%d", (int)*ts_call_argument(state, 0));
    g_autofree char *text = ts_task_file(tid, name);
    const char *mode = text ? strstr(text, "flags:") : NULL;
    return mode && !(strtoul(mode + strlen("flags:"), NULL, 8) & O_NONBLOCK);
}

static bool skip_done(pid_t tid, const struct call *call, unsigned long done,
                      struct ts_call_state *state)
{
    unsigned long *address = ts_call_argument(state, call->argument);
    unsigned long *size = ts_call_argument(state, call->argument + 1);
    struct msghdr message = {.msg_iov = (struct iovec *)*address, .msg_iovlen = *size};
    switch (call->shape) {
    case BUFFER:
        if (done >= *size)
            return false;
        *address += done;
        *size -= done;
        return true;
    case VECTOR:
        if (!put_rest(tid, state, done, &message))
            return false;
        *address = (uintptr_t)message.msg_iov;
        *size = message.msg_iovlen;
        return true;
    case MESSAGE:
        return fetch(tid, *address, &message, sizeof message) &&
               (*address = put_rest(tid, state, done, &message));
    default:
        return false;
    }
}

static bool same_wait(const struct ts_task_wait *wait, const struct ts_call_state *state)
{
    return wait->pc == state->words[ts_kernel_call.pc] &&
           wait->sp == state->words[ts_kernel_call.sp];
}

/* Whether the call that was interrupted is the one in which the thread was last seen waiting. */
static bool was_seen_waiting(const struct ts_restart *restart, pid_t tid)
{
    struct ts_task_status status; /* Each stop since counts as one more sleep. */
    return restart->waiting_since && same_wait(&restart->wait, &restart->interrupted) &&
           ts_task_status(tid, &status) &&
           status.sleeps <= restart->sleeps + 1 + restart->has_watched;
}

/* The call as it was made, or NULL. The registers alone would mislead after a handler has returned
 * to a call that it interrupted. On some machines the kernel forgets the call, and its result has
 * replaced the first argument, so we must have seen it before. */
static const struct ts_task_wait *call_as_made(const struct ts_restart *restart, pid_t tid,
                                               struct ts_task_wait *storage)
{
    if (ts_kernel_call.kept_for_signals)
        return ts_task_wait(tid, storage) ? storage : NULL;
    if (restart->has_watched)
        return &restart->watched;
    return was_seen_waiting(restart, tid) ? &restart->wait : NULL;
}

/* Where calls are forgotten, a thread that has had a harmless signal is watched for a while. */
static void watch_call(struct ts_restart *restart, pid_t tid)
{
    restart->stops_to_watch -= restart->stops_to_watch > 0;
    restart->has_watched = restart->stops_to_watch && ts_task_wait(tid, &restart->watched);
}

/* Never too early: a timeout may pass late, but must not pass before its time. */
static int64_t when_it_began(const struct ts_restart *restart, pid_t tid, int64_t now)
{
    if (restart->cut_again)
        return restart->began;
    return was_seen_waiting(restart, tid) ? restart->waiting_since : now;
}

/* Sets the thread back to the call, if it is leaving one that was cut short. Unless we stay to
 * `watch` it return, the arguments must be left as they are. */
static bool rewind_call(struct ts_restart *restart, pid_t tid, bool watch)
{
    struct ts_call_state state;
    if (!ts_call_state_read(tid, &state))
        return false;
    long result = ts_call_result(&state);
    const struct call *call = find_call((long)state.words[ts_kernel_call.kept_number]);
    if (!call || (result != -EINTR && (result <= 0 || call->shape < BUFFER || !watch)))
        return false;
    const struct ts_call_instruction *instruction = ts_call_just_made(tid, &state);
    restart->interrupted = state;
    struct ts_task_wait storage;
    const struct ts_task_wait *made = instruction ? call_as_made(restart, tid, &storage) : NULL;
    if (!made || made->system_call != call->number)
        return false;
    *ts_call_argument(&state, 0) = made->arguments[0];

    restart->done = MAX(result, 0);
    if (restart->done && !(skip_done(tid, call, result, &state) && would_block(tid, call, &state)))
        return false;
    int64_t now = g_get_monotonic_time();
    restart->began = when_it_began(restart, tid, now);
    if (watch)
        shorten_timeout(tid, call, now - restart->began, &state);
    state.words[ts_kernel_call.number] = call->number;
    state.words[ts_kernel_call.pc] -= instruction->size;
    return ts_call_state_write(tid, &state);
}

static void finish_call(struct ts_restart *restart, pid_t tid)
{
    struct ts_call_state state;
    restart->stage = TS_RESTART_IDLE;
    if (!ts_call_state_read(tid, &state))
        return;
    long result = ts_call_result(&state);
    for (unsigned i = 1; i < TS_CALL_ARGUMENTS; i++)
        *ts_call_argument(&state, i) = *ts_call_argument(&restart->interrupted, i);
    if (restart->done)
        ts_call_set_success(&state, restart->done + MAX(result, 0));
    restart->cut_again = result == -EINTR;
    ts_call_state_write(tid, &state);
    if (restart->cut_again)
        ts_tracee_interrupt(tid); /* Another thread may take the signal that woke this one. */
}

bool ts_restart_is_harmless(const struct ts_event *event)
{
    return is_harmless(event, false);
}

void ts_restart_abandon(struct ts_restart *restart, pid_t tid)
{
    if (restart->stage == TS_RESTART_REWOUND)
        ts_call_state_write(tid, &restart->interrupted);
    restart->stage = TS_RESTART_IDLE;
    restart->cut_again = false;
}

void ts_restart_resume(const struct ts_restart *restart, pid_t tid, int signal)
{
    bool watch = ts_restart_busy(restart) || restart->stops_to_watch;
    ts_tracee_resume(tid, watch ? TS_RUN_TO_SYSTEM_CALL : TS_RUN_FREELY, signal);
}

void ts_restart_pass(struct ts_restart *restart, const struct ts_event *event, bool ours)
{
    pid_t tid = event->tid;
    if (event->kind == TS_EVENT_SYSTEM_CALL) {
        watch_call(restart, tid);
        if (restart->stage == TS_RESTART_REWOUND)
            restart->stage = TS_RESTART_RUNNING;
        else if (restart->stage == TS_RESTART_RUNNING)
            finish_call(restart, tid);
    } else if (is_harmless(event, ours)) {
        if (restart->stage == TS_RESTART_IDLE && !ends_a_write(event) &&
            rewind_call(restart, tid, true))
            restart->stage = TS_RESTART_REWOUND;
        restart->cut_again = false;
        if (!ts_kernel_call.kept_for_signals && event->kind == TS_EVENT_SIGNAL && !ours)
            restart->stops_to_watch = STOPS_TO_WATCH;
    } else {
        ts_restart_abandon(restart, tid); /* This would have interrupted the call anyway. */
        if (event->kind >= TS_EVENT_ENDED || event->kind == TS_EVENT_REAL_STOP) {
            ts_tracee_pass(event);
            return;
        }
    }
    ts_restart_resume(restart, tid, event->kind == TS_EVENT_SIGNAL && !ours ? event->signal : 0);
}

void ts_restart_detach(struct ts_restart *restart, const struct ts_event *event, bool ours)
{
    if (is_harmless(event, ours))
        rewind_call(restart, event->tid, false);
    ts_tracee_detach(event->tid, event->kind == TS_EVENT_SIGNAL && !ours ? event->signal : 0);
}

static bool await_event(struct ts_event *event, int64_t deadline)
{
    enum { PAUSE_US = 500 };
    pid_t tid = event->tid;
    while (!ts_supervisor_next(tid, false, event) && errno == EAGAIN) {
        if (g_get_monotonic_time() >= deadline)
            return ts_tracee_interrupt(tid) && ts_supervisor_next(tid, true, event);
        g_usleep(PAUSE_US);
        errno = 0;
    }
    return errno != ECHILD;
}

void ts_restart_release(struct ts_event *event)
{
    enum { PATIENCE_US = 2 * G_USEC_PER_SEC };
    int64_t deadline = g_get_monotonic_time() + PATIENCE_US;
    struct ts_restart restart = {0};
    struct ts_call_state state;
    pid_t tid = event->tid;
    if (ts_call_state_read(tid, &state) && ts_call_result(&state) > 0 &&
        is_harmless(event, false) && !ends_a_write(event) && rewind_call(&restart, tid, true)) {
        restart.stage = TS_RESTART_REWOUND;
        ts_restart_resume(&restart, tid, 0);
        for (errno = 0; await_event(event, deadline) && event->kind != TS_EVENT_ENDED; errno = 0) {
            if (restart.stage == TS_RESTART_RUNNING && event->kind == TS_EVENT_SYSTEM_CALL) {
                finish_call(&restart, tid);
                break;
            }
            if (!ts_restart_busy(&restart))
                break;
            ts_restart_pass(&restart, event, false);
        }
    }
    ts_restart_detach(&restart, event, false);
}
