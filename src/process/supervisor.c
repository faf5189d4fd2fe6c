#include "process/supervisor.h"

#include "process/tasks.h"

#include <elf.h>
#include <setjmp.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SYSTEM_CALL_TRAP = SIGTRAP | 0x80, LARGEST_GENERAL_SET = 64 * 8 };

static bool request(int what, pid_t tid, uintptr_t address, uintptr_t data)
{
    return ptrace(what, tid, (void *)address, (void *)data) == 0;
}

static bool explain_refusal(pid_t tid, int cause, GError **error)
{
    struct ts_task_status status;
    if (cause == ESRCH || !ts_task_status(tid, &status))
        return ts_fail(error, "there is no process %d", tid);
    if (cause == EBUSY)
        return ts_fail(error, "process %d is starting another program; try again", status.pid);
    if (status.tracer)
        return ts_fail(error, "process %d is already traced by process %d; detach that first", tid,
                       status.tracer);
    if (geteuid() && status.user != geteuid())
        return ts_fail(error, "process %d belongs to another user; run as that user or as root",
                       tid);
    g_autofree char *scope = NULL;
    if (g_file_get_contents("/proc/sys/kernel/yama/ptrace_scope", &scope, NULL, NULL) &&
        scope[0] != '0')
        return ts_fail(error,
                       "ptrace of process %d is denied: kernel.yama.ptrace_scope is %c; "
                       "set it to 0, or run with CAP_SYS_PTRACE",
                       tid, scope[0]);
    return ts_fail(error,
                   "ptrace of process %d is denied; run with CAP_SYS_PTRACE "
                   "(in a container, --cap-add SYS_PTRACE)",
                   tid);
}

static sigjmp_buf out_of_patience;

static void give_up(int signal)
{
    siglongjmp(out_of_patience, signal);
}

/* PTRACE_SEIZE waits for an exec in the process to end, and that exec waits until we have reaped
 * the threads that we trace already. The kernel restarts the call after a signal, so only a jump
 * from the handler leaves it. Returns 0 or the errno, which is EBUSY if we gave up. */
static int seize_with_timeout(pid_t tid, uintptr_t options)
{
    enum { PATIENCE_NS = 50000000 };
    struct sigevent alarm = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN, ._sigev_un._tid = gettid()};
    struct sigaction action;
    sigset_t only_alarm, mask;
    timer_t timer;
    if (timer_create(CLOCK_MONOTONIC, &alarm, &timer))
        return request(PTRACE_SEIZE, tid, 0, options) ? 0 : errno;
    sigemptyset(&only_alarm);
    sigaddset(&only_alarm, SIGRTMIN);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = give_up}, &action);
    pthread_sigmask(SIG_UNBLOCK, &only_alarm, &mask);
    volatile int cause = EBUSY;
    if (!sigsetjmp(out_of_patience, false)) {
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = PATIENCE_NS}, NULL);
        cause = request(PTRACE_SEIZE, tid, 0, options) ? 0 : errno;
        timer_settime(timer, 0, &(struct itimerspec){0}, NULL);
    }
    timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(SIGRTMIN, &action, NULL);
    struct ts_task_status status;
    return cause == EBUSY && ts_task_status(tid, &status) && status.tracer == gettid() ? 0 : cause;
}

bool ts_tracee_seize(pid_t tid, unsigned follow, GError **error)
{
    enum { TRIES = 3 }; /* The time may also pass while we wait for a CPU. */
    uintptr_t options = PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD;
    if (follow & TS_FOLLOW_THREADS)
        options |= PTRACE_O_TRACECLONE;
    if (follow & TS_FOLLOW_PROCESSES)
        options |= PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    if (follow & TS_FOLLOW_FORKS)
        options |= PTRACE_O_TRACEFORK;
    if (follow & TS_FOLLOW_EXIT)
        options |= PTRACE_O_TRACEEXIT;
    if (follow & TS_KILL_WITH_US)
        options |= PTRACE_O_EXITKILL;
    int cause = EBUSY;
    for (int i = 0; i < TRIES && cause == EBUSY; i++)
        cause = seize_with_timeout(tid, options);
    if (!cause)
        return true;
    explain_refusal(tid, cause, error);
    errno = cause;
    return false;
}

static int event_message(pid_t tid)
{
    unsigned long message = 0;
    request(PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&message);
    return (int)message;
}

static void describe_trap(int code, struct ts_event *event)
{
    int ptrace_event = code >> 8;
    event->signal = code & 0xff;
    switch (ptrace_event) {
    case PTRACE_EVENT_STOP:
        event->kind = event->signal == SIGTRAP ? TS_EVENT_PAUSED : TS_EVENT_REAL_STOP;
        break;
    case PTRACE_EVENT_CLONE:
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
        event->kind = TS_EVENT_NEW_TASK;
        event->other = event_message(event->tid);
        event->is_vfork = ptrace_event == PTRACE_EVENT_VFORK;
        break;
    case PTRACE_EVENT_EXEC:
        event->kind = TS_EVENT_EXEC;
        event->other = event_message(event->tid);
        break;
    case PTRACE_EVENT_EXIT:
        event->kind = TS_EVENT_EXITING;
        event->status = event_message(event->tid);
        break;
    default:
        event->kind = event->signal == SYSTEM_CALL_TRAP ? TS_EVENT_SYSTEM_CALL : TS_EVENT_SIGNAL;
        if (event->kind == TS_EVENT_SIGNAL)
            request(PTRACE_GETSIGINFO, event->tid, 0, (uintptr_t)&event->info);
    }
}

