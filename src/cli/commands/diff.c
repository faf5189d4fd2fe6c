#include "cli/command.h"
#include "cli/report_options.h"

#include <math.h>

static double limit_percent = INFINITY;

static gboolean parse_limit(const char *option, const char *text, void *data G_GNUC_UNUSED,
                            GError **error)
{
    return ts_parse_percent(option, text, &limit_percent, error);
}

static const GOptionEntry options[] = {
    TS_REPORT_OPTION_ENTRIES("text, json, folded, or the two-colour flame graphs html and svg"),
    {"fail-above", 0, 0, G_OPTION_ARG_CALLBACK, parse_limit,
     "Exit with 1 if the total cost grew by more than this", "PERCENT"},
    {0},
};

/* One file holds both sides as folded stacks with two counts. */
static struct ts_profile *read_side(char **paths, enum ts_side side, GError **error)
{
    struct ts_read_options how = ts_report_options.read;
    how.column = paths[TS_NEW] ? 0 : side + 1;
    return ts_read_profile(paths[how.column ? 0 : side], &how, error);
}

static bool compare(char **paths, struct ts_comparison *comparison, GError **error)
{
    const struct ts_report_options *chosen = &ts_report_options;
    const struct ts_format *format =
        ts_choose_format(chosen->format, chosen->output, "text", error);
    if (format && !format->write_difference)
        return ts_fail(error, "diff cannot write %s; use text, json, folded, html or svg",
                       format->name);
    g_autoptr(ts_output) output = format ? ts_open_report(paths, error) : NULL;
    g_autoptr(ts_profile) old = output ? read_side(paths, TS_OLD, error) : NULL;
    g_autoptr(ts_profile) new = old ? read_side(paths, TS_NEW, error) : NULL;
    if (!new)
        return false;
    struct ts_compare_options how = {chosen->read.event, chosen->filters, chosen->simplifications,
                                     .with_stacks = format->traits & TS_FORMAT_NEEDS_STACKS,
                                     .is_gate = isfinite(limit_percent)};
    if (!ts_compare((struct ts_profile *[]){old, new}, &how, comparison, error)) {
        g_prefix_error(error, "cannot compare %s and %s: ", paths[TS_OLD],
                       paths[paths[TS_NEW] ? TS_NEW : TS_OLD]);
        return false;
    }
    format->write_difference(comparison, MAX(chosen->write.min_percent, 0), output->stream);
    if (!(format->traits & TS_FORMAT_SHOWS_NOTES) || chosen->output)
        ts_warn_of_caveats(comparison->both);
    return ts_output_commit(output, error);
}

static int judge(const struct ts_comparison *comparison, GError **error)
{
    uint64_t old = comparison->totals[TS_OLD], new = comparison->totals[TS_NEW];
    double growth = ts_growth_percent(old, new),
           most = ts_growth_percent(old, new + comparison->unseen);
    if (growth > limit_percent) {
        (void)ts_fail(error, "the total cost grew by %.4g%%, which is above the limit of %g%%",
                      growth, limit_percent);
        return TS_EXIT_FINDING;
    }
    if (most <= limit_percent)
        return 0;
    (void)ts_fail(
        error,
        "the new profile has more lost samples or incomplete stacks than the old, so the cost "
        "may have grown by up to %.4g%%; \"truestack report\" on it gives the remedies",
        most);
    return TS_EXIT_BAD_INPUT;
}

static int run(int count, char **arguments, GError **error)
{
    g_auto(ts_comparison) comparison = {0};
    bool has_both =
        count == TS_SIDES || (count == 1 && g_file_test(*arguments, G_FILE_TEST_IS_REGULAR));
    if (!has_both)
        (void)ts_fail(error, "diff takes two profiles, the old and then the new");
    if (!has_both || !compare(arguments, &comparison, error))
        return TS_EXIT_BAD_INPUT;
    return judge(&comparison, error);
}

const struct ts_command ts_command_diff = {
    .name = "diff",
    .summary = "Compare two profiles",
    .arguments = "OLD NEW",
    .description =
        "Shows which functions cost more or less, matching them by name across rebuilds.\n"
        "One file of folded stacks with two counts a line may stand for both.",
    .examples = "  # What changed, as a flame graph in red and blue\n"
                "  truestack diff before.pb.gz after.pb.gz -o change.html\n"
                "  # In CI: fail if the parser runs over 2% more instructions\n"
                "  truestack diff main.callgrind branch.callgrind --focus parse --fail-above 2\n",
    .options = options,
    .run = run,
};
