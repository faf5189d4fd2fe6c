#include "trace/qemu/emulator.h"

#include "base/mapped_file.h"
#include "core/base/reader.h"
#include "core/image/elf.h"
#include "trace/qemu/channel.h"

#include <elf.h>

static const char plugin_name[] = "truestack-qemu.so";

static bool open_elf(GBytes *bytes, struct ts_elf *elf)
{
    return bytes && ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), elf);
}

/* NULL for a static program. */
static char *loader_of(const char *path)
{
    g_autoptr(GBytes) bytes = ts_map_file(path, NULL);
    struct ts_elf elf;
    if (!open_elf(bytes, &elf))
        return NULL;
    for (uint32_t i = 0; i < elf.program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(&elf, i);
        if (header.type == PT_INTERP && header.offset < elf.size)
            return g_strndup((const char *)elf.bytes + header.offset,
                             MIN(header.file_size, elf.size - header.offset));
    }
    return NULL;
}

static bool is_under(const char *root, const char *path)
{
    g_autofree char *joined = g_build_filename(root, path, NULL);
    return g_file_test(joined, G_FILE_TEST_EXISTS);
}

/* Where QEMU is to look for files before it looks in this machine's own folders. */
static char *sysroot_of(const struct ts_trace_request *request, const char *loader)
{
    const char *chosen = request->sysroot ?: g_getenv("QEMU_LD_PREFIX");
    if (chosen)
        return g_canonicalize_filename(chosen, NULL);
    /* With multiarch, the libraries that go with this machine's loader are this machine's. */
    if (loader && is_under("/", loader))
        return g_strdup("/");
    return g_build_filename("/usr", request->abi->triplet, NULL);
}

static char *find_qemu(const struct ts_trace_request *request, GError **error)
{
    g_autofree char *usual = g_strconcat("qemu-", request->abi->qemu, NULL);
    char *found = g_find_program_in_path(request->qemu ?: usual);
    if (!found && request->qemu)
        (void)ts_fail(error,
                      "--qemu %s is not a program that can be run; Debian's qemu-user has %s",
                      request->qemu, usual);
    else if (!found)
        (void)ts_fail(error,
                      "%s is for %s and needs %s, which is not in PATH; install qemu-user, or name "
                      "the emulator with --qemu",
                      request->path, request->abi->name, usual);
    return found;
}

/* Beside the command in a build tree, and otherwise where it is installed. */
static char *find_plugin(GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ?: "");
    g_autofree char *installed = g_canonicalize_filename(TS_PLUGIN_FOLDER, self ? folder : NULL);
    if (is_under(folder, plugin_name))
        return g_build_filename(folder, plugin_name, NULL);
    if (is_under(installed, plugin_name))
        return g_build_filename(installed, plugin_name, NULL);
    (void)ts_fail(error, "the QEMU plugin %s is in neither %s nor %s; run \"make install\" again",
                  plugin_name, folder, installed);
    return NULL;
}

static bool check_loader(const struct ts_trace_request *request, const char *loader,
                         const char *sysroot, GError **error)
{
    if (request->sysroot && !g_file_test(sysroot, G_FILE_TEST_IS_DIR))
        return ts_fail(error, "--sysroot %s is not a folder", request->sysroot);
    return !loader || is_under(sysroot, loader) || is_under("/", loader) ||
           ts_fail(error,
                   "%s needs the loader %s, which is not under %s; install libc6-%s-cross, or give "
                   "--sysroot a copy of its machine's files",
                   request->path, loader, sysroot, request->abi->debian);
}

/* QEMU reads the version that a plugin is for before it says which it has. From 11.1 on it takes
 * only the newest, which no symbol tells from the one before. */
static bool needs_newest_api(const char *qemu)
{
    const char *command[] = {qemu, "--version", NULL};
    g_autofree char *text = NULL;
    g_spawn_sync(NULL, (char **)command, NULL,
                 G_SPAWN_STDERR_TO_DEV_NULL | G_SPAWN_LEAVE_DESCRIPTORS_OPEN, NULL, NULL, &text,
                 NULL, NULL, NULL);
    char *version = text ? strstr(text, " version ") : NULL;
    uint64_t major = version ? g_ascii_strtoull(version + strlen(" version "), &version, 10) : 0;
    return major > 11 ||
           (major == 11 && *version == '.' && g_ascii_strtoull(version + 1, NULL, 10));
}

