#include "record/exempt.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"
#include "process/maps.h"
#include "process/tasks.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char leak_sanitizer[] = "it uses LeakSanitizer";
static const char uses_ptrace[] = "it uses ptrace itself";
static const char ptrace_name[] = "\0ptrace";

static bool section_holds(const struct ts_elf *elf, const char *name, const char *text, size_t size)
{
    struct ts_elf_section section;
    return ts_elf_section_named(elf, name, &section) &&
           memmem(section.bytes, section.size, text, size);
}

/* The C library has the name too, and is told by another that only it has. */
static bool imports_ptrace(const struct ts_elf *elf)
{
    static const char in_libc[] = "\0_IO_2_1_stdin_", in_musl[] = "\0_dlstart";
    return section_holds(elf, ".dynstr", ptrace_name, sizeof ptrace_name) &&
           !section_holds(elf, ".dynstr", in_libc, sizeof in_libc) &&
           !section_holds(elf, ".dynstr", in_musl, sizeof in_musl);
}

/* LeakSanitizer stops the program's threads with ptrace as it exits. A debugger has its children
 * ask to be traced, while they still run its program. */
static const char *exemption_of_program(const struct ts_elf *elf)
{
    static const char *const libraries[] = {"libasan.so", "liblsan.so", "libclang_rt.asan"};
    static const char banner[] = "LeakSanitizer";
    for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++)
        if (section_holds(elf, ".dynstr", libraries[i], strlen(libraries[i])))
            return leak_sanitizer;
    struct ts_elf_section early; /* A sanitizer that is linked in starts from there. */
    if (ts_elf_section_named(elf, ".preinit_array", &early) &&
        section_holds(elf, ".rodata", banner, strlen(banner)))
        return leak_sanitizer;
    return imports_ptrace(elf) || section_holds(elf, ".strtab", ptrace_name, sizeof ptrace_name)
               ? uses_ptrace
               : NULL;
}

static bool preloads_sanitizer(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/environ", pid), *variables = NULL;
    size_t size = 0;
    g_file_get_contents(path, &variables, &size, NULL);
    for (size_t at = 0; at < size; at += strlen(variables + at) + 1)
        if (g_str_has_prefix(variables + at, "LD_PRELOAD=") &&
            (strstr(variables + at, "asan") || strstr(variables + at, "lsan")))
            return true;
    return false;
}

static bool open_elf(GBytes *file, struct ts_elf *out)
{
    return file && ts_elf_open(g_bytes_get_data(file, NULL), g_bytes_get_size(file), out);
}

static bool library_uses_ptrace(pid_t pid)
{
    g_autoptr(GArray) maps = ts_maps_read(pid, NULL);
    bool uses = false;
    for (guint i = 0; maps && i < maps->len && !uses; i++) {
        const struct ts_process_mapping *mapping =
            &g_array_index(maps, struct ts_process_mapping, i);
        int descriptor = mapping->executable && mapping->inode ? ts_mapping_open(pid, mapping) : -1;
        if (descriptor < 0)
            continue;
        g_autoptr(GBytes) file = ts_map_descriptor(descriptor, mapping->path, NULL);
        struct ts_elf elf;
        close(descriptor);
        uses = open_elf(file, &elf) && imports_ptrace(&elf);
    }
    return uses;
}

const char *ts_exemption(pid_t pid)
{
    if (preloads_sanitizer(pid))
        return leak_sanitizer;
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autoptr(GBytes) file = ts_map_file(path, NULL);
    struct ts_elf elf;
    const char *exemption = open_elf(file, &elf) ? exemption_of_program(&elf) : NULL;
    return !exemption && library_uses_ptrace(pid) ? uses_ptrace : exemption;
}

bool ts_runs_same_program(pid_t pid, pid_t other)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autofree char *other_path = g_strdup_printf("/proc/%d/exe", other);
    struct stat file, other_file;
    return !stat(path, &file) && !stat(other_path, &other_file) &&
           file.st_dev == other_file.st_dev && file.st_ino == other_file.st_ino;
}

bool ts_privilege_withheld(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    struct stat file;
    struct statvfs mount;
    if (geteuid() == 0 || stat(path, &file) || statvfs(path, &mount) || (mount.f_flag & ST_NOSUID))
        return false;
    return ((file.st_mode & S_ISUID) && file.st_uid != geteuid()) ||
           ((file.st_mode & S_ISGID) && file.st_gid != getegid()) ||
           getxattr(path, "security.capability", NULL, 0) > 0;
}
