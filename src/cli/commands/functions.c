#include "audit/functions.h"
#include "base/output.h"
#include "base/target_name.h"
#include "cli/code_options.h"
#include "cli/command.h"

static gboolean as_json, as_header, require_movable, details;
static char *sort_key, *output_path;

static void warn_of_unknown_code(const struct ts_function_list *list)
{
    for (unsigned i = 0; i < list->binaries->len; i++) {
        const struct ts_binary *binary = list->binaries->pdata[i];
        if (!binary->image.abi->decode) {
            g_autofree char *target = ts_target_name(binary->image.abi);
            ts_warn("%s: truestack does not read %s code, so sizes come from the symbols alone",
                    binary->path, target);
            return;
        }
    }
}

static bool check_usage(int count, GCompareFunc *order, GError **error)
{
    if (!count)
        return ts_fail(error, "functions: name an executable, a library or an object file");
    if (as_json && as_header)
        return ts_fail(error, "functions: give --json or --header, not both");
    return ts_function_order_named(sort_key ? sort_key : "address", order, error);
}

static int run(int count, char **arguments, GError **error)
{
    GCompareFunc order;
    details |= count > 1;
    g_autoptr(ts_output) output = NULL;
    g_autoptr(GPtrArray) binaries = NULL;
    g_autoptr(ts_function_list) list = NULL;
    if (!check_usage(count, &order, error) || !(output = ts_output_create(output_path, error)) ||
        !(binaries = ts_open_code(arguments[0], &(struct ts_binary_options){.any_machine = true},
                                  error)) ||
        !(list = ts_function_list_create(arguments[0], binaries, arguments + 1,
                                         details || as_json || require_movable, error)))
        return TS_EXIT_BAD_INPUT;
    warn_of_unknown_code(list);
    if (order)
        g_array_sort(list->functions, order);

    bool fails = require_movable && ts_functions_write_errors(list, stderr);
    /* A build that failed must not leave a header that looks up to date. */
    if (fails && !as_json)
        return TS_EXIT_FINDING;
    if (as_json)
        ts_functions_write_json(list, output->stream);
    else if (as_header)
        ts_functions_write_header(list, output->stream);
    else
        ts_functions_write_text(list, details, output->stream);
    return !ts_output_commit(output, error) ? TS_EXIT_BAD_INPUT : fails ? TS_EXIT_FINDING : 0;
}

const struct ts_command ts_command_functions = {
    .name = "functions",
    .summary = "List functions with their sizes, and say which can be copied elsewhere",
    .arguments = "FILE [NAME...]",
    .description =
        "Lists the functions of an executable, library, object, archive or kernel module,\n"
        "stripped or not: each one's size, parts and stack frame, and whether a byte copy of\n"
        "it would run at another address. A NAME may also be a pattern or an address (0x...).",
    .examples = "  # The ten largest\n"
                "  truestack functions --sort size a.out | head -11\n"
                "  # What keeps a function from moving\n"
                "  truestack functions libm.so.6 cos\n"
                "  # In a build: fail unless it can be copied, and write its size for the copier\n"
                "  truestack functions flash.o erase --require-movable --header -o sizes.h\n",
    .options =
        (const GOptionEntry[]){
            {"sort", 's', 0, G_OPTION_ARG_STRING, &sort_key,
             "Order by address (the default), name, size or frame", "KEY"},
            {"blockers", 'b', 0, G_OPTION_ARG_NONE, &details,
             "Show what keeps each from moving, as is done when NAMEs are given", NULL},
            {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Write JSON", NULL},
            {"header", 0, 0, G_OPTION_ARG_NONE, &as_header, "Write the sizes as a C header", NULL},
            {"require-movable", 0, 0, G_OPTION_ARG_NONE, &require_movable,
             "Exit 1, saying why, unless each function listed can be moved", NULL},
            {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output_path, "Write to FILE", "FILE"},
            TS_CODE_OPTIONS,
            {0}},
    .run = run,
};
