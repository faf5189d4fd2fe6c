/* The engine for other machines' programs: runs QEMU, and reads what its plugin writes. */
#include "process/launch.h"
#include "process/supervisor.h"
#include "trace/qemu/emulator.h"
#include "trace/qemu/reader.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

/* The plugin never makes a system call to wake us. The longest pause is about the time that the
 * fastest program takes to fill the backlog. */
enum { SHORTEST_PAUSE_NS = 100000, LONGEST_PAUSE_NS = 3200000, CHORES_US = 2000 };

/* False once the program and every child that it forked have ended or left tracing. */
static bool do_chores(struct ts_launch *launch, struct ts_qemu_reader *reader)
{
    ts_launch_relay(launch);
    for (struct ts_event event; ts_supervisor_next(-1, false, &event);)
        ts_launch_observe(launch, &event);
    bool ended = launch->ended;
    return ts_qemu_reader_sweep(reader) || !ended;
}

static void follow(struct ts_launch *launch, struct ts_qemu_reader *reader)
{
    long pause = SHORTEST_PAUSE_NS;
    for (int64_t chores_due = 0;;) {
        if (ts_qemu_reader_read(reader)) {
            pause = SHORTEST_PAUSE_NS;
        } else {
            struct pollfd signals = {.fd = launch->signals, .events = POLLIN};
            if (ppoll(&signals, 1, &(struct timespec){.tv_nsec = pause}, NULL))
                chores_due = 0;
            pause = MIN(2 * pause, LONGEST_PAUSE_NS);
        }
        if (g_get_monotonic_time() >= chores_due) {
            if (!do_chores(launch, reader))
                return;
            chores_due = g_get_monotonic_time() + CHORES_US;
        }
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

bool ts_trace_qemu(const struct ts_trace_request *request, struct ts_profile *profile,
                   struct ts_trace_outcome *outcome, GError **error)
{
    int channel = -1;
    g_autoptr(ts_qemu_reader) reader = ts_qemu_reader_create(request, &channel, error);
    g_auto(GStrv) command = reader ? ts_emulator_command(request, channel, error) : NULL;
    struct ts_launch launch;
    bool done = command && ts_launch_init(&launch, command, error);
    if (channel >= 0)
        close(channel);
    if (done) {
        ts_launch_release(&launch);
        follow(&launch, reader);
        outcome->status = launch.status;
        done = ts_launch_check(&launch, error) &&
               check_start(request, command, ts_qemu_reader_progress(reader), outcome, error) &&
               ts_qemu_reader_finish(reader, launch.pid, profile, error);
    }
    if (command)
        ts_launch_deinit(&launch);
    return done;
}
