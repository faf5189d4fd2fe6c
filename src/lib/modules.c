#include "lib/modules.h"

#include "core/base/map.h"
#include "core/image/notes.h"
#include "lib/readable.h"
#include "lib/startup.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/auxv.h>

static void measure(struct ts_loaded *module)
{
    module->start = UINTPTR_MAX;
    module->end = 0;
    for (unsigned i = 0; i < module->header_count; i++) {
        const ElfW(Phdr) *header = &module->headers[i];
        uintptr_t start = module->bias + header->p_vaddr;
        if (header->p_type == PT_LOAD && start < module->start)
            module->start = start;
        if (header->p_type == PT_LOAD && start + header->p_memsz > module->end)
            module->end = start + header->p_memsz;
    }
}

static bool read_file_header(const ElfW(Ehdr) * file, struct ts_loaded *module)
{
    if (!file || memcmp(file->e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    module->headers = (const void *)((const char *)file + file->e_phoff);
    module->header_count = file->e_phnum;
    return true;
}

/* A static program's loader may not know of the vDSO. */
static bool find_vdso(uintptr_t address, struct ts_loaded *out)
{
    uintptr_t start = getauxval(AT_SYSINFO_EHDR);
    *out = (struct ts_loaded){.path = "[vdso]"};
    if (!read_file_header((const void *)start, out))
        return false;
    measure(out);
    out->bias = start - out->start;
    measure(out);
    return address >= out->start && address < out->end;
}

#ifdef __GLIBC__

static uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, size_t size)
{
    size_t done = 0;
    for (; size - done >= 8; done += 8)
        hash = ts_hash(hash, ts_load(bytes + done, 8, false));
    return ts_hash(hash, ts_load(bytes + done, (unsigned)(size - done), false));
}

/* Of the build-id, or if there is none, of all that the module maps read-only. */
static uint64_t hash_contents(const struct ts_loaded *module)
{
    const ElfW(Phdr) *end = module->headers + module->header_count;
    uint64_t hash = module->start;
    for (const ElfW(Phdr) *header = module->headers; header < end; header++) {
        if (header->p_type != PT_NOTE)
            continue;
        size_t size;
        struct ts_reader notes = ts_reader_of((const void *)(module->bias + header->p_vaddr),
                                              header->p_filesz, BYTE_ORDER == BIG_ENDIAN);
        const uint8_t *id = ts_build_id_in_notes(notes, header->p_align, &size);
        if (id)
            return hash_bytes(hash, id, size);
    }
    for (const ElfW(Phdr) *header = module->headers; header < end; header++)
        if (header->p_type == PT_LOAD && header->p_flags & PF_R &&
            (header->p_flags & PF_X || !(header->p_flags & PF_W)))
            hash =
                hash_bytes(hash, (const void *)(module->bias + header->p_vaddr), header->p_filesz);
    return hash;
}

/* ThreadSanitizer cannot see the loader's lock, which orders these reads before a dlclose. */
__attribute__((no_sanitize("thread"))) bool ts_loaded_at(uintptr_t address, struct ts_loaded *out)
{
    struct dl_find_object found;
    if (_dl_find_object((void *)address, &found) != 0)
        return find_vdso(address, out);
    const struct link_map *map = found.dlfo_link_map;
    *out = (struct ts_loaded){.bias = map->l_addr};
    /* Where the main program has gaps, the loader gives only the segment that holds the address. */
    if (!*map->l_name) {
        out->headers = (const void *)getauxval(AT_PHDR);
        out->header_count = (unsigned)getauxval(AT_PHNUM);
    } else if (read_file_header(found.dlfo_map_start, out)) {
        out->path = map->l_name;
    } else {
        return false;
    }
    measure(out);
    if (out->path && !ts_loaded_at_startup(out->bias)) {
        uint64_t hash = hash_contents(out);
        out->fingerprint = (uintptr_t)(hash ^ hash >> 32) | 1u << 31;
    }
    return true;
}

#else

/* A static program may have no PT_PHDR, but its headers share a page with the file's. */
static void describe_program(struct ts_loaded *out)
{
    uintptr_t headers = getauxval(AT_PHDR);
    *out = (struct ts_loaded){.headers = (const void *)headers,
                              .header_count = (unsigned)getauxval(AT_PHNUM)};
    measure(out);
    out->bias = (headers & -(uintptr_t)TS_PROBE_SIZE) - out->start;
    measure(out);
}

static const struct link_map *first_library(const struct ts_loaded *program)
{
    for (unsigned i = 0; i < program->header_count; i++) {
        if (program->headers[i].p_type != PT_DYNAMIC)
            continue;
        const ElfW(Dyn) *entry = (const void *)(program->bias + program->headers[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_DEBUG && entry->d_un.d_ptr)
                return ((const struct r_debug *)entry->d_un.d_ptr)->r_map->l_next;
    }
    return NULL;
}

/* musl never unloads a library, so the list that it keeps for debuggers only grows. The exception
 * is a dlopen that fails, which takes its libraries back off the end. */
bool ts_loaded_at(uintptr_t address, struct ts_loaded *out)
{
    describe_program(out);
    if (address >= out->start && address < out->end)
        return true;
    const struct link_map *nearest = NULL;
    for (const struct link_map *map = first_library(out); map; map = map->l_next)
        if (map->l_addr <= address && (!nearest || map->l_addr > nearest->l_addr))
            nearest = map;
    if (!nearest || !*nearest->l_name || !ts_readable_until(nearest->l_addr))
        return find_vdso(address, out);
    *out = (struct ts_loaded){.bias = nearest->l_addr, .path = nearest->l_name};
    if (read_file_header((const void *)nearest->l_addr, out))
        measure(out);
    return address < out->end || find_vdso(address, out);
}

#endif
