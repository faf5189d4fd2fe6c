/* manual FOLDER: writes the man pages and the shell completions, from the commands' own tables. */
#include "cli/command.h"

static const char overview[] = ".SH DESCRIPTION\n"
                               "truestack profiles programs and unwinds their stacks by reading "
                               "their machine code, so it needs "
                               "no frame pointers, unwind tables or symbols.\n"
                               ".SH EXIT STATUS\n"
                               "\\fBrecord\\fR and \\fBtrace\\fR exit as their program does, with "
                               "125 for a failure of their own, and with "
                               "126 or 127 if it cannot be run or found.\nThe others exit with 1 "
                               "for a finding, and 2 for bad usage or input.\n"
                               ".SH ENVIRONMENT\n"
                               ".TP\n.B DEBUGINFOD_URLS\nServers to ask for debug files. Without "
                               "it, truestack uses no network.\n"
                               ".SH FILES\nThe full manual is in \\fI" TS_DOCS "\\fR.\n";

static char *replaced(const char *text, const char *const *pairs)
{
    GString *out = g_string_new(text);
    for (; *pairs; pairs += 2)
        g_string_replace(out, pairs[0], pairs[1], 0);
    return g_string_free(out, FALSE);
}

/* Appends `format`, whose one %s stands for `text` as roff. */
static void roff(GString *page, const char *format, const char *text)
{
    static const char *const escapes[] = {"\\",    "\\e", "-",      "\\-", "'",
                                          "\\(aq", "\n.", "\n\\&.", NULL};
    g_autofree char *escaped = replaced(text, escapes);
    g_autofree char *line = replaced(format, (const char *const[]){"%s", escaped, NULL});
    g_string_append(page, line);
}

static GString *start_page(const char *name, const char *summary)
{
    g_autofree char *title = g_ascii_strup(name, -1);
    GString *page = g_string_new(NULL);
    roff(page, ".TH %s 1 \"\" \"truestack " TS_VERSION "\"\n", title);
    roff(page, ".SH NAME\n%s", name);
    roff(page, " \\- %s\n.SH SYNOPSIS\n", summary);
    return page;
}

static GString *command_page(const char *name, const struct ts_command *command)
{
    GString *page = start_page(name, command->summary);
    roff(page, ".B truestack %s\n", command->name);
    roff(page, "[OPTION...] %s\n", command->arguments);
    roff(page, ".SH DESCRIPTION\n%s\n.SH OPTIONS\n", command->description);
    for (const GOptionEntry *option = command->options; option && option->long_name; option++) {
        g_string_append(page, ".TP\n");
        if (option->short_name)
            g_string_append_printf(page, "\\fB\\-%c\\fR, ", option->short_name);
        roff(page, "\\fB\\-\\-%s\\fR", option->long_name);
        if (option->arg_description)
            roff(page, " \\fI%s\\fR", option->arg_description);
        roff(page, "\n%s\n", option->description);
    }
    g_string_append(page, ".TP\n\\fB\\-\\-help\\fR\nShow the options and examples\n");
    roff(page, ".SH EXAMPLES\n.nf\n%s.fi\n.SH SEE ALSO\n.BR truestack (1)\n", command->examples);
    return page;
}

static GString *main_page(void)
{
    GString *page = start_page(
        "truestack", "a call-graph profiler and stack unwinder that reads the machine code");
    g_string_append(page, ".B truestack\nCOMMAND [OPTION...] [ARGUMENT...]\n.SH COMMANDS\n");
    for (const struct ts_command *const *command = ts_commands; *command; command++) {
        roff(page, ".TP\n.BR truestack\\-%s (1)\n", (*command)->name);
        roff(page, "%s\n", (*command)->summary);
    }
    return g_string_append(page, overview);
}

