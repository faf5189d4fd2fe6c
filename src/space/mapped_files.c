#include "space/mapped_files.h"

#include "base/mapped_file.h"
#include "process/memory.h"
#include "process/root.h"
#include "runtimes/runtimes.h"
#include "symbols/names.h"
#include "symbols/zip.h"

#include <elf.h>
#include <inttypes.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Files that wait to be opened hold a descriptor each. The usual limit is 1024 in all. */
    MOST_DESCRIPTORS = 384,
    LARGEST_VDSO = 1 << 20,
    LARGEST_COPIED_AT_ONCE = 256 << 10,
    MOST_COPIED_BYTES = 64 << 20, /* Of all files together. */
};

#define ZIP_MAGIC "PK\3\4"
#define OVERWRITTEN                                                                                \
    "%s: was written over before its names could be read. Delete the old file before you copy or " \
    "build a new one"

struct ts_mapped_files {
    char *sysroot;
    GHashTable *by_identity;
    bool offline;
    int64_t recorded_us; /* Or 0. */
    gint descriptors, copied_bytes;
    unsigned missed;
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
    g_clear_pointer(&file->copy, g_bytes_unref);
    g_free(file->path);
    g_free(file->member_path);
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

void ts_mapped_files_stay_offline(struct ts_mapped_files *files)
{
    files->offline = true;
}

void ts_mapped_files_recorded_by(struct ts_mapped_files *files, int64_t time_us)
{
    files->recorded_us = time_us;
}

unsigned ts_mapped_files_missed(const struct ts_mapped_files *files)
{
    return files->missed;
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
    return (path[0] == '/' && !strstr(path, "/libhugetlbfs.tmp.")) || is_vdso(path);
}

bool ts_path_may_be_generated(const char *path)
{
    if (path[0] == '[')
        return g_str_has_prefix(path, "[anon") || !strcmp(path, "[sigpage]");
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

static bool is_named_as_zip(const char *path)
{
    static const char *const endings[] = {".zip", ".apk", ".aar", ".jar"};
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        if (g_str_has_suffix(path, endings[i]))
            return true;
    return false;
}

struct ts_mapped_file *ts_mapped_files_recorded_at(struct ts_mapped_files *files, const char *path,
                                                   uint64_t offset,
                                                   const struct ts_build_id *build_id,
                                                   const struct ts_abi *abi)
{
    g_autofree char *id = build_id ? ts_build_id_text(build_id) : g_strdup("");
    g_autofree char *identity =
        g_strdup_printf("recorded %s %s %" PRIx64 " %s", id, abi ? abi->name : "",
                        is_named_as_zip(path) ? offset : 0, path);
    struct ts_mapped_file *file = g_hash_table_lookup(files->by_identity, identity);
    if (!file) {
        file = add_file(files, identity, path);
        file->abi = abi;
        file->place.offset = offset;
        if (build_id)
            file->build_id = *build_id;
    }
    return file;
}

struct ts_mapped_file *ts_mapped_files_recorded(struct ts_mapped_files *files, const char *path,
                                                const struct ts_build_id *build_id,
                                                const struct ts_abi *abi)
{
    return ts_mapped_files_recorded_at(files, path, 0, build_id, abi);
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
    struct ts_binary *binary = ts_binary_open_memory(
        bytes, size, mapping->path, &(struct ts_binary_options){.offline = files->offline}, NULL);
    if (!binary)
        return NULL;
    file = add_file(files, identity, mapping->path);
    file->binary = binary;
    return file;
}

static int64_t microseconds_of(struct timespec time)
{
    return (int64_t)time.tv_sec * G_USEC_PER_SEC + time.tv_nsec / 1000;
}

static bool has_magic(int descriptor, const char *magic)
{
    char start[sizeof ELFMAG] = "";
    return pread(descriptor, start, strlen(magic), 0) > 0 && !strcmp(start, magic);
}

static bool was_written(const struct ts_mapped_file *file, const struct stat *now)
{
    return now->st_size != file->size || microseconds_of(now->st_mtim) != file->modified_us;
}

/* A package manager puts a new file in the place of an old one, which leaves the old bytes. A build
 * or a copy writes over them, and then a mapping of the file would show the new. */
static bool may_be_overwritten(const char *path)
{
    static const char *const managed[] = {"/usr/", "/lib", "/bin/", "/sbin/", "/nix/", "/snap/"};
    for (size_t i = 0; i < G_N_ELEMENTS(managed); i++)
        if (g_str_has_prefix(path, managed[i]))
            return g_str_has_prefix(path, "/usr/local/");
    return true;
}

/* Its bytes as they were when it was first seen, or NULL. */
static GBytes *copy_file(struct ts_mapped_file *file)
{
    if (!may_be_overwritten(file->path) || file->size > MOST_COPIED_BYTES ||
        !has_magic(file->descriptor, ELFMAG))
        return NULL;
    gint size = (gint)file->size;
    if (g_atomic_int_add(&file->owner->copied_bytes, size) > MOST_COPIED_BYTES - size) {
        g_atomic_int_add(&file->owner->copied_bytes, -size);
        return NULL;
    }
    struct stat status;
    g_autofree void *bytes = g_try_malloc((size_t)size);
    if (!bytes || pread(file->descriptor, bytes, (size_t)size, 0) != size ||
        fstat(file->descriptor, &status) || was_written(file, &status))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), (size_t)size);
}

