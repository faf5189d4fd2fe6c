#include "formats/formats.h"

#include "base/progress.h"
#include "base/spool.h"
#include "formats/input.h"
#include "formats/perf_data.h"
#include "formats/writers.h"
#include "profile/convert.h"
#include "profile/filter.h"
#include "profile/merge.h"
#include "profile/naming.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAGIC_BYTES = 8, HEAD_BYTES = 1 << 16 };

enum { TABLE = TS_FORMAT_HIDES_SMALL | TS_FORMAT_SHOWS_NOTES };

static const struct ts_format formats[] = {
    {"text", {".txt", ".text"}, TABLE, 0, ts_write_text, ts_write_text_difference},
    {"tree", {".tree"}, TABLE | TS_FORMAT_NEEDS_STACKS, 0.1, ts_write_tree, NULL},
    {"graph", {".graph"}, TABLE, 0, ts_write_graph, NULL},
    {"annotate", {".annotate"}, TABLE, 1, ts_write_annotate, NULL},
    {"json", {".json"}, TS_FORMAT_HIDES_SMALL, 0, ts_write_json, ts_write_json_difference},
    {"folded",
     {".folded", ".collapsed"},
     TS_FORMAT_NEEDS_STACKS,
     0,
     ts_write_folded,
     ts_write_folded_difference},
    {"html", {".html", ".htm"}, TS_FORMAT_NEEDS_STACKS, 0, ts_write_html, ts_write_html_difference},
    {"svg", {".svg"}, TS_FORMAT_NEEDS_STACKS, 0, ts_write_svg, ts_write_svg_difference},
    {"dot", {".dot", ".gv"}, TS_FORMAT_HIDES_SMALL, 0.5, ts_write_dot, NULL},
    {"pprof",
     {".pb.gz", ".pprof"},
     TS_FORMAT_NEEDS_STACKS | TS_FORMAT_BINARY,
     0,
     ts_write_pprof,
     NULL},
    {"callgrind", {".callgrind"}, TS_FORMAT_NEEDS_GRAPH, 0, ts_write_callgrind, NULL},
};

static const struct ts_reader_format *const readers[] = {&ts_pprof_reader, &ts_callgrind_reader,
                                                         &ts_folded_reader};

static const struct ts_format *format_of_path(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (const struct ts_format *format = formats; format < formats + G_N_ELEMENTS(formats);
         format++)
        for (const char *const *ending = format->endings; *ending; ending++)
            if (g_str_has_suffix(lower, *ending))
                return format;
    /* The name that KCachegrind looks for. */
    return g_str_has_prefix(name, "callgrind.out") ? ts_choose_format("callgrind", NULL, NULL, NULL)
                                                   : NULL;
}

const struct ts_format *ts_choose_format(const char *name, const char *path, const char *otherwise,
                                         GError **error)
{
    const struct ts_format *by_ending = path && !name ? format_of_path(path) : NULL;
    if (by_ending)
        return by_ending;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_str_equal(formats[i].name, name ? name : otherwise))
            return &formats[i];
        g_string_append_printf(names, "%s%s", i ? ", " : "", formats[i].name);
    }
    (void)ts_fail(error, "there is no format \"%s\"; use one of %s", name, names->str);
    return NULL;
}

bool ts_write_profile(struct ts_profile *profile, const struct ts_format *format,
                      const struct ts_write_options *options, struct ts_output *output,
                      GError **error)
{
    struct ts_write_options settled = *options;
    if (settled.min_percent < 0)
        settled.min_percent = format->min_percent;
    if (settled.min_percent > 0 && !(format->traits & TS_FORMAT_HIDES_SMALL))
        ts_profile_hide_small(profile, settled.min_percent);
    if (format->traits & TS_FORMAT_NEEDS_STACKS && !ts_profile_has_stacks(profile) &&
        ts_profile_has_graph(profile))
        ts_profile_estimate_stacks(profile);
    if (format->traits & TS_FORMAT_NEEDS_GRAPH && !ts_profile_has_graph(profile) &&
        ts_profile_has_stacks(profile))
        ts_profile_reduce_to_graph(profile);
    bool written = format->write(profile, &settled, output->stream, error);
    ts_progress_clear();
    if (!written)
        g_prefix_error(error, "cannot write to %s: ", output->path);
    return written && ts_output_commit(output, error);
}

