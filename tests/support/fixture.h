/* Files and other programs, for tests written in C. Each call fails the test if it cannot work. */
#pragma once

#include <glib.h>

/* A path in a folder that is removed when the test program ends. */
char *fixture_path(const char *name);

/* Runs a shell command line, which must succeed, and returns what it printed. */
char *fixture_shell(const char *format, ...) G_GNUC_PRINTF(1, 2);
