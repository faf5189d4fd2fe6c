#include "space/mapped_files.h"

#include "process/memory.h"
#include "symbols/names.h"

#include <inttypes.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Files that wait to be opened hold a descriptor each. The usual limit is 1024 in all. */
    MOST_DESCRIPTORS = 384,
    LARGEST_VDSO = 1 << 20,
};

struct ts_mapped_files {
    char *sysroot;
    GHashTable *by_identity;
    gint descriptors;
};

static void close_descriptor(struct ts_mapped_file *file)
{
    if (file->descriptor < 0)
        return;
    close(file->descriptor);
    file->descriptor = -1;
    g_atomic_int_add(&file->owner->descriptors, -1);
}

static void destroy_file(void *data)
{
    struct ts_mapped_file *file = data;
    close_descriptor(file);
    g_clear_pointer(&file->binary, ts_binary_destroy);
    g_free(file->path);
    g_free(file->problem);
    g_free(file->root);
    g_free(file);
}

struct ts_mapped_files *ts_mapped_files_create(const char *sysroot)
{
    struct ts_mapped_files *files = g_new0(struct ts_mapped_files, 1);
    files->sysroot = g_strdup(sysroot);
    files->by_identity = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, destroy_file);
    return files;
}

void ts_mapped_files_destroy(struct ts_mapped_files *files)
{
    g_hash_table_unref(files->by_identity);
    g_free(files->sysroot);
    g_free(files);
}

static bool is_vdso(const char *path)
{
    return g_str_has_prefix(path, "[vdso");
}

bool ts_path_has_binary(const char *path)
{
    static const char *const anonymous[] = {"//anon", "/dev/zero", "/anon_hugepage", "/SYSV"};
    for (size_t i = 0; i < G_N_ELEMENTS(anonymous); i++)
        if (g_str_has_prefix(path, anonymous[i]))
            return false;
    return path[0] == '/' || is_vdso(path);
}

bool ts_path_may_be_generated(const char *path)
{
    if (path[0] == '[')
        return g_str_has_prefix(path, "[anon");
    return !ts_path_has_binary(path) || g_str_has_prefix(path, "/memfd:");
}

static struct ts_mapped_file *add_file(struct ts_mapped_files *files, const char *identity,
                                       const char *path)
{
    struct ts_mapped_file *file = g_new0(struct ts_mapped_file, 1);
    file->index = g_hash_table_size(files->by_identity);
    file->path = g_strdup(path);
    file->owner = files;
    file->descriptor = -1;
    g_hash_table_insert(files->by_identity, g_strdup(identity), file);
    return file;
}

struct ts_mapped_file *ts_mapped_files_recorded(struct ts_mapped_files *files, const char *path,
                                                const struct ts_build_id *build_id,
                                                const struct ts_abi *abi)
{
    g_autofree char *id = build_id ? ts_build_id_text(build_id) : g_strdup("");
    g_autofree char *identity = g_strjoin(" ", "recorded", id, abi ? abi->name : "", path, NULL);
    struct ts_mapped_file *file = g_hash_table_lookup(files->by_identity, identity);
    if (!file) {
        file = add_file(files, identity, path);
        file->abi = abi;
        if (build_id)
            file->build_id = *build_id;
    }
    return file;
}

struct ts_mapped_file *ts_mapped_files_adopt(struct ts_mapped_files *files, const char *path,
                                             struct ts_binary *binary)
{
    g_autofree char *identity = g_strdup_printf("adopted %p", (void *)binary);
    struct ts_mapped_file *file = add_file(files, identity, path);
    file->binary = binary;
    return file;
}

