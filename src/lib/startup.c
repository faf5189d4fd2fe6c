/* The loader lists the program, what was preloaded, what those need, breadth first, and only then
 * what came by dlopen. It does not say where the last group begins, and this library may be in it.
 */
#include "lib/startup.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>

#ifdef __GLIBC__

enum { MAX_LIBRARIES = 1024 };

static uintptr_t biases[MAX_LIBRARIES];
static atomic_uint count;

/* A place in the DT_NEEDED entries of all the modules, in the order in which they were loaded. */
struct needs {
    const struct link_map *module;
    const ElfW(Dyn) * next;
};

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The loader adds the bias to addresses in the dynamic section, unless that is read-only. */
static const char *strings_of(const struct link_map *module)
{
    const ElfW(Dyn) *entry = module->l_ld;
    while (entry->d_tag != DT_STRTAB)
        entry++;
    uintptr_t address = entry->d_un.d_ptr;
    return (const char *)(address < module->l_addr ? address + module->l_addr : address);
}

/* Moves on to the entry that asks for `library`, in a module before it. */
static bool find_need(struct needs *needs, const struct link_map *library)
{
    const char *name = file_name(library->l_name);
    for (; needs->module != library; needs->next = (needs->module = needs->module->l_next)->l_ld)
        for (; needs->next && needs->next->d_tag != DT_NULL; needs->next++)
            if (needs->next->d_tag == DT_NEEDED &&
                strcmp(file_name(strings_of(needs->module) + needs->next->d_un.d_val), name) == 0)
                return true;
    return false;
}

/* Then what asked for that name was given the earlier one. */
static bool has_namesake(const struct link_map *library)
{
    for (const struct link_map *other = library->l_prev; other; other = other->l_prev)
        if (strcmp(file_name(other->l_name), file_name(library->l_name)) == 0)
            return true;
    return false;
}

/* Runs once, under dl_iterate_phdr only for the lock that keeps the list still. */
static int list_libraries(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)info, (void)size, (void)context;
    struct dl_find_object program;
    if (_dl_find_object((void *)getauxval(AT_ENTRY), &program) != 0)
        return 1;
    const struct link_map *first = program.dlfo_link_map;
    struct needs needs = {first, first->l_ld};
    unsigned listed = 0, certain = 0;
    for (const struct link_map *library = first->l_next; library && listed < MAX_LIBRARIES;
         library = library->l_next) {
        struct needs found = needs;
        biases[listed++] = library->l_addr;
        if (find_need(&found, library) && (!certain || !has_namesake(library))) {
            needs = found;
            certain = listed;
        } else if (certain) { /* Only before the first that is needed are there preloaded ones. */
            break;
        }
    }
    count = certain;
    return 1;
}

__attribute__((constructor)) static void note_libraries(void)
{
    dl_iterate_phdr(list_libraries, NULL);
}

bool ts_loaded_at_startup(uintptr_t bias)
{
    for (unsigned i = 0, known = count; i < known; i++)
        if (biases[i] == bias)
            return true;
    return false;
}

#endif
