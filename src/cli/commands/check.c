#include "audit/findings.h"
#include "cli/command.h"

static gboolean as_json;

/* Prints the findings, or appends them to `json` if that is not NULL. Returns how many. */
static size_t check_binary(const struct ts_binary *binary, struct ts_check_counts *counts,
                           json_t *json, GError **error)
{
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    g_autoptr(GArray) findings = ts_check(subject, counts);
    if (!ts_subject_check_whole(subject, error))
        return 0;
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        if (json)
            json_array_append_new(json, ts_finding_json(subject, finding));
        else
            ts_finding_print(subject, finding, stdout);
    }
    return findings->len;
}

static int run(int count, char **arguments, GError **error)
{
    if (!count) {
        (void)ts_fail(error, "check: name an executable, a library or an object file");
        return TS_EXIT_BAD_INPUT;
    }
    json_auto_t *json = as_json ? json_array() : NULL;
    struct ts_check_counts counts = {0};
    size_t findings = 0;
    int unread = 0;
    for (int i = 0; i < count; i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(GPtrArray) binaries = ts_binary_open_all(arguments[i], NULL, &failure);
        for (unsigned member = 0; !failure && member < binaries->len; member++)
            findings += check_binary(binaries->pdata[member], &counts, json, &failure);
        if (failure)
            ts_warn("%s", failure->message);
        unread += failure != NULL;
    }
    if (unread == count)
        return TS_EXIT_BAD_INPUT;
    if (json) {
        json_dumpf(json, stdout, JSON_INDENT(2));
        putchar('\n');
    }
    fflush(stdout);
    ts_check_counts_print(&counts, findings, stderr);
    return unread ? TS_EXIT_BAD_INPUT : findings ? TS_EXIT_FINDING : 0;
}

const struct ts_command ts_command_check = {
    .name = "check",
    .summary = "Find missing and wrong unwind tables, .type and .size",
    .arguments = "FILE...",
    .description =
        "Compares the unwind tables and symbols of executables, libraries, objects, archives\n"
        "and kernel modules with their code, at every instruction. Exits 1 on a finding.",
    .examples = "  # Guard a project's assembly; -g gives the findings their source lines\n"
                "  cc -g -c filter.S && truestack check filter.o\n"
                "  # For a script\n"
                "  truestack check --json libcodec.a\n",
    .options =
        (const GOptionEntry[]){
            {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Write the findings as JSON", NULL}, {0}},
    .run = run,
};