static struct ts_mapped_file *overwritten_file(struct ts_mapped_files *files, const char *path)
{
    g_autofree char *identity = g_strconcat("overwritten ", path, NULL);
    struct ts_mapped_file *file = g_hash_table_lookup(files->by_identity, identity);
    if (!file) {
        file = add_file(files, identity, path);
        file->problem = g_strdup_printf(OVERWRITTEN, path);
    }
    return file;
}

struct ts_mapped_file *ts_mapped_files_live_since(struct ts_mapped_files *files, int pid,
                                                  const struct ts_process_mapping *mapping,
                                                  int64_t age_us)
{
    if (is_vdso(mapping->path))
        return live_vdso(files, pid, mapping);

    /* Writing over a file keeps its inode, so the time and the size count too. */
    struct stat status = {0};
    int descriptor = ts_mapping_open(pid, mapping);
    if (descriptor >= 0)
        fstat(descriptor, &status);
    int64_t modified = microseconds_of(status.st_mtim), now = g_get_real_time();
    bool is_zip = descriptor >= 0 && has_magic(descriptor, ZIP_MAGIC);
    g_autofree char *identity =
        g_strdup_printf("live %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %s",
                        (uint64_t)status.st_dev, mapping->inode, (uint64_t)modified,
                        (uint64_t)status.st_size, is_zip ? mapping->offset : 0, mapping->path);
    bool is_news = age_us && !ts_path_may_be_generated(mapping->path);
    bool overwritten = is_news && modified > now - age_us && modified <= now;
    struct ts_mapped_file *file = overwritten ? overwritten_file(files, mapping->path)
                                              : g_hash_table_lookup(files->by_identity, identity);
    files->missed += overwritten || (is_news && !file && descriptor < 0);
    if (!file) {
        file = add_file(files, identity, mapping->path);
        file->pid = pid;
        file->place = *mapping;
        file->place.path = file->path;
        file->root = ts_root_if_other(pid);
        file->size = status.st_size;
        file->modified_us = modified;
        file->descriptor = descriptor;
        /* A small program may have been built again before its first sample is unwound. */
        if (descriptor >= 0 && status.st_size <= LARGEST_COPIED_AT_ONCE)
            file->copy = copy_file(file);
        if (descriptor >= 0 && !file->copy &&
            g_atomic_int_get(&files->descriptors) < MOST_DESCRIPTORS) {
            g_atomic_int_inc(&files->descriptors);
            return file;
        }
        file->descriptor = -1;
    }
    if (descriptor >= 0)
        close(descriptor);
    return file;
}

struct ts_mapped_file *ts_mapped_files_live(struct ts_mapped_files *files, int pid,
                                            const struct ts_process_mapping *mapping)
{
    return ts_mapped_files_live_since(files, pid, mapping, 0);
}

static GBytes *live_bytes(struct ts_mapped_file *file, GError **error)
{
    struct stat status;
    if (file->copy)
        return g_bytes_ref(file->copy);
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
    GBytes *bytes = NULL;
    if ((file->copy = copy_file(file)))
        bytes = g_bytes_ref(file->copy);
    else if (file->size && !fstat(file->descriptor, &status) && was_written(file, &status))
        (void)ts_fail(error, OVERWRITTEN, file->path);
    else
        bytes = ts_map_descriptor(file->descriptor, file->path, error);
    close_descriptor(file);
    return bytes;
}

