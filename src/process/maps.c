#include "process/maps.h"

#include "process/tasks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static const char deleted_mark[] = " (deleted)";

static void clear_mapping(void *mapping)
{
    g_free(((struct ts_process_mapping *)mapping)->path);
}

/* 7f3c1e428000-7f3c1e57d000 r-xp 00026000 fe:01 1835 /usr/lib/libc.so.6 */
static bool parse_line(const char *line, struct ts_process_mapping *out)
{
    char access[5] = "";
    int path_offset = 0;
    if (sscanf(line,
               "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %" SCNx32 ":%" SCNx32 " %" SCNu64 " %n",
               &out->start, &out->end, access, &out->offset, &out->major, &out->minor, &out->inode,
               &path_offset) != 7)
        return false;
    out->readable = access[0] == 'r';
    out->writable = access[1] == 'w';
    out->executable = access[2] == 'x';
    out->shared = access[3] == 's';

    GString *path = g_string_new(line + path_offset);
    g_string_replace(path, "\\012", "\n", 0);
    out->deleted = g_str_has_suffix(path->str, deleted_mark);
    if (out->deleted)
        g_string_truncate(path, path->len - strlen(deleted_mark));
    out->path = g_string_free(path, false);
    return true;
}

GArray *ts_maps_parse(const char *text)
{
    GArray *maps = g_array_new(false, false, sizeof(struct ts_process_mapping));
    g_array_set_clear_func(maps, clear_mapping);
    g_autofree char *copy = g_strdup(text);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        struct ts_process_mapping mapping;
        if (parse_line(line, &mapping))
            g_array_append_val(maps, mapping);
    }
    return maps;
}

GArray *ts_maps_read(pid_t pid, GError **error)
{
    g_autofree char *text = ts_task_file(pid, "maps");
    if (text && !*text) {
        g_free(text);
        text = ts_task_file(ts_task_living(pid), "maps");
    }
    if (!text) {
        ts_set_errno_error(error, "cannot read /proc/%d/maps", pid);
        return NULL;
    }
    return ts_maps_parse(text);
}

static int compare_with_mapping(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct ts_process_mapping *mapping = element;
    return address < mapping->start ? -1 : address >= mapping->end;
}

const struct ts_process_mapping *ts_maps_find(const GArray *maps, uint64_t address)
{
    if (!maps->len)
        return NULL;
    return bsearch(&address, maps->data, maps->len, sizeof(struct ts_process_mapping),
                   compare_with_mapping);
}

/* Devices are not compared: overlayfs and btrfs give stat another one than they give maps. */
static int open_if_inode(const char *path, uint64_t inode)
{
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_ino != inode)
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* Once overlayfs has copied a file up, stat and maps may give it different inodes. */
static int open_if_overlaid(const char *path)
{
    struct statfs system;
    struct stat status;
    if (statfs(path, &system) || system.f_type != OVERLAYFS_SUPER_MAGIC || stat(path, &status) ||
        !S_ISREG(status.st_mode))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static int open_through(pid_t pid, const struct ts_process_mapping *mapping)
{
    g_autofree char *by_range = g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid,
                                                mapping->start, mapping->end);
    g_autofree char *by_root = g_strdup_printf("/proc/%d/root%s", pid, mapping->path);
    g_autofree char *program = g_strdup_printf("/proc/%d/exe", pid);
    const char *ways[] = {by_root, by_range, program};
    int file = -1;
    for (size_t i = 0; i < G_N_ELEMENTS(ways) && file < 0; i++)
        file = open_if_inode(ways[i], mapping->inode);
    return file < 0 && !mapping->deleted ? open_if_overlaid(by_root) : file;
}

int ts_mapping_open(pid_t pid, const struct ts_process_mapping *mapping)
{
    int file = open_through(pid, mapping);
    if (file < 0)
        file = open_if_inode(mapping->path, mapping->inode);
    pid_t living = file < 0 ? ts_task_living(pid) : pid;
    if (living != pid)
        file = open_through(living, mapping);
    return file < 0 && !mapping->deleted && !ts_process_lives(pid) ? open_if_overlaid(mapping->path)
                                                                   : file;
}
