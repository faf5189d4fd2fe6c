#include "cli/command.h"
#include "formats/results.h"
#include "process/launch.h"
#include "trace/catalog.h"
#include "trace/engine.h"

enum { MOST_CONTEXTS = 20000000 };

static struct {
    char *output, *sysroot, *qemu, **toggles, *collect_at_start, *instrument_at_start;
    gboolean stacks;
    int max_depth, max_contexts;
} chosen = {.max_depth = 1024, .max_contexts = 1000000};

static const GOptionEntry options[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &chosen.output,
     "Write this file only, in the format of its ending", "FILE"},
    {"stacks", 0, 0, G_OPTION_ARG_NONE, &chosen.stacks,
     "Also keep exact calling contexts, for a flame graph", NULL},
    {"max-depth", 0, 0, G_OPTION_ARG_INT, &chosen.max_depth,
     "With --stacks, keep this many frames of a stack (1024)", "N"},
    {"max-contexts", 0, 0, G_OPTION_ARG_INT, &chosen.max_contexts,
     "With --stacks, keep this many contexts a process (1000000)", "N"},
    {"toggle-collect", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &chosen.toggles,
     "Count only inside this function; takes * and ?, and may be repeated", "FUNCTION"},
    {"collect-atstart", 0, 0, G_OPTION_ARG_STRING, &chosen.collect_at_start,
     "With no, count nothing until CALLGRIND_TOGGLE_COLLECT", "yes|no"},
    {"instr-atstart", 0, 0, G_OPTION_ARG_STRING, &chosen.instrument_at_start,
     "With no, count nothing until CALLGRIND_START_INSTRUMENTATION", "yes|no"},
    {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &chosen.sysroot,
     "Where another machine's loader and libraries are", "DIR"},
    {"qemu", 0, 0, G_OPTION_ARG_FILENAME, &chosen.qemu, "Run the program under this emulator",
     "FILE"},
    {0},
};

/* Leaves `out` as it is if the option was not given. */
static bool parse_answer(const char *option, const char *answer, bool *out, GError **error)
{
    if (!answer)
        return true;
    *out = g_str_equal(answer, "yes");
    return *out || g_str_equal(answer, "no") ||
           ts_fail(error, "trace: --%s takes yes or no, not \"%s\"", option, answer);
}

static bool read_options(struct ts_trace_request *request, GError **error)
{
    if (!request->arguments[0])
        return ts_fail(error, "trace: name a command to run, as in \"truestack trace -- ls\"");
    if (chosen.max_depth < 1 || chosen.max_depth > TS_MAX_CONTEXT_DEPTH)
        return ts_fail(error, "trace: --max-depth must be from 1 to %d", TS_MAX_CONTEXT_DEPTH);
    if (chosen.max_contexts < 1 || chosen.max_contexts > MOST_CONTEXTS)
        return ts_fail(error, "trace: --max-contexts must be from 1 to %d", MOST_CONTEXTS);
    request->limits = ts_trace_limits(chosen.stacks ? chosen.max_contexts : 0, chosen.max_depth);
    request->collecting = !chosen.toggles;
    bool instrumenting = true;
    if (!parse_answer("collect-atstart", chosen.collect_at_start, &request->collecting, error) ||
        !parse_answer("instr-atstart", chosen.instrument_at_start, &instrumenting, error))
        return false;
    request->paused = !instrumenting;
    return true;
}

static bool trace(struct ts_trace_request *request, struct ts_trace_outcome *outcome,
                  GError **error)
{
    g_autofree char *path = ts_find_program(request->arguments[0], &outcome->failure, error);
    request->path = path;
    ts_trace_engine *engine = path ? ts_trace_choose_engine(request, error) : NULL;
    if (!engine)
        return false;
    unsigned parts = TS_RESULT_GRAPH | (chosen.stacks ? TS_RESULT_STACKS : 0);
    g_autoptr(ts_results) results = ts_results_create(chosen.output, parts, error);
    if (!results)
        return false;

    g_autoptr(ts_catalog) catalog = ts_catalog_create(chosen.toggles, chosen.sysroot);
    g_autoptr(ts_profile) profile = ts_profile_create("instructions");
    g_autofree char *command = g_strjoinv(" ", request->arguments);
    request->catalog = catalog;
    profile->run.command = ts_profile_string(profile, command);
    profile->run.architecture = ts_profile_string(profile, request->abi->name);
    if (!engine(request, profile, outcome, error))
        return false;
    const char *unmatched = ts_catalog_unmatched_toggle(catalog);
    if (unmatched)
        ts_profile_note(profile,
                        "No function that ran matches --toggle-collect %s; it may be inlined or "
                        "stripped. \"truestack functions\" lists the names.",
                        unmatched);
    ts_catalog_forget(catalog); /* Naming needs the most memory, and has its own analysis. */
    return ts_results_write(results, profile, chosen.sysroot, error);
}

static int run(int count G_GNUC_UNUSED, char **arguments, GError **error)
{
    struct ts_trace_request request = {
        .arguments = arguments, .sysroot = chosen.sysroot, .qemu = chosen.qemu};
    struct ts_trace_outcome outcome = {0};
    if (!read_options(&request, error) || !trace(&request, &outcome, error))
        return outcome.failure ? outcome.failure : TS_EXIT_OWN_FAILURE;
    return ts_exit_like(outcome.status);
}

const struct ts_command ts_command_trace = {
    .name = "trace",
    .summary = "Count every call and instruction of a program",
    .arguments = "[--] COMMAND...",
    .description = "Runs COMMAND and its children, and counts each instruction and each call "
                   "exactly.\nWrites truestack.callgrind and truestack.html, and with --stacks "
                   "truestack.pb.gz.\nPrograms for other machines run under QEMU.",
    .examples = "  # The call graph of a program\n"
                "  truestack trace -- ./program input\n"
                "  # A flame graph that is the same on every run\n"
                "  truestack trace --stacks -o flame.svg -- ./program\n"
                "  # The instructions of one function and all that it calls\n"
                "  truestack trace --toggle-collect parse -- ./benchmark\n",
    .options = options,
    .runs_program = true,
    .run = run,
};
