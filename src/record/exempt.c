#include "record/exempt.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"
#include "process/tasks.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char leak_sanitizer[] = "it uses LeakSanitizer";

static bool section_holds(const struct ts_elf *elf, const char *name, const char *text, size_t size)
{
    struct ts_elf_section section;
    return ts_elf_section_named(elf, name, &section) &&
           memmem(section.bytes, section.size, text, size);
}

/* LeakSanitizer stops the program's threads with ptrace as it exits. A debugger has its children
 * ask to be traced, while they still run its program. */
static const char *exemption_of_program(const struct ts_elf *elf)
{
    static const char *const libraries[] = {"libasan.so", "liblsan.so", "libclang_rt.asan"};
    static const char banner[] = "LeakSanitizer", import[] = "\0ptrace";
    for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++)
        if (section_holds(elf, ".dynstr", libraries[i], strlen(libraries[i])))
            return leak_sanitizer;
    struct ts_elf_section early; /* A sanitizer that is linked in starts from there. */
    if (ts_elf_section_named(elf, ".preinit_array", &early) &&
        section_holds(elf, ".rodata", banner, strlen(banner)))
        return leak_sanitizer;
    return section_holds(elf, ".dynstr", import, sizeof import) ? "it uses ptrace itself" : NULL;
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

const char *ts_exemption(pid_t pid)
{
    if (preloads_sanitizer(pid))
        return leak_sanitizer;
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    g_autoptr(GBytes) file = ts_map_file(path, NULL);
    struct ts_elf elf;
    if (!file || !ts_elf_open(g_bytes_get_data(file, NULL), g_bytes_get_size(file), &elf))
        return NULL;
    return exemption_of_program(&elf);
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
