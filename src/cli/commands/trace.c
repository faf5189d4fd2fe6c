#include "trace/trace.h"
#include "cli/command.h"

enum { MOST_CONTEXTS = 20000000 };

/* The options that take yes or no. */
enum answer {
    CACHE_SIM,
    BRANCH_SIM,
    COLLECT_JUMPS,
    COLLECT_AT_START,
    INSTRUMENT_AT_START,
    TRACE_CHILDREN,
    SEPARATE_THREADS,
    DUMP_INSTR,
    DUMP_LINE,
    COMPRESS_STRINGS,
    COMPRESS_POS,
    ANSWERS,
};

static struct {
    char *output, *callgrind_file, *log_file, *sysroot, *qemu, *tool, *i1, *d1, *ll;
    char *answers[ANSWERS], **patterns[TS_PATTERN_OPTIONS];
    gboolean stacks, quiet;
    int max_depth, max_contexts;
} chosen = {.max_depth = 1024, .max_contexts = 1000000};

#define YES_OR_NO(name, answer, help)                                                              \
    {                                                                                              \
        name, 0, 0, G_OPTION_ARG_STRING, &chosen.answers[answer], help, "yes|no"                   \
    }
#define FUNCTIONS(name, option, help)                                                              \
    {                                                                                              \
        name, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &chosen.patterns[option], help, "FUNCTION"        \
    }

static const GOptionEntry options[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &chosen.output,
     "Write this file only, in the format of its ending", "FILE"},
    {"stacks", 0, 0, G_OPTION_ARG_NONE, &chosen.stacks,
     "Also keep exact calling contexts, for a flame graph", NULL},
    {"max-depth", 0, 0, G_OPTION_ARG_INT, &chosen.max_depth,
     "With --stacks, keep this many frames of a stack (1024)", "N"},
    {"max-contexts", 0, 0, G_OPTION_ARG_INT, &chosen.max_contexts,
     "With --stacks, keep this many contexts a process (1000000)", "N"},
    YES_OR_NO("cache-sim", CACHE_SIM, "Simulate caches, and count accesses and misses (no)"),
    YES_OR_NO("branch-sim", BRANCH_SIM, "Count branches and mispredictions (no)"),
    {"I1", 0, 0, G_OPTION_ARG_STRING, &chosen.i1, "The first-level cache for instructions",
     "SIZE,WAYS,LINE"},
    {"D1", 0, 0, G_OPTION_ARG_STRING, &chosen.d1, "The first-level cache for data",
     "SIZE,WAYS,LINE"},
    {"LL", 0, 0, G_OPTION_ARG_STRING, &chosen.ll, "The last-level cache", "SIZE,WAYS,LINE"},
    YES_OR_NO("collect-jumps", COLLECT_JUMPS, "Count how often each jump is taken (no)"),
    FUNCTIONS("toggle-collect", TS_OPTION_TOGGLE,
              "Count only inside this function; takes * and ?, and may be repeated"),
    YES_OR_NO("collect-atstart", COLLECT_AT_START,
              "With no, count nothing until CALLGRIND_TOGGLE_COLLECT"),
    YES_OR_NO("instr-atstart", INSTRUMENT_AT_START,
              "With no, count nothing until CALLGRIND_START_INSTRUMENTATION"),
    FUNCTIONS("dump-before", TS_OPTION_DUMP_BEFORE, "Write a part on entering this function"),
    FUNCTIONS("dump-after", TS_OPTION_DUMP_AFTER, "Write a part on leaving this function"),
    FUNCTIONS("zero-before", TS_OPTION_ZERO_BEFORE, "Forget the counts on entering this function"),
    YES_OR_NO("trace-children", TRACE_CHILDREN, "Go on tracing after an exec (yes)"),
    YES_OR_NO("separate-threads", SEPARATE_THREADS, "Write a Callgrind file for each thread (no)"),
    {"callgrind-out-file", 0, 0, G_OPTION_ARG_FILENAME, &chosen.callgrind_file,
     "Write only this Callgrind file, with Callgrind's defaults; takes %p and %q{VAR}", "FILE"},
    {"tool", 0, 0, G_OPTION_ARG_STRING, &chosen.tool,
     "Write only callgrind.out.PID, with Callgrind's defaults", "callgrind"},
    YES_OR_NO("dump-instr", DUMP_INSTR, "Give addresses in Callgrind files (yes)"),
    YES_OR_NO("dump-line", DUMP_LINE, "Give source lines in Callgrind files (yes)"),
    YES_OR_NO("compress-strings", COMPRESS_STRINGS, "Number the names in Callgrind files (yes)"),
    YES_OR_NO("compress-pos", COMPRESS_POS, "Give relative positions in Callgrind files (yes)"),
    {"log-file", 0, 0, G_OPTION_ARG_FILENAME, &chosen.log_file,
     "Write the summary here; takes %p and %q{VAR}", "FILE"},
    {"quiet", 'q', 0, G_OPTION_ARG_NONE, &chosen.quiet, "Print no summary", NULL},
    {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &chosen.sysroot,
     "Where another machine's loader and libraries are", "DIR"},
    {"qemu", 0, 0, G_OPTION_ARG_FILENAME, &chosen.qemu, "Run the program under this emulator",
     "FILE"},
    {0},
};

