/* The options that `report` and `diff` share. */
#pragma once

#include "formats/formats.h"
#include "formats/read.h"
#include "profile/filter.h"
#include "profile/simplify.h"

extern struct ts_report_options {
    char *format, *output;
    struct ts_read_options read;
    struct ts_filters filters;
    struct ts_simplifications simplifications;
    struct ts_write_options write;
} ts_report_options;

/* Text is taken as a file name is, which keeps its bytes whatever the locale. */
// clang-format off
#define TS_REPORT_OPTION_ENTRIES(formats) \
    {"format", 'f', 0, G_OPTION_ARG_FILENAME, &ts_report_options.format, formats, "FORMAT"}, \
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &ts_report_options.output, \
     "Write to FILE, in the format of its ending", "FILE"}, \
    {"focus", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.filters.focus, \
     "Keep only stacks with this function: a name, or a regular expression", "FUNCTION"}, \
    {"ignore", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.filters.ignore, \
     "Drop stacks with this function", "FUNCTION"}, \
    {"thread", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.filters.threads, \
     "Keep only the threads with this id or name, or that match it", "THREAD"}, \
    {"process", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ts_report_options.filters.processes, \
     "Keep only the processes with this id or name, or whose command line matches it", "PROCESS"}, \
    {"time", 0, G_OPTION_FLAG_FILENAME, G_OPTION_ARG_CALLBACK, ts_parse_time_range, \
     "Keep only these seconds since the run began. Either may be left out", "FROM,TO"}, \
    {"min-percent", 0, 0, G_OPTION_ARG_CALLBACK, ts_parse_min_percent, \
     "Leave out functions that cost less", "PERCENT"}, \
    {"collapse-recursion", 0, 0, G_OPTION_ARG_NONE, \
     &ts_report_options.simplifications.collapse_recursion, \
     "Show each function once in a stack", NULL}, \
    {"no-inline", 0, 0, G_OPTION_ARG_NONE, &ts_report_options.simplifications.no_inline, \
     "Count inlined code for the function that holds it", NULL}, \
    {"event", 0, 0, G_OPTION_ARG_FILENAME, &ts_report_options.read.event, \
     "Show this one of the profile's events, and not the first", "NAME"}, \
    {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &ts_report_options.read.sysroot, \
     "Look for binaries and debug files under DIR", "DIR"}, \
    {"kallsyms", 0, 0, G_OPTION_ARG_FILENAME, &ts_report_options.read.kallsyms, \
     "Name a perf.data's kernel frames from this copy of /proc/kallsyms", "FILE"}
// clang-format on

/* Takes a number that is not negative, with or without "%". */
bool ts_parse_percent(const char *option, const char *text, double *out, GError **error);

gboolean ts_parse_min_percent(const char *option, const char *text, void *data, GError **error);

gboolean ts_parse_time_range(const char *option, const char *text, void *data, GError **error);

/* Opens the output, which must not be one of `inputs`, and checks the options that name paths. */
struct ts_output *ts_open_report(char *const *inputs, GError **error);

/* Prints a profile's notes on standard error. */
void ts_warn_of_caveats(const struct ts_profile *profile);
