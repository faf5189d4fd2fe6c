#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, NEW_FILE_MODE = 0666 };

/* The stream of ours that `file` is, or -1. Renaming over it would cut off whoever shares it. */
static int standard_stream_of(const struct stat *file)
{
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        struct stat stream;
        if (!fstat(descriptor, &stream) && stream.st_dev == file->st_dev &&
            stream.st_ino == file->st_ino)
            return descriptor;
    }
    return -1;
}

/* Unlike realpath, this follows a link to a file that does not exist yet. */
static char *follow_links(const char *path)
{
    char *at = g_canonicalize_filename(".", NULL);
    char *next = g_strdup(path);
    for (int links = 0; next && links <= MAX_LINKS; links++) {
        g_autofree char *folder = links ? g_path_get_dirname(at) : g_strdup(at);
        g_free(at);
        at = g_path_is_absolute(next) ? g_strdup(next) : g_build_filename(folder, next, NULL);
        g_free(next);
        next = g_file_read_link(at, NULL);
    }
    g_free(next);
    return at;
}

/* A file with no name leaves nothing behind if we are killed. Not every file system has them. */
static int open_beside(struct ts_output *output)
{
    g_autofree char *folder = g_path_get_dirname(output->target);
    output->temporary =
        g_strdup_printf("%s/.truestack-%08x%08x", folder, g_random_int(), g_random_int());
    int descriptor = access("/proc/self/fd", X_OK)
                         ? -1
                         : open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, NEW_FILE_MODE);
    output->nameless = descriptor >= 0;
    if (descriptor < 0)
        descriptor =
            open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, NEW_FILE_MODE);
    return descriptor;
}

static int open_path(struct ts_output *output, const char *path)
{
    struct stat old;
    bool exists = !stat(path, &old);
    if (!exists && (errno != ENOENT || !*path))
        return -1;
    if (exists && standard_stream_of(&old) >= 0)
        return fcntl(standard_stream_of(&old), F_DUPFD_CLOEXEC, 0);
    if (exists && !S_ISREG(old.st_mode))
        return open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (exists && access(path, W_OK))
        return -1;
    output->target = follow_links(path);
    int descriptor = open_beside(output);
    if (descriptor >= 0 && exists) {
        (void)!fchown(descriptor, old.st_uid,
                      old.st_gid); /* Only root may, and only root needs to. */
        fchmod(descriptor, old.st_mode & ACCESSPERMS);
    }
    return descriptor;
}

struct ts_output *ts_output_create(const char *path, GError **error)
{
    bool standard = !path || g_str_equal(path, "-");
    g_autoptr(ts_output) output = g_new0(struct ts_output, 1);
    output->path = g_strdup(standard ? "standard output" : path);
    int descriptor = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : open_path(output, path);
    output->stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!output->stream) {
        ts_set_errno_error(error, "cannot write to %s", output->path);
        return NULL;
    }
    return g_steal_pointer(&output);
}

static bool give_temporary_name(struct ts_output *output)
{
    g_autofree char *self = g_strdup_printf("/proc/self/fd/%d", fileno(output->stream));
    output->nameless = linkat(AT_FDCWD, self, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW);
    return !output->nameless;
}

bool ts_output_commit(struct ts_output *output, GError **error)
{
    if (fflush(output->stream) || ferror(output->stream) ||
        (output->nameless && !give_temporary_name(output)) ||
        fclose(g_steal_pointer(&output->stream)) ||
        (output->temporary && rename(output->temporary, output->target)))
        return ts_fail_errno(error, "cannot write to %s", output->path);
    g_clear_pointer(&output->temporary, g_free);
    return true;
}

void ts_output_destroy(struct ts_output *output)
{
    if (!output)
        return;
    if (output->stream)
        fclose(output->stream);
    if (output->temporary && !output->nameless)
        unlink(output->temporary);
    g_free(output->path);
    g_free(output->target);
    g_free(output->temporary);
    g_free(output);
}

bool ts_output_would_replace(const char *output, const char *input)
{
    struct stat first, second;
    return !stat(output, &first) && !stat(input, &second) && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool ts_wants_colour(FILE *stream)
{
    const char *forbidden = getenv("NO_COLOR");
    return isatty(fileno(stream)) && !(forbidden && *forbidden) &&
           g_strcmp0(getenv("TERM"), "dumb") != 0;
}