/* Whether the bytes are not themselves ELF. If the mapping is of a member of a zip file, notes
 * which. */
static bool look_inside(struct ts_mapped_file *file, GBytes *bytes, struct ts_zip_member *member)
{
    size_t size;
    const void *start = g_bytes_get_data(bytes, &size);
    if (size < SELFMAG || !memcmp(start, ELFMAG, SELFMAG))
        return false;
    if (ts_zip_member_at(bytes, file->place.offset, member)) {
        file->member_offset = member->offset;
        file->member_path = g_strdup_printf("%s" TS_ZIP_SEPARATOR "%.*s", file->path,
                                            (int)member->name_length, member->name);
    }
    return true;
}

static struct ts_binary *open_live(struct ts_mapped_file *file, GError **error)
{
    struct ts_binary_options options = {.sysroot = file->owner->sysroot ?: file->root,
                                        .offline = file->owner->offline};
    g_autoptr(GBytes) bytes = live_bytes(file, error);
    struct ts_zip_member member = {0};
    if (!bytes)
        return NULL;
    file->is_foreign = look_inside(file, bytes, &member);
    return ts_binary_open_bytes(file->member_path
                                    ? g_bytes_new_from_bytes(bytes, member.offset, member.size)
                                    : g_bytes_ref(bytes),
                                file->member_path ?: file->path, &options, error);
}

static struct ts_binary *open_recorded(struct ts_mapped_file *file, GError **error)
{
    struct ts_binary_options options = {.sysroot = file->owner->sysroot};
    const struct ts_build_id *id = file->build_id.size ? &file->build_id : NULL;
    struct stat status;
    if (!id && !options.sysroot && file->owner->recorded_us && !stat(file->path, &status) &&
        microseconds_of(status.st_mtim) > file->owner->recorded_us) {
        (void)ts_fail(
            error,
            "%s: is newer than the recording, which has no build-id for it. Name a folder that "
            "holds the old file with --sysroot, or give --sysroot / if it is the same",
            file->path);
        return NULL;
    }
    struct ts_binary *binary = ts_binary_find(file->path, id, file->abi, &options, error);
    if (binary)
        return binary;
    g_autofree char *rooted = g_strconcat(options.sysroot ?: "", file->path, NULL);
    g_autoptr(GBytes) bytes = ts_map_file(rooted, NULL) ?: ts_map_file(file->path, NULL);
    struct ts_zip_member member = {0};
    file->is_foreign = bytes && look_inside(file, bytes, &member) && !id;
    return file->member_path ? ts_binary_find(file->member_path, id, file->abi, &options, NULL)
                             : NULL;
}

static void learn_from_binary(struct ts_mapped_file *file)
{
    struct ts_export unused;
    if (!file->owner->offline)
        ts_source_prepare(file->binary);
    file->build_id = file->binary->build_id;
    file->is_foreign = false;
    file->is_loader = ts_binary_export(file->binary, "_dl_debug_state", &unused);
    for (unsigned i = 0; i < TS_RUNTIME_COUNT; i++)
        if (ts_runtimes[i]->export &&
            ts_binary_export(file->binary, ts_runtimes[i]->export, &unused))
            file->runtime = ts_runtimes[i];
}

struct ts_binary *ts_mapped_file_open(struct ts_mapped_file *file)
{
    if (g_once_init_enter(&file->opened)) {
        g_autoptr(GError) error = NULL;
        if (!file->binary && !file->problem)
            file->binary = file->pid ? open_live(file, &error) : open_recorded(file, &error);
        if (file->binary)
            learn_from_binary(file);
        else if (error)
            file->problem = g_strdup(error->message);
        g_once_init_leave(&file->opened, 1);
    }
    return file->binary;
}

bool ts_mapped_file_bias(struct ts_mapped_file *file, uint64_t start, uint64_t size,
                         uint64_t offset, uint64_t *out)
{
    const struct ts_binary *binary = ts_mapped_file_open(file);
    return binary && offset >= file->member_offset &&
           ts_binary_bias(binary, start, size, offset - file->member_offset, out);
}

char *ts_mapped_file_damage(const struct ts_mapped_file *file)
{
    struct stat status;
    g_autofree char *path = g_strconcat(file->root ?: "", file->path, NULL);
    if (!file->size || file->copy || stat(path, &status) || status.st_ino != file->place.inode ||
        !was_written(file, &status))
        return NULL;
    return g_strdup_printf(OVERWRITTEN, file->path);
}
