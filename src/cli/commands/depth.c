#include "cli/code_options.h"
#include "cli/command.h"
#include "depth/listing.h"
#include "depth/selection.h"

static gboolean as_json;
static char *limit_text, *calls_path, **other_paths;

static bool parse_limit(guint64 *limit, GError **error)
{
    return !limit_text || ts_parse_number(limit_text, limit) ||
           ts_fail(error, "depth: --limit %s: give a number of bytes, such as 2048", limit_text);
}

static bool open_others(GPtrArray *binaries, GError **error)
{
    const struct ts_abi *abi = ((const struct ts_binary *)binaries->pdata[0])->image.abi;
    for (char **path = other_paths; path && *path; path++) {
        GPtrArray *others = ts_binary_open_all(*path, NULL, error);
        if (!others)
            return false;
        g_ptr_array_extend_and_steal(binaries, others);
        const struct ts_abi *other =
            ((const struct ts_binary *)binaries->pdata[binaries->len - 1])->image.abi;
        if (other != abi)
            return ts_fail(error, "%s: is for %s, not %s", *path, other->name, abi->name);
    }
    return true;
}

static struct ts_call_graph *read_graph(GPtrArray *binaries, GError **error)
{
    unsigned own = binaries->len;
    g_autoptr(ts_call_graph) graph =
        !own || open_others(binaries, error) ? ts_call_graph_create(binaries, own, error) : NULL;
    return graph && (!calls_path || ts_apply_calls_file(graph, calls_path, error))
               ? g_steal_pointer(&graph)
               : NULL;
}

static int run(int count, char **arguments, GError **error)
{
    guint64 limit = 0;
    g_autoptr(GPtrArray) binaries = NULL;
    g_autoptr(ts_call_graph) graph = NULL;
    g_autoptr(GArray) roots = NULL;
    if (!count)
        (void)ts_fail(error, "depth: name an executable, a library or an object file");
    if (!count || !parse_limit(&limit, error) ||
        !(binaries = ts_open_code(arguments[0], NULL, error)) ||
        !(graph = read_graph(binaries, error)) ||
        !(roots = ts_depth_roots(graph, arguments + 1, arguments[0], error)))
        return TS_EXIT_BAD_INPUT;
    g_autofree struct ts_bound *bounds = ts_find_bounds(graph);
    struct ts_depth_listing listing = {graph, bounds, roots};
    if (count == 1)
        ts_depth_sort(&listing);
    (as_json ? ts_depth_write_json : ts_depth_write_text)(&listing, stdout);
    return limit_text && ts_depth_write_errors(&listing, arguments[0], limit, stderr)
               ? TS_EXIT_FINDING
               : 0;
}

const struct ts_command ts_command_depth = {
    .name = "depth",
    .summary = "Give the most stack that each entry point, task and handler can use",
    .arguments = "FILE [FUNCTION...]",
    .description =
        "Follows every call in the machine code, and prints the worst case with the path that\n"
        "reaches it. A call through a pointer counts every function that it could reach.\n"
        "Recursion, alloca and code that is not understood give \"no bound\", with the place.\n"
        "A FUNCTION may also be a pattern or an address (0x...).",
    .examples = "  # Each entry point, task and handler\n"
                "  truestack depth firmware.elf\n"
                "  # In a build: fail if a task may need over 1 KB\n"
                "  truestack depth firmware.elf '*_task' --calls calls.txt --limit 1024\n",
    .options =
        (const GOptionEntry[]){
            {"limit", 0, 0, G_OPTION_ARG_STRING, &limit_text,
             "Exit 1 if one may take more than BYTES, or has no bound", "BYTES"},
            {"calls", 0, 0, G_OPTION_ARG_FILENAME, &calls_path,
             "Read lines \"CALLER -> TARGET, TARGET\" and \"FUNCTION = BYTES\" from FILE", "FILE"},
            {"with", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &other_paths,
             "Follow calls into FILE, such as a library or vmlinux", "FILE"},
            {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Write JSON", NULL},
            TS_CODE_OPTIONS,
            {0}},
    .run = run,
};
