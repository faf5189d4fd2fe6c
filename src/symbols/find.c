#include "symbols/find.h"

#include "base/mapped_file.h"
#include "core/base/reader.h"
#include "symbols/zip.h"

#include <dlfcn.h>
#include <elf.h>
#include <elfutils/debuginfod.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>
#include <zlib.h>

#define DEBUG_FOLDER "/usr/lib/debug"

struct file_search {
    const struct ts_build_id *build_id; /* Empty if any will do. */
    const struct ts_elf *like;          /* For the machine, word size and byte order; or NULL. */
    const uint32_t *checksum;           /* What a file must have if it has no build-id; or NULL. */
    struct ts_elf_file *found;
    GString *tried; /* May be NULL. */
    bool offline;
};

static uint32_t checksum_of(const struct ts_elf_file *file)
{
    return (uint32_t)crc32_z(0, file->elf.bytes, file->elf.size);
}

static bool check_match(const struct file_search *search, const struct ts_elf_file *file,
                        GError **error)
{
    const struct ts_elf *like = search->like, *elf = &file->elf;
    if (like && (like->machine != elf->machine || like->word_size != elf->word_size ||
                 like->big_endian != elf->big_endian))
        return ts_fail(error, "%s: is for another architecture", file->path);
    if (search->checksum && !(search->build_id->size && file->build_id.size))
        return checksum_of(file) == *search->checksum;
    if (search->build_id->size && !ts_build_id_equal(search->build_id, &file->build_id))
        return ts_fail(error, "%s: is another build", file->path);
    return true;
}

/* Takes `bytes`, or `error` if they are NULL. */
static bool consider(struct file_search *search, GBytes *bytes, const char *path, GError *error)
{
    g_autoptr(ts_elf_file) file = ts_elf_file_create(bytes, path, &error);
    if (file && check_match(search, file, &error))
        search->found = g_steal_pointer(&file);
    if (error && search->tried)
        g_string_append_printf(search->tried, "%s%s", search->tried->len ? "; " : "",
                               error->message);
    g_clear_error(&error);
    return search->found != NULL;
}

static GBytes *map_file_or_member(const char *path, GError **error)
{
    const char *separator = strstr(path, TS_ZIP_SEPARATOR);
    g_autofree char *archive_path = separator ? g_strndup(path, separator - path) : NULL;
    g_autoptr(GBytes) archive = separator ? ts_map_file(archive_path, NULL) : NULL;
    struct ts_zip_member member;
    if (archive && ts_zip_member_named(archive, separator + strlen(TS_ZIP_SEPARATOR), &member))
        return g_bytes_new_from_bytes(archive, member.offset, member.size);
    return ts_map_file(path, error);
}

static G_GNUC_PRINTF(2, 3) bool try_path(struct file_search *search, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *path = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    GError *error = NULL;
    GBytes *bytes = map_file_or_member(path, &error);
    return consider(search, bytes, path, error);
}

/* FOLDER/.build-id/xx/yyyy, followed by `ending`. */
static bool try_build_id(struct file_search *search, const char *root, const char *folder,
                         const char *ending)
{
    g_autofree char *id = ts_build_id_text(search->build_id);
    return root && *id &&
           try_path(search, "%s%s/.build-id/%.2s/%s%s", root, folder, id, id + 2, ending);
}

static bool try_perf_cache(struct file_search *search, const char *entry)
{
    const char *folder = g_getenv("PERF_BUILDID_DIR");
    return try_build_id(search, folder ? folder : g_get_home_dir(), folder ? "" : "/.debug", entry);
}

bool ts_debuginfod_is_set(void)
{
    const char *urls = g_getenv(DEBUGINFOD_URLS_ENV_VAR);
    return urls && *urls;
}

#define LOOK_UP(library, function) ((__typeof__(function) *)dlsym(library, #function))

