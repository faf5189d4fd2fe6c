#include "cli/report_options.h"

#include "base/output.h"
#include "cli/command.h"
#include "formats/print.h"

#include <math.h>

struct ts_report_options ts_report_options = {.write = TS_WRITE_DEFAULTS};

bool ts_parse_percent(const char *option, const char *text, double *out, GError **error)
{
    char *end;
    *out = g_ascii_strtod(text, &end);
    return (end != text && !end[*end == '%'] && isfinite(*out) && *out >= 0) ||
           ts_fail(error, "%s takes a percentage such as 0.5, not \"%s\"", option, text);
}

gboolean ts_parse_min_percent(const char *option, const char *text, void *data G_GNUC_UNUSED,
                              GError **error)
{
    double *percent = &ts_report_options.write.min_percent;
    return ts_parse_percent(option, text, percent, error) &&
           (*percent <= 100 || ts_fail(error, "%s is at most 100", option));
}

/* An empty text leaves `out` as it is. */
static bool parse_seconds(const char *text, uint64_t *out)
{
    char *end;
    double seconds = g_ascii_strtod(text, &end);
    if (end != text && seconds >= 0)
        *out = (uint64_t)MIN(round(seconds * 1e9), (double)TS_MAX_TOTAL);
    return !*end && seconds >= 0;
}

gboolean ts_parse_time_range(const char *option, const char *text, void *data G_GNUC_UNUSED,
                             GError **error)
{
    struct ts_time_range *range = &ts_report_options.filters.time;
    g_free(range->text);
    *range = (struct ts_time_range){g_strdup(text), 0, UINT64_MAX};
    g_auto(GStrv) ends = g_strsplit(text, ",", 0);
    return (g_strv_length(ends) == 2 && parse_seconds(g_strstrip(ends[0]), &range->from_ns) &&
            parse_seconds(g_strstrip(ends[1]), &range->to_ns) && range->from_ns < range->to_ns) ||
           ts_fail(error,
                   "%s takes the seconds of a start and a later end, such as 1.5,2, not \"%s\"",
                   option, text);
}

static bool check_paths(char *const *inputs, GError **error)
{
    const char *output = ts_report_options.output, *sysroot = ts_report_options.read.sysroot;
    for (; output && *inputs; inputs++)
        if (ts_output_would_replace(output, *inputs))
            return ts_fail(error, "%s is an input, and would be lost; give -o another name",
                           output);
    return !sysroot || g_file_test(sysroot, G_FILE_TEST_IS_DIR) ||
           ts_fail(error, "--sysroot takes a folder, and %s is not one", sysroot);
}

struct ts_output *ts_open_report(char *const *inputs, GError **error)
{
    ts_report_options.write.sysroot = ts_report_options.read.sysroot;
    return check_paths(inputs, error) ? ts_output_create(ts_report_options.output, error) : NULL;
}

void ts_warn_of_caveats(const struct ts_profile *profile)
{
    g_autoptr(GPtrArray) caveats = ts_caveats(profile);
    for (unsigned i = 0; i < caveats->len; i++)
        ts_warn("%s", (const char *)caveats->pdata[i]);
}
