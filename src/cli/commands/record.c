#include "cli/command.h"

#include "process/launch.h"
#include "record/record.h"
#include "record/remote.h"

static char *output, *capture, *cgroup, **events, **pid_lists;
static char *remote, *executable, *leave;
static int frequency = -1;
static gint64 count;
static double seconds = -1, every = -1, timeout;
static gboolean wall, all, wants_stacks;

static const GOptionEntry options[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output,
     "Write only this file, in the format of its ending", "FILE"},
    {"frequency", 'F', 0, G_OPTION_ARG_INT, &frequency,
     "Samples for each second of a thread's time (999)", "HZ"},
    {"pid", 'p', 0, G_OPTION_ARG_STRING_ARRAY, &pid_lists,
     "Attach to running processes and their descendants, and leave them running", "PID[,PID...]"},
    {"all", 'a', 0, G_OPTION_ARG_NONE, &all, "Record the whole machine", NULL},
    {"cgroup", 0, 0, G_OPTION_ARG_FILENAME, &cgroup,
     "Record a container or a service, by its cgroup", "PATH"},
    {"duration", 'd', 0, G_OPTION_ARG_DOUBLE, &seconds, "Stop sampling after this long", "SECONDS"},
    {"every", 0, 0, G_OPTION_ARG_DOUBLE, &every,
     "Start a new file this often, with its time in its name", "SECONDS"},
    {"wall", 0, 0, G_OPTION_ARG_NONE, &wall, "Sample the time off the CPU too", NULL},
    {"capture", 0, 0, G_OPTION_ARG_STRING, &capture,
     "How stacks are taken; by default, the best way that is permitted",
     "auto|bpf|copy|stop|timer"},
    {"event", 'e', 0, G_OPTION_ARG_STRING_ARRAY, &events,
     "Sample perf events, such as cycles, page-faults or syscalls:sys_enter_write",
     "EVENT[,EVENT...]"},
    {"count", 'c', 0, G_OPTION_ARG_INT64, &count, "With -e, take a sample every N events", "N"},
    {"stacks", 'g', 0, G_OPTION_ARG_NONE, &wants_stacks,
     "Accepted as in perf; stacks are always recorded", NULL},
    {"remote", 0, 0, G_OPTION_ARG_FILENAME, &remote,
     "Sample firmware through this gdb stub, at 99 Hz", "HOST:PORT"},
    {"exe", 0, 0, G_OPTION_ARG_FILENAME, &executable, "The firmware's ELF file", "FILE"},
    {"leave", 0, 0, G_OPTION_ARG_STRING, &leave,
     "Leave the stub's target so, rather than as it was found", "running|halted"},
    {"timeout", 0, 0, G_OPTION_ARG_DOUBLE, &timeout,
     "Wait this long for each reply of the stub (5)", "SECONDS"},
    G_OPTION_ENTRY_NULL,
};

static bool parse_capture(enum ts_capture_mode *out, GError **error)
{
    static const char *const names[] = {[TS_CAPTURE_AUTO] = "auto",
                                        [TS_CAPTURE_BPF] = "bpf",
                                        [TS_CAPTURE_COPY] = "copy",
                                        [TS_CAPTURE_STOP] = "stop",
                                        [TS_CAPTURE_TIMER] = "timer"};
    for (*out = 0; *out < G_N_ELEMENTS(names); ++*out)
        if (!capture || g_str_equal(capture, names[*out]))
            return true;
    return ts_fail(error, "record: --capture takes auto, bpf, copy, stop or timer, not \"%s\"",
                   capture);
}

/* Spaces and newlines may separate them too, as pidof and pgrep have them. */
static bool parse_pids(GArray *pids, GError **error)
{
    g_autofree char *list = pid_lists ? g_strjoinv(",", pid_lists) : g_strdup("");
    g_auto(GStrv) words = g_strsplit_set(list, ", \t\r\n", 0);
    for (char **word = words; *word; word++) {
        guint64 number;
        if (!**word)
            continue;
        if (!g_ascii_string_to_unsigned(*word, 10, 1, INT32_MAX, &number, NULL))
            return ts_fail(error, "record: -p takes process ids, not \"%s\"", *word);
        g_array_append_vals(pids, &(pid_t){(pid_t)number}, 1);
    }
    return !pid_lists || pids->len || ts_fail(error, "record: -p was given no process id");
}

static bool is_duration(double value, double shortest)
{
    enum { LONGEST_SECONDS = 1000000000 };
    return value == -1 || (value > 0 && value >= shortest && value <= LONGEST_SECONDS);
}

