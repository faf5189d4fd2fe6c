#include "audit/rule_listing.h"
#include "cli/code_options.h"
#include "cli/command.h"

static struct ts_binary_options options;
static gboolean no_tables, no_symbols, with_cases;

static int run(int count, char **arguments, GError **error)
{
    if (count < 1 || count > 2) {
        (void)ts_fail(error, "rules: name a file, and then at most one function or address");
        return TS_EXIT_BAD_INPUT;
    }
    options.hide_tables = no_tables;
    options.hide_symbols = no_symbols;
    g_autoptr(GPtrArray) binaries = ts_open_code(arguments[0], &options, error);
    struct ts_rules_request request = {binaries, arguments[1], with_cases, stdout};
    size_t listed;
    if (!binaries || !ts_list_rules(&request, &listed, error))
        return TS_EXIT_BAD_INPUT;
    if (listed)
        return 0;
    if (arguments[1])
        (void)ts_fail(
            error,
            "%s: no function has the name or address \"%s\"; \"truestack functions\" lists them",
            arguments[0], arguments[1]);
    else
        (void)ts_fail(error, "%s: holds no code; if it is a debug file, name the program itself",
                      arguments[0]);
    return TS_EXIT_BAD_INPUT;
}

const struct ts_command ts_command_rules = {
    .name = "rules",
    .summary = "Show how the caller is found from each instruction",
    .arguments = "FILE [NAME | ADDRESS]",
    .description =
        "Prints each range of instructions with its frame rule and the source that gave it.\n"
        "cfa is the caller's stack pointer, ra is the return address, and [X] is the word at X.",
    .examples = "  # One function, by name\n"
                "  truestack rules /usr/lib/x86_64-linux-gnu/libc.so.6 qsort_r\n"
                "  # The function that holds an address, from its code alone\n"
                "  truestack rules --no-tables ./program 0x1a40\n",
    .options =
        (const GOptionEntry[]){
            {"cases", 0, 0, G_OPTION_ARG_NONE, &with_cases, "Say which case chose each rule", NULL},
            {"no-tables", 0, 0, G_OPTION_ARG_NONE, &no_tables, "Ignore the unwind tables", NULL},
            {"no-symbols", 0, 0, G_OPTION_ARG_NONE, &no_symbols, "Ignore the symbols", NULL},
            {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &options.sysroot,
             "Look for debug files under DIR first", "DIR"},
            TS_CODE_OPTIONS,
            {0},
        },
    .run = run,
};
