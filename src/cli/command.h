/* A command is one file, commands/NAME.c, that defines ts_command_NAME. The build lists them. */
#pragma once

#include "base/error.h"

enum {
    TS_EXIT_FINDING = 1,
    TS_EXIT_BAD_INPUT = 2,
    TS_EXIT_OWN_FAILURE = 125, /* From commands that otherwise exit as their program does. */
};

struct ts_command {
    const char *name;
    const char *summary;   /* One line, for the list of commands. */
    const char *arguments; /* What follows the options in the usage line. */
    const char *description;
    const char *examples;        /* Command lines, each after a "# comment" line. */
    const GOptionEntry *options; /* Take paths as G_OPTION_ARG_FILENAME, which keeps their bytes. */
    bool runs_program;           /* Options end at the first argument, and bad usage exits 125. */

    /* `arguments` is what the options left, without "--", and ends with NULL. Returns the exit
     * status. If it sets `error`, that is printed. */
    int (*run)(int count, char **arguments, GError **error);
};

/* In the order of their names, ending with NULL. */
extern const struct ts_command *const ts_commands[];
