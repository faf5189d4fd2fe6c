#include "support/fixture.h"

#include "support/unit.h"

#include <stdlib.h>

static char *folder;

static void remove_folder(void)
{
    char *command[] = {"rm", "-rf", folder, NULL};
    g_spawn_sync(NULL, command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, NULL, NULL);
}

char *fixture_path(const char *name)
{
    if (!folder) {
        folder = g_dir_make_tmp("truestack-XXXXXX", NULL);
        assert_non_null(folder);
        atexit(remove_folder);
    }
    return g_build_filename(folder, name, NULL);
}

char *fixture_shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    char *command[] = {"/bin/sh", "-c", line, NULL}, *output = NULL;
    int status = -1;
    g_spawn_sync(NULL, command, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output, NULL, &status, NULL);
    if (status)
        fail_msg("failed: %s", line);
    return output;
}
