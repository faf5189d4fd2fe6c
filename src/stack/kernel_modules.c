/* Without DWARF, the layout of struct module is not known. But it has always begun like this, and
 * its symbols can be recognised:
 *
 *     struct module { enum module_state state; struct list_head list; char name[56]; ...
 *                     struct mod_kallsyms *kallsyms; struct mod_kallsyms core_kallsyms; ... };
 *     struct mod_kallsyms { Elf_Sym *symtab; unsigned num_symtab; char *strtab; ... };
 *
 * `kallsyms` points to `core_kallsyms` or, until the init function has returned, to a fuller one.
 */
#include "stack/kernel_modules.h"

#include "base/sort.h"
#include "core/image/symbols.h"

#include <elf.h>
#include <string.h>

enum {
    WORD = 8,
    NAME_AFTER_LIST = 2 * WORD,
    SEARCHED_WORDS = 256,
    MOST_SYMBOLS = 1 << 20,
    LONGEST_NAME = 512,
    LARGEST_STRINGS = 64 << 20,
    LARGEST_CODE = 64 << 20,
    LARGEST_GAP = 4096,    /* Between functions. The init code lies in pages of its own. */
    MOST_BYTES = 512 << 20 /* Of the symbols of all modules. */
};

struct kallsyms {
    uint64_t entries, count, strings;
};

static uint64_t word_at(struct ts_kernel_dump *dump, uint64_t address)
{
    uint8_t bytes[WORD];
    return ts_kernel_dump_read(dump, address, bytes, WORD) == WORD ? ts_load(bytes, WORD, false)
                                                                   : 0;
}

/* ELF's first symbol is nameless and undefined. The kernel keeps it. */
static bool read_kallsyms(struct ts_kernel_dump *dump, uint64_t address, struct kallsyms *out)
{
    Elf64_Sym first;
    char name;
    *out = (struct kallsyms){word_at(dump, address), (uint32_t)word_at(dump, address + WORD),
                             word_at(dump, address + 2 * WORD)};
    return out->count > 1 && out->count <= MOST_SYMBOLS &&
           ts_kernel_dump_read(dump, out->entries, &first, sizeof first) == sizeof first &&
           !first.st_name && !first.st_value && !first.st_size &&
           ts_kernel_dump_read(dump, out->strings, &name, 1) && !name;
}

static bool find_kallsyms(struct ts_kernel_dump *dump, uint64_t module, struct kallsyms *out)
{
    for (uint64_t field = module; field < module + SEARCHED_WORDS * WORD; field += WORD)
        if (read_kallsyms(dump, field + WORD, out) &&
            read_kallsyms(dump, word_at(dump, field), out))
            return true;
    return false;
}

static void place_segments(struct ts_kernel_module *module)
{
    struct ts_image *image = &module->image;
    g_autoptr(GArray) functions = g_array_new(false, false, sizeof(struct ts_range));
    for (size_t i = 0; i < module->symbols.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(image->abi, &module->symbols, i);
        struct ts_range range = {symbol.value, symbol.value + symbol.size};
        if (symbol.type == STT_FUNC && symbol.section != SHN_UNDEF && range.end > range.start &&
            symbol.size <= LARGEST_CODE)
            g_array_append_val(functions, range);
    }
    ts_sort_array(functions);
    struct ts_segment *last = NULL;
    for (guint i = 0; i < functions->len; i++) {
        struct ts_range range = g_array_index(functions, struct ts_range, i);
        if (!last || range.start - last->address >= last->size + LARGEST_GAP ||
            range.end - last->address > LARGEST_CODE) {
            if (image->segment_count == TS_MAX_SEGMENTS)
                return;
            last = &image->segments[image->segment_count++];
            *last = (struct ts_segment){.address = range.start, .executable = true};
        }
        last->size = MAX(last->size, range.end - last->address);
    }
}

/* Only the entries: the names are read with the code. */
static struct ts_kernel_module *read_module(struct ts_kernel_dump *dump, uint64_t link,
                                            const struct kallsyms *kallsyms)
{
    struct ts_kernel_module *module = g_new0(struct ts_kernel_module, 1);
    size_t size = kallsyms->count * sizeof(Elf64_Sym);
    uint8_t *entries = g_malloc(size);
    ts_kernel_dump_read(dump, link + NAME_AFTER_LIST, module->name, TS_MODULE_NAME_SIZE);
    module->image = (struct ts_image){.abi = dump->abi, .environment = &ts_linux_kernel};
    module->names_at = kallsyms->strings;
    module->symbols = (struct ts_symbol_table){
        .entries = entries,
        .count = ts_kernel_dump_read(dump, kallsyms->entries, entries, size) / sizeof(Elf64_Sym)};
    place_segments(module);
    return module;
}

static void destroy_module(void *data)
{
    struct ts_kernel_module *module = data;
    for (unsigned i = 0; i < module->image.segment_count; i++)
        g_free((void *)module->image.segments[i].bytes);
    g_free((void *)module->symbols.entries);
    g_free((void *)module->symbols.strings);
    g_free(module);
}

GPtrArray *ts_kernel_modules_list(struct ts_kernel_dump *dump, uint64_t list)
{
    GPtrArray *modules = g_ptr_array_new_with_free_func(destroy_module);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    uint64_t bytes = 0;
    for (uint64_t link = word_at(dump, list);
         link && link != list && g_hash_table_size(seen) < TS_MOST_MODULES &&
         g_hash_table_add(seen, (void *)(uintptr_t)link);
         link = word_at(dump, link)) {
        struct kallsyms kallsyms;
        if (find_kallsyms(dump, link, &kallsyms) &&
            (bytes += kallsyms.count * sizeof(Elf64_Sym)) <= MOST_BYTES)
            g_ptr_array_add(modules, read_module(dump, link, &kallsyms));
    }
    return modules;
}

static void read_names(struct ts_kernel_dump *dump, struct ts_kernel_module *module)
{
    struct ts_symbol_table *symbols = &module->symbols;
    uint64_t last = 0;
    for (size_t i = 0; i < symbols->count; i++)
        last = MAX(last, ts_load(symbols->entries + i * sizeof(Elf64_Sym), 4, false));
    size_t size = MIN(last, LARGEST_STRINGS) + LONGEST_NAME;
    char *names = g_malloc0(size + 1);
    symbols->strings_size = ts_kernel_dump_read(dump, module->names_at, names, size) + 1;
    symbols->strings = names;
}

void ts_kernel_module_read(struct ts_kernel_dump *dump, struct ts_kernel_module *module,
                           struct ts_arena *arena)
{
    if (module->symbols.strings)
        return;
    for (unsigned i = 0; i < module->image.segment_count; i++) {
        struct ts_segment *segment = &module->image.segments[i];
        uint8_t *bytes = g_malloc(segment->size);
        segment->size = ts_kernel_dump_read(dump, segment->address, bytes, segment->size);
        segment->bytes = bytes;
    }
    read_names(dump, module);
    ts_image_set_symbols(&module->image, &module->symbols, 1, arena);
}
