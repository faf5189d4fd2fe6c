/* The engine for other machines' programs: runs QEMU, and reads what its plugin writes. */
#include "trace/qemu/engine.h"

#include "process/supervisor.h"
#include "trace/qemu/emulator.h"
#include "trace/qemu/reader.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* The plugin never makes a system call to wake us. The longest pause is about the time that the
 * fastest program takes to fill the backlog. */
enum { SHORTEST_PAUSE_NS = 200000, LONGEST_PAUSE_NS = 3200000, CHECK_US = 2000 };
enum { QUIET_WAIT_US = 2 * G_USEC_PER_SEC };

struct run {
    const struct ts_trace_request *request;
    struct ts_trace_launch launch;
    struct ts_qemu_reader *reader;
    int64_t ended_at;
    bool announced; /* That we are waiting for the command's children. */
};

/* After the command's end there is nobody to relay a signal to, so one that would end us does. */
static bool is_interrupted(const struct ts_launch *launch)
{
    struct signalfd_siginfo info;
    while (read(launch->signals, &info, sizeof info) == sizeof info)
        if (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGHUP ||
            info.ssi_signo == SIGQUIT)
            return true;
    return false;
}

/* False once the program and every child that it forked have ended or left tracing. */
static bool check_processes(struct run *run, int64_t now)
{
    if (ts_trace_was_killed(&run->launch, run->request))
        return false;
    ts_qemu_reader_save(run->reader);
    if (!run->launch.command.ended) {
        ts_launch_relay(&run->launch.command);
        for (struct ts_event event; ts_supervisor_next(-1, false, &event);)
            ts_launch_observe(&run->launch.command, &event);
        run->ended_at = now;
    } else if (is_interrupted(&run->launch.command)) {
        return false;
    } else if (!run->announced && now - run->ended_at > QUIET_WAIT_US) {
        ts_warn("the command has ended; waiting for the processes that it started. Ctrl-C writes "
                "the counts so far, and lets them run on");
        run->announced = true;
    }
    return ts_qemu_reader_sweep(run->reader) || !run->launch.command.ended;
}

static void follow(struct run *run)
{
    long pause = SHORTEST_PAUSE_NS;
    for (int64_t check_due = 0;;) {
        if (ts_qemu_reader_read(run->reader)) {
            pause = SHORTEST_PAUSE_NS;
        } else {
            struct pollfd signals = {.fd = run->launch.command.signals, .events = POLLIN};
            if (ppoll(&signals, 1, &(struct timespec){.tv_nsec = pause}, NULL))
                check_due = 0;
            pause = MIN(2 * pause, LONGEST_PAUSE_NS);
        }
        int64_t now = g_get_monotonic_time();
        if (now < check_due)
            continue;
        if (!check_processes(run, now))
            return;
        check_due = now + CHECK_US;
    }
}

/* Fails if the program never got to run. QEMU or the loader has by then given its own reason. */
static bool check_start(const struct ts_trace_request *request, char *const *command,
                        enum ts_qemu_progress progress, struct ts_trace_outcome *outcome,
                        GError **error)
{
    if (progress == TS_QEMU_NO_PLUGIN && !WIFSIGNALED(outcome->status))
        return ts_emulator_blame_plugin(request, command, error);
    if (progress == TS_QEMU_RAN_NOTHING && !WIFSIGNALED(outcome->status)) {
        outcome->failure = TS_EXIT_NOT_EXECUTABLE;
        return ts_fail(error, "%s could not start %s, which needs an emulator for %s", command[0],
                       request->path, request->abi->name);
    }
    if (progress == TS_QEMU_RAN_ONE_FILE && outcome->status == W_EXITCODE(TS_EXIT_NOT_FOUND, 0) &&
        !ts_emulator_check_libraries(request, error)) {
        outcome->failure = TS_EXIT_NOT_FOUND;
        return false;
    }
    return true;
}

bool ts_trace_qemu(const struct ts_trace_request *request, struct ts_trace_outcome *outcome,
                   GError **error)
{
    int channel = -1;
    g_autoptr(ts_qemu_reader) reader = ts_qemu_reader_create(request, &channel, error);
    g_auto(GStrv) command = reader ? ts_emulator_command(request, channel, error) : NULL;
    struct run run = {.request = request, .reader = reader};
    if (!command || !ts_trace_launch_init(&run.launch, request, command, error))
        return false;
    struct ts_launch *launch = &run.launch.command;
    ts_qemu_reader_begin(reader);
    ts_launch_release(launch);
    follow(&run);
    outcome->status = launch->status;
    bool done = !launch->ended ||
                (ts_launch_check(launch, error) &&
                 check_start(request, command, ts_qemu_reader_progress(reader), outcome, error));
    if (done) {
        ts_qemu_reader_finish(reader);
        ts_qemu_reader_note_faults(reader, launch->status);
    }
    ts_launch_deinit(launch);
    return done;
}
