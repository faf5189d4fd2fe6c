#include "cli/command.h"

#include "process/launch.h"
#include "record/record.h"

static char *output, *event, *capture;
static int frequency = TS_DEFAULT_FREQUENCY, pid;
static gint64 count;
static double seconds = -1;
static gboolean wall;

static const GOptionEntry options[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output,
     "Write only this file, in the format of its ending", "FILE"},
    {"frequency", 'F', 0, G_OPTION_ARG_INT, &frequency,
     "Samples for each second of a thread's time (999)", "HZ"},
    {"pid", 'p', 0, G_OPTION_ARG_INT, &pid, "Attach to a running process, and leave it running",
     "PID"},
    {"duration", 'd', 0, G_OPTION_ARG_DOUBLE, &seconds, "Stop sampling after this long", "SECONDS"},
    {"wall", 0, 0, G_OPTION_ARG_NONE, &wall, "Sample waiting threads too", NULL},
    {"capture", 0, 0, G_OPTION_ARG_STRING, &capture,
     "Take stacks by copies, by stopping threads, or as each needs (auto)", "auto|copy|stop"},
    {"event", 'e', 0, G_OPTION_ARG_STRING, &event,
     "Sample a perf event, such as cycles, cache-misses or page-faults", "EVENT"},
    {"count", 'c', 0, G_OPTION_ARG_INT64, &count, "With -e, take a sample every N events", "N"},
    G_OPTION_ENTRY_NULL,
};

static bool parse_capture(enum ts_capture_mode *out, GError **error)
{
    static const char *const names[] = {
        [TS_CAPTURE_AUTO] = "auto", [TS_CAPTURE_COPY] = "copy", [TS_CAPTURE_STOP] = "stop"};
    for (*out = 0; *out < G_N_ELEMENTS(names); ++*out)
        if (!capture || g_str_equal(capture, names[*out]))
            return true;
    return ts_fail(error, "record: --capture takes auto, copy or stop, not \"%s\"", capture);
}

static bool check_usage(bool has_command, GError **error)
{
    if (has_command == (pid != 0) || pid < 0)
        return ts_fail(error, "record: give either a command to run or -p PID");
    if (frequency < 1 || frequency > TS_MAX_FREQUENCY)
        return ts_fail(error, "record: -F takes a rate from 1 to %d", TS_MAX_FREQUENCY);
    if (seconds != -1 && !(seconds > 0))
        return ts_fail(error, "record: -d takes a positive number of seconds");
    return count >= 0 || ts_fail(error, "record: -c takes a positive number of events");
}

static int run(int argument_count, char **arguments, GError **error)
{
    struct ts_record_options request = {.command = argument_count ? arguments : NULL,
                                        .pid = pid,
                                        .output = output,
                                        .event = event,
                                        .frequency = (unsigned)frequency,
                                        .count = (uint64_t)count,
                                        .wall = wall,
                                        .seconds = MAX(seconds, 0)};
    struct ts_record_outcome outcome = {0};
    if (check_usage(argument_count, error) && parse_capture(&request.capture, error) &&
        ts_record(&request, &outcome, error))
        return ts_exit_like(outcome.wait_status);
    return outcome.failure ? outcome.failure : TS_EXIT_OWN_FAILURE;
}

const struct ts_command ts_command_record = {
    .name = "record",
    .summary = "Sample a program's call stacks",
    .arguments = "(-p PID | [--] COMMAND...)",
    .description =
        "Samples the call stacks of a command or a running process, with all its threads "
        "and children.\nWrites truestack.pb.gz and the flame graph truestack.html, and "
        "exits as the command does.",
    .examples = "  # Profile a command\n"
                "  truestack record -- ffmpeg -i in.mp4 -c:v libx264 out.mp4\n"
                "  # Watch a running service for ten seconds, waiting threads included\n"
                "  truestack record -p 1234 -d 10 --wall\n"
                "  # See where pages are first touched\n"
                "  truestack record -e page-faults -o faults.html -- ./program\n",
    .options = options,
    .runs_program = true,
    .run = run,
};
