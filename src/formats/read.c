#include "formats/read.h"

#include "base/progress.h"
#include "base/spool.h"
#include "formats/perf_data.h"
#include "formats/readers.h"
#include "profile/merge.h"
#include "profile/naming.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAGIC_BYTES = 8, HEAD_BYTES = 1 << 16 };

static const struct ts_reader_format *const readers[] = {&ts_pprof_reader, &ts_callgrind_reader,
                                                         &ts_perf_script_reader, &ts_folded_reader};

#define USE_PPROF "\"pprof -proto PROGRAM FILE > profile.pb.gz\" converts it"

/* Files that people bring, and that we do not read. Each pattern is for the first bytes. */
static const struct {
    const char *pattern, *what, *remedy;
} other_formats[] = {
    {"\\0{4}\\x03\\0{7}|\\0{8}\\x03\\0{15}|\\0{7}\\x03\\0{4}|\\0{15}\\x03\\0{8}",
     "a gperftools CPU profile", USE_PPROF},
    {"heap profile: ", "a gperftools heap profile", USE_PPROF},
    {"FLR\\0", "a Java Flight Recorder (JFR) file",
     "async-profiler's \"jfrconv -o collapsed FILE out.folded\" converts it"},
    {"\\xff\\xfe|\\xfe\\xff|([\\t\\n\\r -~]\\0){6}|(\\0[\\t\\n\\r -~]){6}", "UTF-16 text",
     "\"iconv -f UTF-16 -t UTF-8 FILE | truestack report -\" reads it"},
    {"gmon[\\0\\x01]", "gprof's gmon.out", "\"truestack trace -- PROGRAM\" counts the same calls"},
    {"SIMPLEPERF", "simpleperf's protobuf output", "give its perf.data"},
    {"\\x7fELF", "a program or core file",
     "profile a program with \"truestack record -- PROGRAM\", or read a core with \"truestack "
     "stack\""},
    {"\\x28\\xb5\\x2f\\xfd", "compressed with zstd",
     "\"zstdcat FILE | truestack report -\" reads it"},
    {"\\xfd7zXZ\\0", "compressed with xz", "\"xzcat FILE | truestack report -\" reads it"},
    {"BZh[1-9]1AY", "compressed with bzip2", "\"bzcat FILE | truestack report -\" reads it"},
    {"PK\\x03\\x04", "a zip archive", "unzip it"},
    {"(?i)\\s*<(!doctype |\\?xml |html>|svg )", "a page or picture",
     "give the profile that it was made from"},
    {"\\s*(\\[\\s*)?\\{\\s*\"[^\"\\n]*\"\\s*:", "JSON",
     "give a pprof file, or export it as folded stacks"},
    {"desc: .*\\ncmd: .*\\ntime_unit: ", "Massif's output", "ms_print shows it"},
};

static bool refuse_other_format(struct ts_input *input, size_t size)
{
    enum { TELLING_BYTES = 1024 };
    for (size_t i = 0; i < G_N_ELEMENTS(other_formats); i++) {
        g_autoptr(GRegex) regex =
            g_regex_new(other_formats[i].pattern, G_REGEX_RAW | G_REGEX_ANCHORED, 0, NULL);
        if (g_regex_match_full(regex, input->at, (gssize)MIN(size, TELLING_BYTES), 0, 0, NULL,
                               NULL))
            return !ts_input_fail(input, "it is %s, not a profile that truestack reads; %s",
                                  other_formats[i].what, other_formats[i].remedy);
    }
    return false;
}

static const struct ts_reader_format *recognize(struct ts_input *input)
{
    size_t size = ts_input_fill(input, HEAD_BYTES);
    if (!size)
        ts_input_fail(input, "it is empty");
    else if (ts_perf_data_recognize(input->at, size))
        ts_input_fail(input, "it is a gzipped perf.data; pipe it through zcat and read \"-\"");
    if (input->error || refuse_other_format(input, size))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(readers); i++)
        if (readers[i]->recognize(input->at, size))
            return readers[i];
    ts_input_fail(input, "it is not a profile that truestack reads: pprof, Callgrind, perf.data, "
                         "the text of perf script, or folded stacks such as \"main;work 42\"");
    return NULL;
}

struct ts_profile *ts_read_descriptor(int descriptor, const char *path,
                                      const struct ts_reader_format *format,
                                      const struct ts_read_options *options, GError **error)
{
    struct ts_input input;
    ts_input_init(&input, descriptor, path, options);
    g_autoptr(ts_profile) profile = ts_profile_create();
    if (!format)
        format = recognize(&input);
    if (format)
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
    if (!options->column && ts_perf_data_recognize(head, (size_t)size))
        return ts_perf_data_read(descriptor, head, (size_t)size, path, options, error);
    /* A pprof file is read twice. */
    int copy = ts_spool(descriptor, head, (size_t)size, TS_MAX_INFLATED_BYTES, path, error);
    struct ts_profile *profile =
        copy < 0 ? NULL
                 : ts_read_descriptor(copy, path, options->column ? &ts_folded_reader : NULL,
                                      options, error);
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
    g_autofree char *file = standard ? g_strdup("standard input") : ts_perf_data_path(path);
    int descriptor = standard ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) {
        ts_set_errno_error(error, "cannot read %s", path);
        return NULL;
    }
    struct ts_profile *profile = read_opened(descriptor, file, options, error);
    close(descriptor);
    ts_progress_clear();
    return profile;
}

/* By halves, since each merge takes some time for all that is merged already. */
static struct ts_profile *read_merged(char *const *paths, size_t count,
                                      const struct ts_read_options *options, GError **error)
{
    if (count == 1)
        return ts_read_profile(*paths, options, error);
    size_t half = (count + 1) / 2;
    g_autoptr(ts_profile) first = read_merged(paths, half, options, error);
    g_autoptr(ts_profile) second =
        first ? read_merged(paths + half, count - half, options, error) : NULL;
    if (!second)
        return NULL;
    if (ts_profile_merge(first, second, error))
        return g_steal_pointer(&first);
    g_prefix_error(error, "cannot merge %s and %s: ", paths[0], paths[half]);
    return NULL;
}

struct ts_profile *ts_read_profiles(char *const *paths, const struct ts_read_options *options,
                                    GError **error)
{
    return read_merged(paths, g_strv_length((char **)paths), options, error);
}
