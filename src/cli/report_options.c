#include "cli/report_options.h"

#include "base/output.h"
#include "cli/command.h"
#include "formats/print.h"

#include <math.h>
#include <unistd.h>

struct ts_report_options ts_report_options = {.write.min_percent = -1};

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

/* GLib ends the program with an error of this level when it cannot allocate. */
static void exit_for_lack_of_memory(const char *domain G_GNUC_UNUSED,
                                    GLogLevelFlags level G_GNUC_UNUSED, const char *message,
                                    void *data G_GNUC_UNUSED)
{
    fprintf(stderr, "truestack: the profile is too large for this machine (%s)\n", message);
    _exit(TS_EXIT_BAD_INPUT);
}

struct ts_output *ts_open_report(char *const *inputs, GError **error)
{
    g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, exit_for_lack_of_memory, NULL);
    ts_report_options.write.sysroot = ts_report_options.read.sysroot;
    return check_paths(inputs, error) ? ts_output_create(ts_report_options.output, error) : NULL;
}

void ts_warn_of_caveats(const struct ts_profile *profile)
{
    g_autoptr(GPtrArray) caveats = ts_caveats(profile);
    for (unsigned i = 0; i < caveats->len; i++)
        ts_warn("%s", (const char *)caveats->pdata[i]);
}
