#include "cli/command.h"
#include "cli/report_options.h"

#include <sys/stat.h>
#include <unistd.h>

static const GOptionEntry options[] = {
    TS_REPORT_OPTION_ENTRIES(
        "text, tree, graph, annotate, json, folded, html, svg, dot, pprof or callgrind"),
    {"threads", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.threads,
     "Start each stack with its thread (folded, tree, svg)", NULL},
    {"marks", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.marks,
     "Mark kernel, inlined, tail-calling and JIT frames (folded)", NULL},
    {"source", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.write.source_folders,
     "Also look for source files in DIR (html, annotate)", "DIR"},
    {"no-source", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.no_source,
     "Show no source text (html, annotate)", NULL},
    {0},
};

/* The latest of the files that record, trace and perf write by default. */
static const char *default_input(GError **error)
{
    static const char *const names[] = {"truestack.pb.gz", "truestack.callgrind", "perf.data"};
    const char *latest = NULL;
    struct timespec best = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct stat status;
        if (!stat(names[i], &status) &&
            (!latest || status.st_mtim.tv_sec > best.tv_sec ||
             (status.st_mtim.tv_sec == best.tv_sec && status.st_mtim.tv_nsec > best.tv_nsec))) {
            latest = names[i];
            best = status.st_mtim;
        }
    }
    if (!latest)
        (void)ts_fail(error, "there is no truestack.pb.gz, truestack.callgrind or perf.data here; "
                             "name a profile, or make one with \"truestack record -- COMMAND\"");
    return latest;
}

static bool report(char **inputs, GError **error)
{
    struct ts_report_options *chosen = &ts_report_options;
    const struct ts_format *format =
        ts_choose_format(chosen->format, chosen->output, "text", error);
    g_autoptr(ts_output) output = format ? ts_open_report(inputs, error) : NULL;
    if (!output)
        return false;
    if (format->traits & TS_FORMAT_BINARY && isatty(fileno(output->stream)))
        return ts_fail(error, "%s is not text; name a file for it with -o", format->name);
    struct ts_write_options how = chosen->write;
    how.input_paths = inputs;
    g_autoptr(ts_profile) profile = ts_read_profiles(inputs, &chosen->read, error);
    if (!profile || !ts_profile_filter(profile, &chosen->filters, error) ||
        !ts_write_profile(profile, format, &how, output, error))
        return false;
    if (!(format->traits & TS_FORMAT_SHOWS_NOTES) || chosen->output)
        ts_warn_of_caveats(profile);
    return true;
}

static int run(int count, char **arguments, GError **error)
{
    char *fallback[] = {count ? NULL : (char *)default_input(error), NULL};
    return (count || fallback[0]) && report(count ? arguments : fallback, error)
               ? 0
               : TS_EXIT_BAD_INPUT;
}

const struct ts_command ts_command_report = {
    .name = "report",
    .summary = "Show or convert profiles",
    .arguments = "[FILE...]",
    .description =
        "Reads pprof, Callgrind, perf.data or folded files, merges them, and writes one report.\n"
        "\"-\" is standard input. With no FILE it reads the latest of truestack.pb.gz,\n"
        "truestack.callgrind and perf.data.",
    .examples = "  # The hottest functions of the last recording\n"
                "  truestack report\n"
                "  # A page to send to a colleague, from another machine's perf.data\n"
                "  truestack report perf.data --sysroot ./rootfs -o profile.html\n"
                "  # Source lines and instructions of what runs under one function\n"
                "  truestack report -f annotate --focus parse_header\n",
    .options = options,
    .run = run,
};
