#include "lib/names.h"

#include "core/image/elf.h"
#include "core/image/symbols.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct ts_named_module {
    const struct ts_known_module *known;
    const char *path;
    bool opened;
    void *file; /* Mapped, or NULL. */
    size_t file_size;
    struct ts_symbol_table tables[2];

    struct ts_named_module *next;
};

static const char own_program[] = "/proc/self/exe";

/* open and close are points at which a thread can be cancelled. */
static void map_file(struct ts_named_module *module, const char *path)
{
    long descriptor =
        syscall(SYS_openat, (long)AT_FDCWD, path, (long)(O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status;
    if (descriptor < 0)
        return;
    if (fstat((int)descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        module->file_size = (size_t)status.st_size;
        void *file = mmap(NULL, module->file_size, PROT_READ, MAP_PRIVATE, (int)descriptor, 0);
        module->file = file == MAP_FAILED ? NULL : file;
    }
    syscall(SYS_close, descriptor);
}

/* The file may have been replaced since it was loaded. */
static bool is_same_file(const struct ts_known_module *known, const struct ts_elf *elf)
{
    const struct ts_loaded *loaded = &known->loaded;
    size_t size;
    const uint8_t *id = ts_elf_build_id(elf, &size);
    return size == known->image.build_id_size &&
           (!id || memcmp(id, known->image.build_id, size) == 0) &&
           elf->program_header_count == loaded->header_count &&
           memcmp(elf->program_headers, loaded->headers,
                  loaded->header_count * sizeof *loaded->headers) == 0;
}

static const char *path_of_program(struct ts_arena *arena)
{
    char *path = TS_NEW(arena, char, PATH_MAX);
    return path && readlink(own_program, path, PATH_MAX - 1) > 0 ? path : "[program]";
}

static struct ts_named_module *module_of(struct ts_namer *namer,
                                         const struct ts_known_module *known)
{
    struct ts_named_module *module = namer->modules;
    while (module && module->known != known)
        module = module->next;
    if (module || !(module = TS_NEW(namer->arena, struct ts_named_module, 1)))
        return module;
    *module = (struct ts_named_module){.known = known,
                                       .path = known->loaded.path ?: path_of_program(namer->arena),
                                       .tables = {known->image.dynamic_symbols},
                                       .next = namer->modules};
    namer->modules = module;
    return module;
}

static void read_symbol_table(struct ts_named_module *module)
{
    const struct ts_known_module *known = module->known;
    module->opened = true;
    map_file(module, known->loaded.path ?: own_program);
    struct ts_elf elf;
    if (module->file && ts_elf_open(module->file, module->file_size, &elf) &&
        is_same_file(known, &elf))
        module->tables[1] = ts_elf_symbol_table(&elf, SHT_SYMTAB);
}

/* A stack has few functions, so looking through the symbols for each is quicker than sorting them.
 * One that has a size must cover the address, and one that has none must be at the entry. */
static void find_symbol(const struct ts_named_module *module, uint64_t address, uint64_t entry,
                        struct ts_arena *scratch, struct ts_symbol *best)
{
    const struct ts_image *image = &module->known->image;
    for (const struct ts_symbol_table *table = module->tables;
         table < module->tables + TS_COUNT(module->tables); table++) {
        for (size_t i = 0; i < table->count; i++) {
            struct ts_elf_symbol raw = ts_elf_symbol(image->abi, table, i);
            struct ts_symbol pair[2] = {*best};
            if (!ts_symbol_in_code(image, &raw, &pair[1]) || pair[1].kind > TS_SYMBOL_LABEL ||
                (pair[1].size ? address - pair[1].address >= pair[1].size
                              : pair[1].address != entry))
                continue;
            if (!best->name || pair[1].address > best->address)
                *best = pair[1];
            else if (pair[1].address == best->address && ts_symbols_sort(pair, 2, scratch))
                *best = pair[0];
        }
    }
}

/* For later backtraces, when the file is no longer mapped. */
static void keep_symbol(struct ts_known_module *known, uint64_t address, struct ts_symbol symbol)
{
    size_t size = symbol.name ? strlen(symbol.name) + 1 : 0;
    struct ts_symbol *kept = TS_NEW(known->code.cache, struct ts_symbol, 1);
    char *name = size ? TS_NEW(known->code.cache, char, size) : NULL;
    if (!kept || (size && !name))
        return;
    *kept = symbol;
    kept->name = size ? memcpy(name, symbol.name, size) : NULL;
    ts_map_put(&known->names, known->code.cache, address, (uintptr_t)kept);
}

struct ts_naming ts_namer_name(struct ts_namer *namer, const struct ts_module *module,
                               uint64_t address, uint64_t entry)
{
    struct ts_known_module *known = module->owner;
    struct ts_named_module *named = known->loaded.headers ? module_of(namer, known) : NULL;
    if (!named)
        return (struct ts_naming){0};
    address -= module->bias;
    const struct ts_symbol *kept = (void *)ts_map_get(&known->names, address);
    struct ts_symbol symbol = kept ? *kept : (struct ts_symbol){0};
    if (!kept) {
        if (!named->opened)
            read_symbol_table(named);
        find_symbol(named, address, entry, namer->arena, &symbol);
        if (symbol.name || named->file) /* Else the process may just be out of descriptors. */
            keep_symbol(known, address, symbol);
    }
    return (struct ts_naming){named->path, symbol.name, symbol.address + module->bias};
}

void ts_namer_deinit(struct ts_namer *namer)
{
    for (struct ts_named_module *module = namer->modules; module; module = module->next)
        if (module->file)
            munmap(module->file, module->file_size);
}