/* This is waitid, because waitpid's status does not tell a tracee's stop from a child's. */
static bool wait_for(pid_t tid, int options, siginfo_t *out)
{
    return !TEMP_FAILURE_RETRY(
        waitid(tid < 0 ? P_ALL : P_PID, MAX(tid, 0), out, options | __WALL | __WNOTHREAD));
}

/* A main thread's end is not reported until we have reaped the other threads, so a wait for it
 * could last for ever. A wait for stops alone fails as soon as the thread is dead. */
bool ts_supervisor_next(pid_t tid, bool block, struct ts_event *out)
{
    siginfo_t child = {0};
    if (!(block && wait_for(tid, WSTOPPED, &child)) &&
        !wait_for(tid, WEXITED | WSTOPPED | WCONTINUED | WNOHANG, &child))
        return false;
    if (!child.si_pid) {
        errno = EAGAIN;
        return false;
    }
    *out = (struct ts_event){.kind = TS_EVENT_ENDED, .tid = child.si_pid};
    switch (child.si_code) {
    case CLD_EXITED:
        out->status = W_EXITCODE(child.si_status, 0);
        break;
    case CLD_KILLED:
    case CLD_DUMPED:
        out->status = child.si_status | (child.si_code == CLD_DUMPED ? WCOREFLAG : 0);
        break;
    case CLD_STOPPED:
        out->kind = TS_EVENT_CHILD_STOPPED;
        out->signal = child.si_status;
        break;
    case CLD_CONTINUED:
        out->kind = TS_EVENT_CHILD_CONTINUED;
        break;
    default:
        describe_trap(child.si_status, out);
    }
    return true;
}

void ts_tracee_pass(const struct ts_event *event)
{
    if (event->kind == TS_EVENT_REAL_STOP)
        request(PTRACE_LISTEN, event->tid, 0, 0);
    else if (event->kind < TS_EVENT_ENDED)
        ts_tracee_resume(event->tid, TS_RUN_FREELY,
                         event->kind == TS_EVENT_SIGNAL ? event->signal : 0);
}

void ts_tracee_resume(pid_t tid, enum ts_pace how, int signal)
{
    static const int requests[] = {[TS_RUN_FREELY] = PTRACE_CONT,
                                   [TS_RUN_ONE_STEP] = PTRACE_SINGLESTEP,
                                   [TS_RUN_TO_SYSTEM_CALL] = PTRACE_SYSCALL};
    request(requests[how], tid, 0, signal);
}

bool ts_tracee_interrupt(pid_t tid)
{
    return request(PTRACE_INTERRUPT, tid, 0, 0);
}

void ts_tracee_detach(pid_t tid, int signal)
{
    request(PTRACE_DETACH, tid, 0, signal);
}

size_t ts_tracee_read_set(pid_t tid, unsigned note_type, void *out, size_t capacity)
{
    struct iovec set = {out, capacity};
    return request(PTRACE_GETREGSET, tid, note_type, (uintptr_t)&set) ? set.iov_len : 0;
}

bool ts_tracee_write_set(pid_t tid, unsigned note_type, const void *bytes, size_t size)
{
    struct iovec set = {(void *)bytes, size};
    return request(PTRACE_SETREGSET, tid, note_type, (uintptr_t)&set);
}

const struct ts_abi *ts_tracee_registers(pid_t tid, struct ts_registers *out)
{
    uint8_t words[LARGEST_GENERAL_SET];
    size_t size = ts_tracee_read_set(tid, NT_PRSTATUS, words, sizeof words);
    const struct ts_abi *abi = ts_abi_native();
    if (!size)
        return NULL;
    if (size < (size_t)abi->core.count * abi->word_size || abi->word_size < 8)
        abi = ts_task_abi(tid);
    if (abi)
        ts_registers_load(out, abi, &abi->core, words, size);
    return abi;
}

bool ts_tracee_set_signal_info(pid_t tid, const siginfo_t *info)
{
    return request(PTRACE_SETSIGINFO, tid, 0, (uintptr_t)info);
}

bool ts_tracee_signal_mask(pid_t tid, uint64_t *out)
{
    return request(PTRACE_GETSIGMASK, tid, sizeof *out, (uintptr_t)out);
}

bool ts_tracee_set_signal_mask(pid_t tid, uint64_t mask)
{
    return request(PTRACE_SETSIGMASK, tid, sizeof mask, (uintptr_t)&mask);
}