/* The plugin reads this command line too, and makes one like it to follow an exec. */
char **ts_emulator_command(const struct ts_trace_request *request, int channel, GError **error)
{
    g_autofree char *loader = loader_of(request->path), *sysroot = sysroot_of(request, loader);
    g_autofree char *qemu = find_qemu(request, error), *plugin = qemu ? find_plugin(error) : NULL;
    if (!plugin || !check_loader(request, loader, sysroot, error))
        return NULL;
    g_autoptr(GString) option = g_string_new(plugin);
    g_string_replace(option, ",", ",,", 0);
    g_string_prepend(option, "file=");
    g_string_append_printf(option, "%s,channel=%d",
                           needs_newest_api(qemu) ? "," TS_NEWEST_API_OPTION : "", channel);

    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add_many(command, qemu, "-plugin", option->str, "-L", sysroot, "-0",
                            request->arguments[0], "--", request->path, NULL);
    g_strv_builder_addv(command, (const char **)request->arguments + 1);
    return g_strv_builder_end(command);
}

bool ts_emulator_blame_plugin(const struct ts_trace_request *request, char *const *command,
                              GError **error)
{
    return ts_fail(error,
                   "%s did not load the tracing plugin; static builds of QEMU, such as Debian 13's "
                   "qemu-user, have no plugin support. Give --qemu one that has: Debian 12's "
                   "qemu-user, conda-forge's qemu-execve-%s, or a build with --enable-plugins",
                   command[0], request->abi->qemu);
}

static bool is_installed(const struct ts_trace_request *request, const char *sysroot,
                         const char *library)
{
    g_autofree char *folders = g_strdup_printf("lib:lib64:usr/lib:usr/lib64:lib/%s:usr/lib/%s",
                                               request->abi->triplet, request->abi->triplet);
    g_auto(GStrv) list = g_strsplit(folders, ":", 0);
    for (char **folder = list; *folder; folder++) {
        g_autofree char *path = g_build_filename(*folder, library, NULL);
        if (is_under(sysroot, path))
            return true;
    }
    return false;
}

/* The first library that the program names and the sysroot lacks, or NULL. */
static char *missing_library(const struct ts_trace_request *request, const char *sysroot)
{
    g_autoptr(GBytes) bytes = ts_map_file(request->path, NULL);
    struct ts_elf elf;
    struct ts_elf_section dynamic, names;
    if (!open_elf(bytes, &elf) || !ts_elf_section_named(&elf, ".dynamic", &dynamic) ||
        !ts_elf_section_named(&elf, ".dynstr", &names))
        return NULL;
    for (struct ts_reader in = ts_reader_of(dynamic.bytes, dynamic.size, elf.big_endian);
         ts_reader_left(&in);) {
        uint64_t tag = ts_read(&in, elf.word_size), offset = ts_read(&in, elf.word_size);
        if (tag != DT_NEEDED || offset >= names.size)
            continue;
        g_autofree char *name = g_strndup((const char *)names.bytes + offset, names.size - offset);
        if (!is_installed(request, sysroot, name))
            return g_steal_pointer(&name);
    }
    return NULL;
}

/* Debian's rule: libgomp.so.1 is in libgomp1, and libgcc_s.so.1 in libgcc-s1. */
static char *package_of(const char *library)
{
    GString *name = g_string_new(library);
    const char *ending = strstr(library, ".so");
    bool after_digit = ending && ending > library && g_ascii_isdigit(ending[-1]);
    if (!g_string_replace(name, ".so.", after_digit ? "-" : "", 1))
        g_string_replace(name, ".so", "", 1);
    g_string_replace(name, "_", "-", 0);
    return g_string_free(g_string_ascii_down(name), false);
}

bool ts_emulator_check_libraries(const struct ts_trace_request *request, GError **error)
{
    g_autofree char *loader = loader_of(request->path), *sysroot = sysroot_of(request, loader);
    if (!loader)
        return true;
    g_autofree char *library = missing_library(request, sysroot);
    g_autofree char *package = package_of(library ?: "LIBRARY");
    return ts_fail(error,
                   "%s needs %s, which is not under %s; install it (Debian would call it "
                   "%s-%s-cross), or give --sysroot a copy of its machine's files",
                   request->path, library ?: "the library that its loader names", sysroot, package,
                   request->abi->debian);
}
