#include "formats/results.h"

#include "formats/companion.h"
#include "formats/formats.h"
#include "formats/summary.h"
#include "profile/naming.h"

enum { MAX_FILES = 3, MOST_NODES_FOR_UPDATED_PAGE = 250 * 1000 };

struct ts_results {
    struct result_file {
        char *path;
        const struct ts_format *format;
        struct ts_output *output;
    } files[MAX_FILES];
    unsigned count;
    FILE *log;
};

static bool add_file(struct ts_results *results, const char *path, const char *otherwise,
                     GError **error)
{
    struct result_file *file = &results->files[results->count++];
    file->path = g_strdup(path);
    file->format = ts_choose_format(NULL, path, otherwise, error);
    file->output = ts_output_create(path, error);
    return file->output;
}

struct ts_results *ts_results_create(const char *path, unsigned parts, GError **error)
{
    g_autoptr(ts_results) results = g_new0(struct ts_results, 1);
    results->log = stderr;
    bool stacks = parts & TS_RESULT_STACKS, graph = parts & TS_RESULT_GRAPH;
    bool opened = path ? add_file(results, path, stacks ? "pprof" : "callgrind", error)
                       : (!graph || add_file(results, "truestack.callgrind", NULL, error)) &&
                             (!stacks || add_file(results, "truestack.pb.gz", NULL, error)) &&
                             add_file(results, "truestack.html", NULL, error);
    return opened ? g_steal_pointer(&results) : NULL;
}

void ts_results_set_log(struct ts_results *results, FILE *log)
{
    results->log = log;
}

bool ts_check_not_program(const char *output, const char *program, GError **error)
{
    g_autofree char *path = g_find_program_in_path(program);
    return !ts_output_would_replace(output, path ? path : program) ||
           ts_fail(
               error,
               "%s is the program that is being profiled, and would be lost; give -o another name",
               output);
}

bool ts_results_check_program(const struct ts_results *results, const char *program, GError **error)
{
    for (unsigned i = 0; i < results->count; i++)
        if (!ts_check_not_program(results->files[i].path, program, error))
            return false;
    return true;
}

static void say_written(const struct result_file *file, FILE *log)
{
    g_autofree char *path = ts_printable(file->output->path);
    fprintf(log, "Wrote %s\n", path);
    if (file->format->write != ts_write_html || !file->output->target)
        return;
    g_autofree char *companion = ts_companion_path(file->path),
                    *printable = ts_printable(companion);
    if (g_file_test(companion, G_FILE_TEST_EXISTS))
        fprintf(log, "Wrote %s, the page's source text, which only you may read\n", printable);
}

/* The summary is made first, since writing may convert the profile, and printed last, since a
 * closed standard error must not cost us the files. */
bool ts_results_write(struct ts_results *results, struct ts_profile *profile, const char *sysroot,
                      GError **error)
{
    struct ts_write_options options = TS_DEFAULT_WRITE_OPTIONS;
    options.sysroot = sysroot;
    ts_profile_name_and_keep_binaries(profile, sysroot);
    g_autofree char *summary = results->log ? ts_summary_of(profile, results->log) : NULL;
    const struct result_file *files = results->files;
    unsigned written = 0;
    while (written < results->count &&
           ts_write_profile(profile, files[written].format, &options, files[written].output, error))
        written++;
    if (summary)
        fputs(summary, results->log);
    for (unsigned i = 0; summary && i < written; i++)
        say_written(&files[i], results->log);
    return written == results->count;
}

bool ts_results_save(const struct ts_results *results, struct ts_profile *profile, GError **error)
{
    struct ts_write_options options = TS_DEFAULT_WRITE_OPTIONS;
    options.no_source = true;
    for (const struct result_file *file = results->files; file < results->files + results->count;
         file++) {
        /* A pipe or a device cannot take back what it was given. */
        if (!file->output->target)
            continue;
        /* A large page takes more memory than a recorder can spare while it runs. */
        if (file->format->write == ts_write_html && results->count > 1 &&
            profile->nodes.count > MOST_NODES_FOR_UPDATED_PAGE)
            continue;
        g_autoptr(ts_output) output = ts_output_create(file->path, error);
        if (!output || !ts_write_profile(profile, file->format, &options, output, error))
            return false;
    }
    return true;
}

void ts_results_destroy(struct ts_results *results)
{
    for (unsigned i = 0; results && i < results->count; i++) {
        ts_output_destroy(results->files[i].output);
        g_free(results->files[i].path);
    }
    g_free(results);
}
