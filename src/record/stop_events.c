#include "record/stop_events.h"

#include "process/tasks.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool signal_on_input(int descriptor, struct f_owner_ex owner, int signal)
{
    return fcntl(descriptor, F_SETOWN_EX, &owner) == 0 &&
           fcntl(descriptor, F_SETSIG, signal) == 0 && fcntl(descriptor, F_SETFL, O_ASYNC) == 0;
}

/* Gives the descriptor a number above `floor`, if it has none. */
static bool raise_above(int *descriptor, int floor)
{
    int higher = *descriptor > floor ? *descriptor : fcntl(*descriptor, F_DUPFD_CLOEXEC, floor + 1);
    if (higher < 0)
        return false;
    if (higher != *descriptor)
        close(*descriptor);
    *descriptor = higher;
    return true;
}

static void close_pipe(const int ends[2])
{
    for (int i = 0; i < 2; i++)
        fcntl(ends[i], F_SETFL, 0);
    for (int i = 0; i < 2; i++)
        close(ends[i]);
}

/* Whichever end closes first makes the other one signal. */
static bool open_pipe(pid_t pid, int ends[2])
{
    struct f_owner_ex owner = {F_OWNER_PID, pid};
    if (pipe2(ends, O_CLOEXEC))
        return false;
    fcntl(ends[0], F_SETPIPE_SZ, 1); /* A user's pipes share an allowance. */
    if (signal_on_input(ends[0], owner, SIGCONT) && signal_on_input(ends[1], owner, SIGCONT))
        return true;
    close_pipe(ends);
    return false;
}

static bool arm(struct ts_stop_guard *guard, pid_t pid)
{
    if (!guard->armed && open_pipe(pid, guard->below)) {
        guard->armed = open_pipe(pid, guard->above);
        if (!guard->armed)
            close_pipe(guard->below);
    }
    return guard->armed;
}

void ts_stop_guard_deinit(struct ts_stop_guard *guard)
{
    if (guard->armed) {
        close_pipe(guard->below);
        close_pipe(guard->above);
    }
    guard->armed = false;
}

int ts_stop_event_open(const struct ts_sampled_event *event, uint64_t period, pid_t pid, pid_t tid,
                       struct ts_stop_guard *guard)
{
    struct perf_event_attr attr = ts_sampled_event_attr(event, NULL);
    attr.sample_period = period;
    attr.exclude_kernel = true; /* A stop inside a system call would interrupt it. */
    int descriptor = arm(guard, pid) ? ts_perf_open(&attr, tid, -1, 0) : -1;
    if (descriptor < 0)
        return -1;
    if (raise_above(&descriptor, MAX(guard->below[0], guard->below[1])) &&
        raise_above(&guard->above[0], descriptor) && raise_above(&guard->above[1], descriptor) &&
        signal_on_input(descriptor, (struct f_owner_ex){F_OWNER_TID, tid}, SIGSTOP))
        return descriptor;
    close(descriptor);
    return -1;
}

void ts_stop_event_close(int descriptor)
{
    close(descriptor);
}

bool ts_stop_would_discard_continue(pid_t tid)
{
    struct ts_task_status status;
    return ts_task_status(tid, &status) && (status.pending & ts_signal_bit(SIGCONT));
}

void ts_stop_event_set_period(int descriptor, uint64_t period)
{
    ioctl(descriptor, PERF_EVENT_IOC_PERIOD, &period);
}

bool ts_stop_event_sent(int descriptor, const struct ts_event *event)
{
    return ts_is_descriptor_stop(event) && event->info.si_fd == descriptor;
}