static GString *bash_completion(void)
{
    GString *script =
        g_string_new("_truestack()\n{\n    local words=\n    case ${COMP_WORDS[1]} in\n");
    g_autoptr(GString) names = g_string_new("--help --version");
    for (const struct ts_command *const *command = ts_commands; *command; command++) {
        g_string_append_printf(names, " %s", (*command)->name);
        g_string_append_printf(script, "    %s) words='--help", (*command)->name);
        for (const GOptionEntry *option = (*command)->options; option && option->long_name;
             option++)
            g_string_append_printf(script, " --%s", option->long_name);
        g_string_append(script, "' ;;\n");
    }
    g_string_append_printf(script,
                           "    esac\n"
                           "    ((COMP_CWORD == 1)) && words='%s'\n"
                           "    [[ $COMP_CWORD == 1 || $2 == -* ]] && mapfile -t COMPREPLY < "
                           "<(compgen -W \"$words\" -- \"$2\")\n"
                           "}\n"
                           "complete -o bashdefault -o default -F _truestack truestack\n",
                           names->str);
    return script;
}

static void append_zsh_option(GString *script, const char *name, const GOptionEntry *option)
{
    static const char *const escapes[] = {"[", "\\[", "]", "\\]", ":", "\\:", NULL};
    g_autofree char *description = replaced(option->description, escapes);
    bool is_file =
        option->arg == G_OPTION_ARG_FILENAME || option->arg == G_OPTION_ARG_FILENAME_ARRAY;
    g_autofree char *specification = g_strdup_printf("%s[%s]%s", name, description,
                                                     option->arg == G_OPTION_ARG_NONE ? ""
                                                     : is_file ? ":file:_files"
                                                               : ":value:");
    g_autofree char *quoted = g_shell_quote(specification);
    g_string_append_printf(script, " \\\n    %s", quoted);
}

static GString *zsh_completion(void)
{
    GString *script =
        g_string_new("#compdef truestack\nif ((CURRENT == 2)); then\n    local -a names=(");
    for (const struct ts_command *const *command = ts_commands; *command; command++) {
        g_autofree char *entry = g_strconcat((*command)->name, ":", (*command)->summary, NULL);
        g_autofree char *quoted = g_shell_quote(entry);
        g_string_append_printf(script, "\n        %s", quoted);
    }
    g_string_append(script, ")\n    _describe command names\n    return\nfi\nshift "
                            "words\n((CURRENT--))\ncase $words[1] in\n");
    for (const struct ts_command *const *command = ts_commands; *command; command++) {
        g_string_append_printf(script, "%s) _arguments -S", (*command)->name);
        for (const GOptionEntry *option = (*command)->options; option && option->long_name;
             option++) {
            g_autofree char *name = g_strconcat("--", option->long_name, NULL);
            append_zsh_option(script, name, option);
            if (option->short_name)
                append_zsh_option(script, (char[]){'-', option->short_name, 0}, option);
        }
        g_string_append_printf(script, " \\\n    '%s' ;;\n",
                               (*command)->runs_program ? "*::command:_normal" : "*:file:_files");
    }
    return g_string_append(script, "esac\n");
}

static void save(const char *folder, const char *name, const char *ending, GString *text)
{
    g_autofree char *path = g_strconcat(folder, "/", name, ending, NULL);
    g_autoptr(GError) error = NULL;
    if (!g_file_set_contents_full(path, text->str, -1, G_FILE_SET_CONTENTS_NONE, 0644, &error)) {
        ts_warn("%s", error->message);
        exit(1);
    }
    g_string_free(text, TRUE);
}

int main(int count, char **arguments)
{
    if (count != 2)
        return TS_EXIT_BAD_INPUT;
    for (const struct ts_command *const *command = ts_commands; *command; command++) {
        g_autofree char *name = g_strconcat("truestack-", (*command)->name, NULL);
        save(arguments[1], name, ".1", command_page(name, *command));
    }
    save(arguments[1], "truestack", ".1", main_page());
    save(arguments[1], "truestack", "", bash_completion());
    save(arguments[1], "_truestack", "", zsh_completion());
    return 0;
}