/* The client is loaded only now, since it brings in curl and some thirty other libraries. */
static bool try_debuginfod(struct file_search *search, bool executable)
{
    if (search->offline || !ts_debuginfod_is_set() || !search->build_id->size)
        return false;
    void *library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW);
    debuginfod_client *client = library ? LOOK_UP(library, debuginfod_begin)() : NULL;
    if (!client) {
        static gsize warned;
        if (g_once_init_enter(&warned)) {
            ts_warn("DEBUGINFOD_URLS is set, but its client is missing; install libdebuginfod1");
            g_once_init_leave(&warned, 1);
        }
        return false;
    }
    __auto_type fetch = executable ? LOOK_UP(library, debuginfod_find_executable)
                                   : LOOK_UP(library, debuginfod_find_debuginfo);
    g_autofree char *path = NULL;
    int descriptor = fetch(client, search->build_id->bytes, search->build_id->size, &path);
    LOOK_UP(library, debuginfod_end)(client);
    if (descriptor < 0)
        return false;
    close(descriptor);
    return try_path(search, "%s", path);
}

static bool try_installed_debug_file(struct file_search *search, const char *sysroot)
{
    return try_build_id(search, sysroot, DEBUG_FOLDER, ".debug") ||
           try_build_id(search, "", DEBUG_FOLDER, ".debug");
}

/* The folder that holds the file itself, past any symbolic links to it. */
static char *real_folder(const struct ts_elf_file *file)
{
    g_autofree char *real = realpath(file->path, NULL);
    return g_path_get_dirname(real ? real : file->path);
}

/* .gnu_debuglink holds a file's name, padding to 4 bytes, and its checksum. */
static bool try_debug_link(struct file_search *search, struct ts_elf_file *file,
                           const char *sysroot)
{
    struct ts_table link;
    if (!ts_elf_file_section(file, ".gnu_debuglink", &link))
        return false;
    struct ts_reader reader = ts_reader_of(link.bytes, link.size, file->elf.big_endian);
    const char *name = ts_read_string(&reader);
    ts_read_bytes(&reader, -(reader.at - link.bytes) & 3);
    uint32_t checksum = (uint32_t)ts_read(&reader, 4);
    if (!name || reader.failed)
        return false;

    struct file_search linked = {
        .build_id = search->build_id, .like = search->like, .checksum = &checksum};
    g_autofree char *folder = real_folder(file), *own_name = g_path_get_basename(file->path);
    g_autofree char *root = sysroot ? realpath(sysroot, NULL) : NULL;
    const char *inside =
        root && root[1] && g_str_has_prefix(folder, root) ? folder + strlen(root) : folder;
    bool found = (strcmp(name, own_name) != 0 && try_path(&linked, "%s/%s", folder, name)) ||
                 try_path(&linked, "%s/.debug/%s", folder, name) ||
                 (sysroot && (try_path(&linked, "%s" DEBUG_FOLDER "%s/%s", sysroot, inside, name) ||
                              try_path(&linked, "%s%s/%s", sysroot, inside, name))) ||
                 try_path(&linked, DEBUG_FOLDER "%s/%s", inside, name);
    search->found = linked.found;
    return found;
}

struct ts_elf_file *ts_find_debug_file(struct ts_elf_file *file,
                                       const struct ts_search_options *options)
{
    const char *sysroot = options->sysroot;
    struct file_search search = {
        .build_id = &file->build_id, .like = &file->elf, .offline = options->offline};
    if (ts_elf_file_has(file, ".debug_info") && ts_elf_file_has(file, ".symtab"))
        return NULL;
    bool found = try_installed_debug_file(&search, sysroot) ||
                 try_debug_link(&search, file, sysroot) || try_perf_cache(&search, "/debug") ||
                 try_debuginfod(&search, false);
    return found ? search.found : NULL;
}