/* With -a or --cgroup, a command sets how long the recording lasts. */
static bool check_usage(bool has_command, GError **error)
{
    static const double SHORTEST_FILE = 0.1;
    if (!remote && (executable || leave || timeout))
        return ts_fail(error, "record: --exe, --leave and --timeout are for --remote");
    if (frequency == -1)
        frequency = remote ? TS_DEFAULT_REMOTE_FREQUENCY : TS_DEFAULT_FREQUENCY;
    if ((remote != NULL) + (pid_lists != NULL) + all + (cgroup != NULL) +
            (has_command && !all && !cgroup) !=
        1)
        return ts_fail(error, "record: give either a command to run, -p PID, -a, --cgroup PATH or "
                              "--remote HOST:PORT");
    if (frequency < 1 || frequency > TS_MAX_FREQUENCY)
        return ts_fail(error, "record: -F takes a rate from 1 to %d", TS_MAX_FREQUENCY);
    if (!is_duration(seconds, 0))
        return ts_fail(error, "record: -d takes a positive number of seconds");
    if (!is_duration(every, SHORTEST_FILE))
        return ts_fail(error, "record: --every takes a number of seconds from %g up",
                       SHORTEST_FILE);
    if (every > 0 && output && (g_str_equal(output, "-") || g_str_has_prefix(output, "/dev/std")))
        return ts_fail(error,
                       "record: --every writes many files; give -o a name such as out.pb.gz");
    return count >= 0 || ts_fail(error, "record: -c takes a positive number of events");
}

static bool record_firmware(GError **error)
{
    struct ts_remote_recording recording = {
        {remote, .timeout = timeout}, executable, output, (unsigned)frequency, MAX(seconds, 0)};
    if (!executable)
        return ts_fail(error, "record: name the firmware's ELF file with --exe");
    if (events || count || wall || capture || every > 0)
        return ts_fail(error,
                       "record: -e, -c, --wall, --capture and --every do not go with --remote");
    return ts_check_remote_options(&recording.stub, leave, error) &&
           ts_record_remote(&recording, error);
}

static enum ts_scope scope(void)
{
    if (all || cgroup)
        return all ? TS_SCOPE_MACHINE : TS_SCOPE_CGROUP;
    return pid_lists ? TS_SCOPE_PROCESSES : TS_SCOPE_COMMAND;
}

static int run(int argument_count, char **arguments, GError **error)
{
    if (!check_usage(argument_count, error))
        return TS_EXIT_OWN_FAILURE;
    if (remote)
        return record_firmware(error) ? 0 : TS_EXIT_OWN_FAILURE;
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
    struct ts_record_options request = {.scope = scope(),
                                        .command = argument_count ? arguments : NULL,
                                        .pids = pid_lists ? pids : NULL,
                                        .cgroup = cgroup,
                                        .output = output,
                                        .events = events,
                                        .frequency = (unsigned)frequency,
                                        .count = (uint64_t)count,
                                        .wall = wall,
                                        .seconds = MAX(seconds, 0),
                                        .every = MAX(every, 0)};
    struct ts_record_outcome outcome = {0};
    if (parse_capture(&request.capture, error) && parse_pids(pids, error) &&
        ts_record(&request, &outcome, error))
        return ts_exit_like(outcome.wait_status);
    return outcome.failure ? outcome.failure : TS_EXIT_OWN_FAILURE;
}

const struct ts_command ts_command_record = {
    .name = "record",
    .summary = "Sample a program's call stacks",
    .arguments =
        "(-p PID[,PID...] | -a | --cgroup PATH | --remote HOST:PORT --exe FILE | [--] COMMAND...)",
    .description =
        "Samples the call stacks of a command or of running processes, with all their threads "
        "and children.\nWrites truestack.pb.gz and the flame graph truestack.html, and "
        "exits as the command does.",
    .examples = "  # Profile a command\n"
                "  truestack record -- ffmpeg -i in.mp4 -c:v libx264 out.mp4\n"
                "  # Watch a running service for ten seconds, waiting threads included\n"
                "  truestack record -p 1234 -d 10 --wall\n"
                "  # See where pages are first touched, and who writes\n"
                "  truestack record -e page-faults,syscalls:sys_enter_write -- ./program\n"
                "  # Profile the whole machine, with a file for each minute\n"
                "  truestack record -a -F 99 --every 60 -o host.pb.gz\n"
                "  # Profile a microcontroller through OpenOCD\n"
                "  truestack record --remote localhost:3333 --exe app.elf -d 10\n",
    .options = options,
    .runs_program = true,
    .run = run,
};
