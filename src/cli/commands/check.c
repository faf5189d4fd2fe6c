#include "audit/finding_output.h"
#include "base/parallel.h"
#include "cli/command.h"

static gboolean as_json;

/* Of one file or member of an archive, and then of them all. */
struct check_report {
    struct ts_check_counts counts;
    size_t findings, fixable;
    char *text;
    GError *error;
};

struct check_run {
    GPtrArray *binaries;
    bool shares_threads; /* Among the binaries, and not within each. */
    struct check_report total;
    bool has_failed;
};

static void *check_binary(void *context, void *state G_GNUC_UNUSED, size_t index)
{
    const struct check_run *run = context;
    struct check_report *report = g_new0(struct check_report, 1);
    g_autoptr(ts_subject) subject = ts_subject_create(run->binaries->pdata[index]);
    subject->single_threaded = run->shares_threads;
    g_autoptr(GArray) findings = ts_check(subject, &report->counts);
    if (!ts_subject_check_whole(subject, &report->error))
        return report;
    FILE *out = ts_memory_stream(&report->text);
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        fputs(as_json ? ",\n  " : "", out);
        (as_json ? ts_finding_print_json : ts_finding_print)(subject, finding, out);
        report->fixable += finding->kind != TS_FINDING_ABI;
    }
    fclose(out);
    report->findings = findings->len;
    return report;
}

static void print_report(void *context, size_t index G_GNUC_UNUSED, void *result)
{
    struct check_run *run = context;
    g_autofree struct check_report *report = result;
    if (report->error) {
        ts_warn("%s", report->error->message);
        g_error_free(report->error);
        run->has_failed = true;
        return;
    }
    if (as_json && report->findings && !run->total.findings)
        report->text[0] = '[';
    fputs(report->text, stdout);
    free(report->text);
    ts_check_counts_add(&run->total.counts, &report->counts);
    run->total.findings += report->findings;
    run->total.fixable += report->fixable;
}

/* Opens files until there are enough to keep the threads busy. Returns how many it tried. */
static int open_some(struct check_run *run, int count, char **paths)
{
    enum { ENOUGH = 256 };
    int tried = 0;
    while (tried < count && run->binaries->len < ENOUGH) {
        g_autoptr(GError) failure = NULL;
        GPtrArray *opened = ts_binary_open_all(paths[tried++], NULL, &failure);
        if (opened)
            g_ptr_array_extend_and_steal(run->binaries, opened);
        else
            ts_warn("%s", failure->message);
        run->has_failed |= !opened;
    }
    return tried;
}

static int run(int count, char **arguments, GError **error)
{
    if (!count) {
        (void)ts_fail(error, "check: name an executable, a library or an object file");
        return TS_EXIT_BAD_INPUT;
    }
    g_autoptr(GPtrArray) binaries =
        g_ptr_array_new_with_free_func((GDestroyNotify)ts_binary_destroy);
    struct check_run check = {.binaries = binaries};
    for (int done = 0; done < count; g_ptr_array_set_size(binaries, 0)) {
        done += open_some(&check, count - done, arguments + done);
        unsigned threads = ts_threads_among(binaries->len);
        check.shares_threads = threads > 1;
        ts_run_jobs(&(struct ts_jobs){&check, binaries->len, 1, threads, .run = check_binary,
                                      .take = print_report});
    }
    const struct check_report *total = &check.total;
    if (check.has_failed && !total->counts.functions)
        return TS_EXIT_BAD_INPUT;
    if (as_json)
        puts(total->findings ? "\n]" : "[]");
    fflush(stdout);
    ts_check_counts_print(&total->counts, total->findings, total->fixable, stderr);
    return check.has_failed ? TS_EXIT_BAD_INPUT : total->findings ? TS_EXIT_FINDING : 0;
}

const struct ts_command ts_command_check = {
    .name = "check",
    .summary = "Find missing and wrong unwind tables, .type and .size, and breaches of the ABI",
    .arguments = "FILE...",
    .description =
        "Compares the unwind tables and symbols of executables, libraries, objects, archives\n"
        "and kernel modules with their code, at every instruction. Also finds exported functions\n"
        "that change a callee-saved register or call with a misaligned stack. Exits 1 on a "
        "finding.",
    .examples = "  # Guard a project's assembly; -g gives the findings their source lines\n"
                "  cc -g -c filter.S && truestack check filter.o\n"
                "  # For a script\n"
                "  truestack check --json libcodec.a\n",
    .options =
        (const GOptionEntry[]){
            {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Write the findings as JSON", NULL}, {0}},
    .run = run,
};
