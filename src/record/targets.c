#include "record/targets.h"

#include "process/tasks.h"
#include "record/exempt.h"

#include <fcntl.h>
#include <unistd.h>

enum { MOST_LOOKS = 3 };

GArray *ts_targets_resolve(const GArray *ids, GError **error)
{
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
    for (guint i = 0; i < ids->len; i++) {
        struct ts_task_status status;
        pid_t id = g_array_index(ids, pid_t, i);
        if (!ts_task_status(id, &status) || !ts_process_lives(status.pid)) {
            (void)ts_fail(error, "there is no process %d", id);
            return NULL;
        }
        g_array_append_val(pids, status.pid);
    }
    return g_steal_pointer(&pids);
}

int ts_targets_open_cgroup(const char *path, GError **error)
{
    static const char *const roots[] = {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"};
    for (size_t i = 0; i < G_N_ELEMENTS(roots); i++) {
        g_autofree char *full = g_strconcat(roots[i], path, NULL);
        int folder = open(full, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && faccessat(folder, "cgroup.controllers", F_OK, 0) == 0)
            return folder;
        if (folder >= 0)
            close(folder);
    }
    (void)ts_fail(error,
                  "%s is no cgroup of version 2; give a folder under /sys/fs/cgroup, or what "
                  "follows 0:: in /proc/PID/cgroup",
                  path);
    return -1;
}

static void list_cgroup(const char *path, GArray *pids)
{
    g_autofree char *list = g_build_filename(path, "cgroup.procs", NULL), *text = NULL;
    if (!g_file_get_contents(list, &text, NULL, NULL))
        return;
    for (char *at = text, *end;; at = end) {
        pid_t pid = (pid_t)strtol(at, &end, 10);
        if (end == at)
            break;
        if (pid) /* One in another PID namespace is 0. */
            g_array_append_val(pids, pid);
    }
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    for (const char *name; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *inner = g_build_filename(path, name, NULL);
        if (g_file_test(inner, G_FILE_TEST_IS_DIR))
            list_cgroup(inner, pids);
    }
}

/* We may be among the descendants, with our shield and its helper. */
static bool is_part_of_us(pid_t pid, pid_t parent)
{
    return (pid == getppid() || parent == getppid()) && ts_runs_same_program(pid, getpid());
}

/* Parents come before their children. */
static void list_descendants(const GArray *roots, GArray *pids)
{
    g_autoptr(GHashTable) children =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    g_autoptr(GArray) all = ts_process_list();
    for (guint i = 0; i < all->len; i++) {
        struct ts_task_stat stat;
        pid_t pid = g_array_index(all, pid_t, i);
        if (!ts_process_stat(pid, &stat) || is_part_of_us(pid, stat.parent))
            continue;
        GArray *siblings = g_hash_table_lookup(children, GINT_TO_POINTER(stat.parent));
        if (!siblings)
            g_hash_table_insert(children, GINT_TO_POINTER(stat.parent),
                                siblings = g_array_new(false, false, sizeof pid));
        g_array_append_val(siblings, pid);
    }
    g_array_append_vals(pids, roots->data, roots->len);
    for (guint i = 0; i < pids->len; i++) {
        void *parent = GINT_TO_POINTER(g_array_index(pids, pid_t, i));
        const GArray *found = g_hash_table_lookup(children, parent);
        if (found)
            g_array_append_vals(pids, found->data, found->len);
        g_hash_table_remove(children, parent);
    }
}

static GArray *list_targets(const struct ts_record_options *options, int cgroup)
{
    if (options->scope == TS_SCOPE_MACHINE)
        return ts_process_list();
    GArray *pids = g_array_new(false, false, sizeof(pid_t));
    g_autofree char *folder = g_strdup_printf("/proc/self/fd/%d", cgroup);
    if (options->scope == TS_SCOPE_CGROUP)
        list_cgroup(folder, pids);
    else if (options->scope == TS_SCOPE_PROCESSES)
        list_descendants(options->pids, pids);
    return pids;
}

bool ts_targets_visit(const struct ts_record_options *options, int cgroup, ts_target_visitor *visit,
                      void *context, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    guint named = options->scope == TS_SCOPE_PROCESSES ? options->pids->len : 0;
    for (guint look = 0, before = G_MAXUINT; look < MOST_LOOKS && before != g_hash_table_size(seen);
         look++) {
        before = g_hash_table_size(seen);
        g_autoptr(GArray) pids = list_targets(options, cgroup);
        for (guint i = 0; i < pids->len; i++) {
            pid_t pid = g_array_index(pids, pid_t, i);
            if (g_hash_table_add(seen, GINT_TO_POINTER(pid)) &&
                !visit(context, pid, i < named, error))
                return false;
        }
    }
    return true;
}

char *ts_targets_command_line(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", ts_task_living(pid));
    char *words = NULL;
    size_t size = 0;
    g_file_get_contents(path, &words, &size, NULL);
    for (size_t i = 0; i + 1 < size; i++)
        if (!words[i])
            words[i] = ' ';
    return words ? g_strchomp(words) : NULL;
}