/* .gnu_debugaltlink holds a path and a build-id. */
struct ts_elf_file *ts_find_shared_debug_file(struct ts_elf_file *file,
                                              const struct ts_search_options *options)
{
    const char *sysroot = options->sysroot;
    struct ts_table link;
    if (!ts_elf_file_section(file, ".gnu_debugaltlink", &link))
        return NULL;
    struct ts_reader reader = ts_reader_of(link.bytes, link.size, false);
    const char *path = ts_read_string(&reader);
    struct ts_build_id id = {.size = (uint8_t)MIN(ts_reader_left(&reader), TS_MAX_BUILD_ID)};
    if (!path || !id.size)
        return NULL;
    memcpy(id.bytes, reader.at, id.size);

    struct file_search search = {.build_id = &id, .offline = options->offline};
    g_autofree char *folder = path[0] == '/' ? g_strdup("") : real_folder(file);
    bool found = (sysroot && try_path(&search, "%s/%s", sysroot, path)) ||
                 try_path(&search, "%s/%s", folder, path) ||
                 try_installed_debug_file(&search, sysroot) || try_debuginfod(&search, false);
    return found ? search.found : NULL;
}

static bool try_own_vdso(struct file_search *search)
{
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (!header || !search->build_id->size)
        return false;
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    return consider(search, g_bytes_new_static(header, size), "this machine's [vdso]", NULL);
}

static bool try_vdso(struct file_search *search, const char *sysroot)
{
    return (sysroot && (try_path(search, "%s/vdso.so", sysroot) ||
                        try_path(search, "%s/../vdso.so", sysroot))) ||
           try_own_vdso(search) || try_perf_cache(search, "/vdso");
}

/* A sysroot's absolute symbolic links lead back into it, and not out to this machine. */
static char *resolve_under(const char *sysroot, const char *path)
{
    enum { MAX_LINKS = 40 };
    char *resolved = g_build_filename(sysroot, path, NULL);
    for (unsigned i = 0; i < MAX_LINKS; i++) {
        g_autofree char *link = g_file_read_link(resolved, NULL);
        if (!link)
            break;
        g_autofree char *folder = g_path_get_dirname(resolved);
        g_free(resolved);
        resolved = g_build_filename(link[0] == '/' ? sysroot : folder, link, NULL);
    }
    return resolved;
}

static bool try_sysroot(struct file_search *search, const char *sysroot, const char *path)
{
    /* Where /lib is a link to /usr/lib on only one side, a file has either name. A cross sysroot
     * has its libraries in /lib alone, and a folder of copies may have no layout at all. */
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *in_lib = g_build_filename("/lib", name, NULL);
    g_autofree char *merged = g_str_has_prefix(path, "/usr/") ? g_strdup(path + strlen("/usr"))
                                                              : g_strconcat("/usr", path, NULL);
    const char *paths[] = {path, merged, in_lib, name};
    unsigned count = search->build_id->size ? TS_COUNT(paths) : 2;
    GString *tried = search->tried;
    for (unsigned i = 0; i < count && !search->found; i++) {
        g_autofree char *resolved = resolve_under(sysroot, paths[i]);
        try_path(search, "%s", resolved);
        search->tried = NULL;
    }
    search->tried = tried;
    return search->found != NULL;
}

static bool try_everywhere(struct file_search *search, const char *path, const char *sysroot)
{
    if (g_str_has_prefix(path, "[vdso"))
        return try_vdso(search, sysroot);
    return (sysroot && try_sysroot(search, sysroot, path)) || try_path(search, "%s", path) ||
           try_perf_cache(search, "/elf") || try_debuginfod(search, true);
}

struct ts_elf_file *ts_find_file(const char *path, const struct ts_build_id *build_id,
                                 const struct ts_abi *abi, const struct ts_search_options *options,
                                 GError **error)
{
    static const struct ts_build_id any_build;
    g_autoptr(GString) tried = g_string_new(NULL);
    struct file_search search = {
        .build_id = build_id ? build_id : &any_build, .tried = tried, .offline = options->offline};
    struct ts_elf like;
    if (abi) {
        like = (struct ts_elf){.machine = abi->elf_machine,
                               .word_size = abi->word_size,
                               .big_endian = abi->big_endian};
        search.like = &like;
    }
    if (!try_everywhere(&search, path, options->sysroot)) {
        g_autofree char *id = ts_build_id_text(search.build_id);
        (void)ts_fail(error, "cannot find %s%s%s (%s); name a folder that holds it with --sysroot",
                      path, *id ? " with build-id " : "", id,
                      tried->len ? tried->str : "it has no build-id to look for");
    }
    return search.found;
}
