#include "process/root.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/stat.h>

/* True also if either cannot be looked at. */
static bool are_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) || stat(b, &second) ||
           (first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

char *ts_root_if_other(int pid)
{
    g_autofree char *root = g_strdup_printf("/proc/%d/root", pid);
    g_autofree char *mounts = g_strdup_printf("/proc/%d/ns/mnt", pid);
    return are_same_file(root, "/") && are_same_file(mounts, "/proc/self/ns/mnt")
               ? NULL
               : g_steal_pointer(&root);
}
