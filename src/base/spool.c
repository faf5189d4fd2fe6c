#include "base/spool.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE_SIZE = 1 << 16 };

static bool copy_rest(int from, FILE *to, uint64_t limit)
{
    g_autofree char *piece = g_malloc(PIECE_SIZE);
    ssize_t size;
    for (uint64_t total = 0; (size = TEMP_FAILURE_RETRY(read(from, piece, PIECE_SIZE))) > 0;) {
        total += (size_t)size;
        errno = EFBIG;
        if (total > limit || !fwrite(piece, (size_t)size, 1, to))
            return false;
    }
    return !size && !fflush(to);
}

int ts_spool(int descriptor, const void *head, size_t head_size, uint64_t limit, const char *path,
             GError **error)
{
    struct stat status;
    FILE *file = NULL;
    int copy = -1;
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode))
        copy = dup(descriptor);
    else if ((file = tmpfile()) && fwrite(head, 1, head_size, file) == head_size &&
             copy_rest(descriptor, file, limit))
        copy = dup(fileno(file));
    if (copy < 0)
        ts_set_errno_error(error, "cannot copy %s to a temporary file", path);
    if (file)
        fclose(file);
    return copy;
}