struct ts_profile *ts_read_descriptor(int descriptor, const char *path,
                                      const struct ts_reader_format *format,
                                      const struct ts_read_options *options, GError **error)
{
    struct ts_input input;
    ts_input_init(&input, descriptor, path, options);
    size_t size = ts_input_fill(&input, HEAD_BYTES);
    for (size_t i = 0; i < G_N_ELEMENTS(readers) && !format; i++)
        if (readers[i]->recognize(input.at, size))
            format = readers[i];
    g_autoptr(ts_profile) profile = ts_profile_create("samples");
    if (!size)
        ts_input_fail(&input, "it is empty");
    else if (ts_perf_data_recognize(input.at, size))
        ts_input_fail(&input, "it is a gzipped perf.data; pipe it through zcat and read \"-\"");
    else if (!format)
        ts_input_fail(&input, "it is not a profile that truestack reads: pprof, Callgrind, "
                              "perf.data, or folded stacks such as \"main;work 42\"");
    else
        format->read(&input, profile);
    if (input.error) {
        g_propagate_error(error, g_steal_pointer(&input.error));
        g_clear_pointer(&profile, ts_profile_destroy);
    }
    ts_input_deinit(&input);
    return g_steal_pointer(&profile);
}

static ssize_t read_fully(int descriptor, char *buffer, size_t size)
{
    size_t done = 0;
    for (ssize_t got = 1; got && done < size; done += (size_t)got)
        if ((got = TEMP_FAILURE_RETRY(read(descriptor, buffer + done, size - done))) < 0)
            return -1;
    return (ssize_t)done;
}

static struct ts_profile *read_opened(int descriptor, const char *path,
                                      const struct ts_read_options *options, GError **error)
{
    struct stat status;
    if (!fstat(descriptor, &status) && S_ISCHR(status.st_mode)) {
        (void)ts_fail(error, "%s is a device; name a profile, or pipe one in", path);
        return NULL;
    }
    char head[MAGIC_BYTES];
    ssize_t size = read_fully(descriptor, head, sizeof head);
    if (size < 0) {
        ts_set_errno_error(error, "cannot read %s", path);
        return NULL;
    }
    if (ts_perf_data_recognize(head, (size_t)size))
        return ts_perf_data_read(descriptor, head, (size_t)size, path, options, error);
    /* A pprof file is read twice. */
    int copy = ts_spool(descriptor, head, (size_t)size, TS_MAX_INFLATED_BYTES, path, error);
    struct ts_profile *profile =
        copy < 0 ? NULL : ts_read_descriptor(copy, path, NULL, options, error);
    if (profile)
        ts_profile_name(profile, options->sysroot);
    if (profile && options->sysroot)
        ts_profile_rename(profile, options->sysroot);
    return profile;
}

struct ts_profile *ts_read_profile(const char *path, const struct ts_read_options *options,
                                   GError **error)
{
    bool standard = g_str_equal(path, "-");
    int descriptor = standard ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) {
        ts_set_errno_error(error, "cannot read %s", path);
        return NULL;
    }
    struct ts_profile *profile =
        read_opened(descriptor, standard ? "standard input" : path, options, error);
    close(descriptor);
    ts_progress_clear();
    return profile;
}

struct ts_profile *ts_read_profiles(char *const *paths, const struct ts_read_options *options,
                                    GError **error)
{
    g_autoptr(ts_profile) merged = ts_read_profile(paths[0], options, error);
    for (char *const *path = paths + 1; merged && *path; path++) {
        g_autoptr(ts_profile) next = ts_read_profile(*path, options, error);
        if (!next)
            return NULL;
        if (!ts_profile_merge(merged, next, error)) {
            g_prefix_error(error, "cannot merge %s and %s: ", paths[0], *path);
            return NULL;
        }
    }
    return g_steal_pointer(&merged);
}
