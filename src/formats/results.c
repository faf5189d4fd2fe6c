#include "formats/results.h"

#include "formats/formats.h"
#include "formats/print.h"
#include "profile/naming.h"

enum { MAX_FILES = 3, SUMMARY_ROWS = 10 };

struct ts_results {
    struct result_file {
        char *path;
        const struct ts_format *format;
        struct ts_output *output;
    } files[MAX_FILES];
    unsigned count;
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
    bool stacks = parts & TS_RESULT_STACKS, graph = parts & TS_RESULT_GRAPH;
    bool opened = path ? add_file(results, path, stacks ? "pprof" : "callgrind", error)
                       : (!graph || add_file(results, "truestack.callgrind", NULL, error)) &&
                             (!stacks || add_file(results, "truestack.pb.gz", NULL, error)) &&
                             add_file(results, "truestack.html", NULL, error);
    return opened ? g_steal_pointer(&results) : NULL;
}

static char *summarize(const struct ts_profile *profile)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    struct ts_printer printer = ts_printer_of(profile, stderr);
    char *text;
    size_t size;
    printer.out = open_memstream(&text, &size);
    printer.brief = true;
    uint32_t with_cost = 0;
    while (with_cost < graph.count && graph.functions[graph.ranking[with_cost]].self)
        with_cost++;
    fputc('\n', printer.out);
    ts_print_overview(&printer);
    if (with_cost) {
        ts_print_functions(&printer, &graph, 0, MIN(with_cost, SUMMARY_ROWS));
        fputc('\n', printer.out);
    }
    fclose(printer.out);
    return text;
}

/* The summary is made first, since writing may convert the profile, and printed last, since a
 * closed standard error must not cost us the files. */
bool ts_results_write(struct ts_results *results, struct ts_profile *profile, const char *sysroot,
                      GError **error)
{
    struct ts_write_options options = TS_DEFAULT_WRITE_OPTIONS;
    options.sysroot = sysroot;
    ts_profile_name(profile, sysroot);
    g_autofree char *summary = summarize(profile);
    const struct result_file *files = results->files;
    unsigned written = 0;
    while (written < results->count &&
           ts_write_profile(profile, files[written].format, &options, files[written].output, error))
        written++;
    fputs(summary, stderr);
    for (unsigned i = 0; i < written; i++) {
        g_autofree char *path = ts_printable(files[i].output->path);
        fprintf(stderr, "Wrote %s\n", path);
    }
    return written == results->count;
}

bool ts_results_save(const struct ts_results *results, struct ts_profile *profile, GError **error)
{
    for (const struct result_file *file = results->files; file < results->files + results->count;
         file++) {
        /* A pipe or a device cannot take back what it was given. */
        if (!file->output->target)
            continue;
        g_autoptr(ts_output) output = ts_output_create(file->path, error);
        if (!output ||
            !ts_write_profile(profile, file->format, &TS_DEFAULT_WRITE_OPTIONS, output, error))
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