/* Leaves a value as it is if its option was not given. */
static bool read_answers(bool *values, GError **error)
{
    for (const GOptionEntry *option = options; option->long_name; option++)
        for (unsigned i = 0; i < ANSWERS; i++) {
            if (option->arg_data != &chosen.answers[i] || !chosen.answers[i])
                continue;
            values[i] = g_str_equal(chosen.answers[i], "yes");
            if (!values[i] && !g_str_equal(chosen.answers[i], "no"))
                return ts_fail(error, "trace: --%s takes yes or no, not \"%s\"", option->long_name,
                               chosen.answers[i]);
        }
    return true;
}

static bool check_options(char **arguments, GError **error)
{
    if (!arguments[0])
        return ts_fail(error, "trace: name a command to run, as in \"truestack trace -- ls\"");
    if (chosen.tool && !g_str_equal(chosen.tool, "callgrind"))
        return ts_fail(error, "trace: --tool=%s is not supported; only --tool=callgrind is",
                       chosen.tool);
    if (chosen.max_depth < 1 || chosen.max_depth > TS_MAX_CONTEXT_DEPTH)
        return ts_fail(error, "trace: --max-depth must be from 1 to %d", TS_MAX_CONTEXT_DEPTH);
    if (chosen.max_contexts < 1 || chosen.max_contexts > MOST_CONTEXTS)
        return ts_fail(error, "trace: --max-contexts must be from 1 to %d", MOST_CONTEXTS);
    return true;
}

static bool read_options(char **arguments, struct ts_trace_options *out, GError **error)
{
    bool as_callgrind = chosen.tool || chosen.callgrind_file;
    bool yes[ANSWERS] = {[CACHE_SIM] = chosen.i1 || chosen.d1 || chosen.ll,
                         [COLLECT_AT_START] = !chosen.patterns[TS_OPTION_TOGGLE],
                         [INSTRUMENT_AT_START] = true,
                         [TRACE_CHILDREN] = !as_callgrind,
                         [DUMP_INSTR] = !as_callgrind,
                         [DUMP_LINE] = true,
                         [COMPRESS_STRINGS] = true,
                         [COMPRESS_POS] = true};
    if (!check_options(arguments, error) || !read_answers(yes, error))
        return false;
    *out = (struct ts_trace_options){
        .request = {.arguments = arguments,
                    .sysroot = chosen.sysroot,
                    .qemu = chosen.qemu,
                    .simulates_caches = yes[CACHE_SIM],
                    .simulates_branches = yes[BRANCH_SIM],
                    .counts_jumps = yes[COLLECT_JUMPS],
                    .as_callgrind = as_callgrind,
                    .follows_exec = yes[TRACE_CHILDREN],
                    .collecting = yes[COLLECT_AT_START],
                    .paused = !yes[INSTRUMENT_AT_START]},
        .outputs = {.output = chosen.output,
                    .callgrind_file = chosen.callgrind_file,
                    .log_file = chosen.log_file,
                    .program = arguments[0],
                    .quiet = chosen.quiet,
                    .stacks = chosen.stacks,
                    .skips_stubs = as_callgrind,
                    .separate_threads = yes[SEPARATE_THREADS],
                    .write = TS_DEFAULT_WRITE_OPTIONS},
        .i1 = chosen.i1,
        .d1 = chosen.d1,
        .ll = chosen.ll,
        .max_contexts = chosen.stacks ? chosen.max_contexts : 0,
        .max_depth = chosen.max_depth,
    };
    memcpy(out->patterns, chosen.patterns, sizeof out->patterns);
    if (chosen.tool && !chosen.callgrind_file && !chosen.output)
        out->outputs.callgrind_file = "callgrind.out.%p";
    struct ts_write_options *write = &out->outputs.write;
    write->sysroot = chosen.sysroot;
    write->dump_instr = yes[DUMP_INSTR];
    write->dump_line = yes[DUMP_LINE];
    write->compress_strings = yes[COMPRESS_STRINGS];
    write->compress_pos = yes[COMPRESS_POS];
    return true;
}

static int run(int count G_GNUC_UNUSED, char **arguments, GError **error)
{
    struct ts_trace_options wanted;
    struct ts_trace_outcome outcome = {0};
    if (!read_options(arguments, &wanted, error) || !ts_trace(&wanted, &outcome, error))
        return outcome.failure ? outcome.failure : TS_EXIT_OWN_FAILURE;
    return ts_exit_like(outcome.status);
}

const struct ts_command ts_command_trace = {
    .name = "trace",
    .summary = "Count every call and instruction of a program",
    .arguments = "[--] COMMAND...",
    .description =
        "Runs COMMAND and its children, and counts each instruction and each call "
        "exactly.\nWrites truestack.callgrind and truestack.html, and with --stacks "
        "truestack.pb.gz.\nPrograms for other machines run under QEMU.\nIt takes the place of "
        "\"valgrind --tool=callgrind\". Options of Callgrind's that are not listed here are "
        "refused.",
    .examples = "  # The call graph of a program\n"
                "  truestack trace -- ./program input\n"
                "  # A flame graph that is the same on every run\n"
                "  truestack trace --stacks -o flame.svg -- ./program\n"
                "  # The instructions of one function and all that it calls\n"
                "  truestack trace --toggle-collect parse -- ./benchmark\n"
                "  # Cache misses and mispredicted branches\n"
                "  truestack trace --cache-sim=yes --branch-sim=yes -- ./program\n",
    .options = options,
    .runs_program = true,
    .run = run,
};