/* Processes of one word size share a vDSO, and ours is at hand even after theirs has gone. */
static struct ts_mapped_file *live_vdso(struct ts_mapped_files *files, int pid,
                                        const struct ts_process_mapping *mapping)
{
    uint64_t own = getauxval(AT_SYSINFO_EHDR);
    bool like_ours = own && (mapping->start > UINT32_MAX) == (own > UINT32_MAX);
    const char *identity = like_ours ? "our vDSO" : "another vDSO";
    struct ts_mapped_file *file = g_hash_table_lookup(files->by_identity, identity);
    if (file)
        return file;
    size_t size = MIN(mapping->end - mapping->start, LARGEST_VDSO);
    g_autofree void *bytes = g_malloc(size);
    size =
        ts_remote_read(like_ours ? getpid() : pid, like_ours ? own : mapping->start, bytes, size);
    struct ts_binary *binary = ts_binary_open_memory(bytes, size, mapping->path, NULL, NULL);
    if (!binary)
        return NULL;
    file = add_file(files, identity, mapping->path);
    file->binary = binary;
    return file;
}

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

struct ts_mapped_file *ts_mapped_files_live(struct ts_mapped_files *files, int pid,
                                            const struct ts_process_mapping *mapping)
{
    if (is_vdso(mapping->path))
        return live_vdso(files, pid, mapping);

    /* A build that writes over a program keeps its inode, so the time counts too. */
    struct stat status = {0};
    int descriptor = ts_mapping_open(pid, mapping);
    if (descriptor >= 0)
        fstat(descriptor, &status);
    g_autofree char *identity = g_strdup_printf(
        "live %" PRIx64 " %" PRIx64 " %" PRIx64 ".%lx %s", (uint64_t)status.st_dev, mapping->inode,
        (uint64_t)status.st_mtim.tv_sec, (unsigned long)status.st_mtim.tv_nsec, mapping->path);
    struct ts_mapped_file *file = g_hash_table_lookup(files->by_identity, identity);
    if (!file) {
        file = add_file(files, identity, mapping->path);
        file->pid = pid;
        file->place = *mapping;
        file->place.path = file->path;
        file->root = ts_root_if_other(pid);
        if (descriptor >= 0 && g_atomic_int_get(&files->descriptors) < MOST_DESCRIPTORS) {
            g_atomic_int_inc(&files->descriptors);
            file->descriptor = descriptor;
            return file;
        }
    }
    if (descriptor >= 0)
        close(descriptor);
    return file;
}

static struct ts_binary *open_live(struct ts_mapped_file *file, GError **error)
{
    struct ts_binary_options options = {.sysroot = file->owner->sysroot ?: file->root};
    if (file->descriptor < 0) {
        file->descriptor = ts_mapping_open(file->pid, &file->place);
        if (file->descriptor < 0) {
            (void)ts_fail(error,
                          "%s: cannot open the file that the program had mapped: it is "
                          "gone, or we may not read it",
                          file->path);
            return NULL;
        }
        g_atomic_int_inc(&file->owner->descriptors);
    }
    struct ts_binary *binary =
        ts_binary_open_descriptor(file->descriptor, file->path, &options, error);
    close_descriptor(file);
    return binary;
}

static struct ts_binary *open_recorded(const struct ts_mapped_file *file, GError **error)
{
    struct ts_binary_options options = {.sysroot = file->owner->sysroot};
    return ts_binary_find(file->path, file->build_id.size ? &file->build_id : NULL, file->abi,
                          &options, error);
}

struct ts_binary *ts_mapped_file_open(struct ts_mapped_file *file)
{
    if (g_once_init_enter(&file->opened)) {
        g_autoptr(GError) error = NULL;
        struct ts_export unused;
        if (!file->binary)
            file->binary = file->pid ? open_live(file, &error) : open_recorded(file, &error);
        if (file->binary) {
            ts_source_prepare(file->binary);
            file->build_id = file->binary->build_id;
            file->is_loader = ts_binary_export(file->binary, "_dl_debug_state", &unused);
            file->has_v8 = ts_binary_export(file->binary, "_ZN2v82V810GetVersionEv", &unused);
        } else {
            file->problem = g_strdup(error->message);
        }
        g_once_init_leave(&file->opened, 1);
    }
    return file->binary;
}
