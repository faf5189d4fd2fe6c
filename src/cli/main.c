/* Picks the command and parses its options. */
#include "cli/command.h"

#include <locale.h>
#include <stdio.h>
#include <unistd.h>

static void list_commands(FILE *out)
{
    fputs("Usage: truestack COMMAND [OPTION...] [ARGUMENT...]\n\n"
          "A call-graph profiler and stack unwinder that reads the machine code.\n\nCommands:\n",
          out);
    for (const struct ts_command *const *command = ts_commands; *command; command++)
        fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs("\n\"truestack COMMAND --help\" shows a command's options and examples.\n", out);
}

/* GLib aborts after an error of this level, which it raises when it cannot get memory or a thread.
 */
static void exit_for_lack_of_memory(const char *domain G_GNUC_UNUSED,
                                    GLogLevelFlags level G_GNUC_UNUSED, const char *message,
                                    void *data G_GNUC_UNUSED)
{
    fprintf(stderr, "truestack: out of memory: the input is too large for this machine (%s)\n",
            message);
    _exit(TS_EXIT_BAD_INPUT);
}

static int run(const struct ts_command *command, int count, char **arguments, GError **error)
{
    g_autofree char *name = g_strconcat("truestack ", command->name, NULL);
    g_autofree char *examples = g_strconcat("Examples:\n", command->examples, NULL);
    g_autoptr(GOptionContext) parser = g_option_context_new(command->arguments);
    g_set_prgname(name);
    g_option_context_set_summary(parser, command->description);
    g_option_context_set_description(parser, examples);
    g_option_context_set_strict_posix(parser, command->runs_program);
    if (command->options)
        g_option_context_add_main_entries(parser, command->options, NULL);
    if (!g_option_context_parse(parser, &count, &arguments, error)) {
        g_prefix_error(error, "%s: ", command->name);
        return command->runs_program ? TS_EXIT_OWN_FAILURE : TS_EXIT_BAD_INPUT;
    }
    if (!command->runs_program)
        g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, exit_for_lack_of_memory,
                          NULL);
    int skip = count > 1 && g_str_equal(arguments[1], "--") ? 2 : 1;
    return command->run(count - skip, arguments + skip, error);
}

static int dispatch(int count, char **arguments, GError **error)
{
    const char *name = arguments[0];
    if (g_str_equal(name, "--version")) {
        puts("truestack " TS_VERSION);
        return 0;
    }
    if (g_str_equal(name, "--help") || g_str_equal(name, "-h") || g_str_equal(name, "help")) {
        list_commands(stdout);
        return 0;
    }
    for (const struct ts_command *const *command = ts_commands; *command; command++)
        if (g_str_equal(name, (*command)->name))
            return run(*command, count, arguments, error);
    (void)ts_fail(error, "there is no command \"%s\"; \"truestack --help\" lists them", name);
    return TS_EXIT_BAD_INPUT;
}

int main(int count, char **arguments)
{
    setlocale(LC_CTYPE, "");
    if (count < 2) {
        list_commands(stderr);
        return TS_EXIT_BAD_INPUT;
    }
    g_autoptr(GError) error = NULL;
    int status = dispatch(count - 1, arguments + 1, &error);
    if (!error && (fflush(stdout) || ferror(stdout))) {
        ts_set_errno_error(&error, "cannot write to standard output");
        status = TS_EXIT_BAD_INPUT;
    }
    if (error)
        ts_warn("%s", error->message);
    return status;
}
