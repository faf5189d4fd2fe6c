#include "cli/command.h"
#include "cli/report_options.h"
#include "profile/units.h"

#include <sys/stat.h>
#include <unistd.h>

/* The index of `text` in `words`, which ends with NULL. -1 if it is none of them. */
static int parse_word(const char *option, const char *text, const char *const *words,
                      GError **error)
{
    for (int i = 0; words[i]; i++)
        if (g_str_equal(words[i], text))
            return i;
    g_autofree char *list = g_strjoinv(", ", (char **)words);
    (void)ts_fail(error, "%s takes one of %s, not \"%s\"", option, list, text);
    return -1;
}

static gboolean parse_by(const char *option, const char *text, void *data G_GNUC_UNUSED,
                         GError **error)
{
    int index = parse_word(option, text, ts_grouping_names, error);
    ts_report_options.write.by = MAX(index, 0);
    return index >= 0;
}

static gboolean parse_sort(const char *option, const char *text, void *data G_GNUC_UNUSED,
                           GError **error)
{
    int index =
        parse_word(option, text, (const char *[]){"self", "inclusive", "calls", NULL}, error);
    ts_report_options.write.sort = TS_SORT_SELF + index;
    return index >= 0;
}

static gboolean parse_top(const char *option, const char *text, void *data G_GNUC_UNUSED,
                          GError **error)
{
    uint64_t count = 0;
    g_ascii_string_to_unsigned(text, 10, 1, UINT32_MAX, &count, NULL);
    ts_report_options.write.top = count;
    return count ||
           ts_fail(error, "%s takes a number of rows such as 20, not \"%s\"", option, text);
}

static const GOptionEntry options[] = {
    TS_REPORT_OPTION_ENTRIES(
        "text, tree, graph, annotate, json, folded, html, svg, dot, pprof or callgrind"),
    {"by", 0, 0, G_OPTION_ARG_CALLBACK, parse_by,
     "A row for each function, line, file, module, thread, process or program (text, json)",
     "WHAT"},
    {"sort", 0, 0, G_OPTION_ARG_CALLBACK, parse_sort,
     "Order rows by self, inclusive or calls (text, graph, json)", "COLUMN"},
    {"top", 0, 0, G_OPTION_ARG_CALLBACK, parse_top,
     "Show only the first N rows (text, tree, graph, json, dot)", "N"},
    {"full-names", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.full_names,
     "Keep the template arguments of long names (text, tree, graph)", NULL},
    {"threads", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.threads,
     "Start each stack with its thread (folded, tree, svg)", NULL},
    {"marks", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.marks,
     "Mark kernel, inlined, tail-calling and JIT frames (folded)", NULL},
    {"source", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.write.source_folders,
     "Also look for source files in DIR (html, annotate)", "DIR"},
    {"embed-source", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.write.embed_source,
     "Put source and instruction text in the page, and not in a file beside it (html)", NULL},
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

static bool check_format(const struct ts_format *format, const struct ts_write_options *how,
                         GError **error)
{
    const char *unheeded = how->by && !(format->traits & TS_FORMAT_GROUPS)    ? "--by"
                           : how->sort && !(format->traits & TS_FORMAT_SORTS) ? "--sort"
                           : how->top && !(format->traits & TS_FORMAT_TOP)    ? "--top"
                                                                              : NULL;
    if (unheeded)
        return ts_fail(error, "%s does not apply to %s; use it with -f text or -f json", unheeded,
                       format->name);
    if (how->by && how->sort == TS_SORT_CALLS)
        return ts_fail(error, "only functions have calls; leave out --by, or --sort");
    return !(how->embed_source && how->no_source) ||
           ts_fail(error, "give either --embed-source or --no-source");
}

static bool check_profile(const struct ts_profile *profile, const struct ts_write_options *how,
                          GError **error)
{
    bool exact = ts_profile_has_graph(profile);
    if (how->sort == TS_SORT_CALLS && (!exact || profile->run.calls_unknown))
        return ts_fail(error, "samples do not count calls; \"truestack trace -- COMMAND\" does");
    if (how->by >= TS_GROUP_THREAD && exact && !ts_graph_has_threads(profile))
        return ts_fail(
            error, "this call graph does not tell threads or processes apart; \"truestack trace "
                   "--stacks\" saves a profile that does");
    return true;
}

static struct ts_profile *read_part(char **inputs, GError **error)
{
    const struct ts_report_options *chosen = &ts_report_options;
    g_autoptr(ts_profile) profile = ts_read_profiles(inputs, &chosen->read, error);
    if (!profile)
        return NULL;
    ts_prepare_metrics(profile);
    if (!ts_profile_show(profile, chosen->read.event, error) ||
        !check_profile(profile, &chosen->write, error) ||
        !ts_profile_filter(profile, &chosen->filters, error)) {
        g_prefix_error(error, "%s: ", inputs[1] ? "the merged profile" : inputs[0]);
        return NULL;
    }
    ts_profile_simplify(profile, chosen->simplifications);
    return g_steal_pointer(&profile);
}

static bool report(char **inputs, GError **error)
{
    struct ts_report_options *chosen = &ts_report_options;
    const struct ts_format *format =
        ts_choose_format(chosen->format, chosen->output, "text", error);
    g_autoptr(ts_output) output = format && check_format(format, &chosen->write, error)
                                      ? ts_open_report(inputs, error)
                                      : NULL;
    if (!output)
        return false;
    if (format->traits & TS_FORMAT_BINARY && isatty(fileno(output->stream)))
        return ts_fail(error, "%s is not text; name a file for it with -o", format->name);
    struct ts_write_options how = chosen->write;
    how.input_paths = inputs;
    how.focus = chosen->filters.focus;
    g_autoptr(ts_profile) profile = read_part(inputs, error);
    if (!profile || !ts_write_profile(profile, format, &how, output, error))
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
    .description = "Reads pprof, Callgrind, perf.data, perf script or folded files, and merges "
                   "them into one\nreport. "
                   "\"-\" is standard input. With no FILE it reads the latest of truestack.pb.gz,\n"
                   "truestack.callgrind and perf.data.",
    .examples = "  # The hottest functions of the last recording\n"
                "  truestack report\n"
                "  # A page to send to a colleague, from another machine's perf.data\n"
                "  truestack report perf.data --sysroot ./rootfs -o profile.html\n"
                "  # The ten costliest lines between 2 and 2.5 seconds into the run\n"
                "  truestack report --time 2,2.5 --by line --top 10\n"
                "  # Source lines and instructions of what runs under one function\n"
                "  truestack report -f annotate --focus parse_header\n",
    .options = options,
    .run = run,
};
