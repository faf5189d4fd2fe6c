#include "stack/core_mappings.h"

#include "core/base/reader.h"
#include "core/image/elf.h"
#include "space/moved_text.h"

#include <elf.h>
#include <string.h>

enum { MOST_LIBRARIES = 1 << 12, LARGEST_VDSO = 1 << 20 };

/* Words of the loader's struct r_debug and struct link_map. */
enum { DEBUG_FIRST_LINK = 1, LINK_BIAS = 0, LINK_NAME = 1, LINK_DYNAMIC = 2, LINK_NEXT = 3 };

struct mapping_search {
    const struct ts_core *core;
    const char *path;
    const struct ts_stack_options *options;
    struct ts_binary_options binary_options;
    struct ts_mapped_files *files;
    struct ts_mappings *mappings;
    struct ts_mapped_file *executable; /* NULL if it cannot be found. */
    uint64_t bias;                     /* The executable's. */
    const char *own_path;              /* The executable's, as the core lists it, or NULL. */
};

static struct ts_reader memory_from(const struct mapping_search *search, uint64_t address)
{
    struct ts_table bytes = ts_core_bytes_from(search->core, address);
    if (!bytes.size && search->executable)
        bytes = ts_image_bytes_from(&search->executable->binary->image, address - search->bias);
    return ts_reader_of(bytes.bytes, bytes.size, search->core->abi->big_endian);
}

static uint64_t word_at(const struct mapping_search *search, uint64_t address, unsigned index)
{
    unsigned size = search->core->abi->word_size;
    struct ts_reader memory = memory_from(search, address + index * size);
    return ts_read(&memory, size);
}

static const char *text_at(const struct mapping_search *search, uint64_t address)
{
    struct ts_reader memory = memory_from(search, address);
    const char *text = ts_read_string(&memory);
    return text && strnlen(text, PATH_MAX) < PATH_MAX ? text : "";
}

/* The kernel and gdb keep the first page of each ELF file, for the sake of its build-id. */
static struct ts_build_id build_id_at(const struct ts_core *core, uint64_t address)
{
    struct ts_table page = ts_core_bytes_from(core, address);
    struct ts_elf elf;
    return ts_elf_open(page.bytes, page.size, &elf) ? ts_build_id_of(&elf)
                                                    : (struct ts_build_id){0};
}

static const struct ts_core_mapping *mapping_at(const struct ts_core *core, uint64_t address)
{
    for (guint i = 0; i < core->mappings->len; i++) {
        const struct ts_core_mapping *mapping =
            &g_array_index(core->mappings, struct ts_core_mapping, i);
        if (address >= mapping->start && address < mapping->end)
            return mapping;
    }
    return NULL;
}

/* The entry as the file has it, which under some ABIs is the address of a descriptor. */
static uint64_t bias_by_entry(const struct ts_core *core, const struct ts_binary *binary)
{
    return ts_core_auxiliary(core, AT_ENTRY) - ts_binary_elf(binary)->entry;
}

/* Where the core has no build-id, the layout of the file must do. */
static bool is_laid_out_alike(const struct ts_core *core, const struct ts_binary *binary)
{
    const struct ts_elf *elf = ts_binary_elf(binary);
    uint64_t headers, bias = bias_by_entry(core, binary);
    if (!ts_core_auxiliary(core, AT_PHDR))
        return true;
    return elf->program_header_count == ts_core_auxiliary(core, AT_PHNUM) &&
           (binary->image.position_independent || !bias) &&
           ts_binary_address_of_offset(binary, (uint64_t)(elf->program_headers - elf->bytes),
                                       &headers) &&
           headers + bias == ts_core_auxiliary(core, AT_PHDR);
}

static bool check_executable(const struct mapping_search *search, const struct ts_binary *binary,
                             const struct ts_build_id *id, GError **error)
{
    static const char REMEDY[] = "Give the very executable that ran with --exe";
    if (binary->image.abi != search->core->abi)
        return ts_fail(error, "%s: is a program for %s, and %s is from %s. %s", binary->path,
                       binary->image.abi->name, search->path, search->core->abi->name, REMEDY);
    g_autofree char *wanted = ts_build_id_text(id), *found = ts_build_id_text(&binary->build_id);
    if (id->size && !ts_build_id_equal(id, &binary->build_id))
        return ts_fail(error, "%s: has the build-id %s, and the program in %s had %s. %s",
                       binary->path, *found ? found : "(none)", search->path, wanted, REMEDY);
    return id->size || is_laid_out_alike(search->core, binary) ||
           ts_fail(error,
                   "%s: is not laid out as the program in %s was, whose build-id is not in "
                   "the core. %s",
                   binary->path, search->path, REMEDY);
}

static char *without_deleted(const char *path)
{
    static const char DELETED[] = " (deleted)";
    return g_strndup(path, strlen(path) - (g_str_has_suffix(path, DELETED) ? strlen(DELETED) : 0));
}

/* One that is missing leaves the other files' frames. One that is wrong is refused. */
static bool open_executable(struct mapping_search *search, GError **error)
{
    const struct ts_core *core = search->core;
    const struct ts_core_mapping *first = mapping_at(core, ts_core_auxiliary(core, AT_PHDR));
    const struct ts_core_segment *page = ts_core_segment_at(core, ts_core_auxiliary(core, AT_PHDR));
    struct ts_build_id id = page ? build_id_at(core, page->start) : (struct ts_build_id){0};
    g_autofree char *path =
        without_deleted(first ? first->path : text_at(search, ts_core_auxiliary(core, AT_EXECFN)));
    search->own_path = first ? first->path : NULL;
    const struct ts_binary_options *options = &search->binary_options;
    g_autoptr(ts_binary) binary = NULL;
    if (search->options->executable)
        binary = ts_binary_open(search->options->executable, options, error);
    else
        binary = ts_binary_find(path, &id, core->abi, options, NULL)
                     ?: ts_binary_find(path, NULL, core->abi, options, NULL);
    if (!binary)
        return !search->options->executable &&
               (core->mappings->len ||
                ts_fail(error, "%s: cannot find its program%s%s. Give that with --exe",
                        search->path, *path ? ", " : "", path));
    if (!check_executable(search, binary, &id, error))
        return false;
    search->bias = bias_by_entry(core, binary);
    search->executable = ts_mapped_files_adopt(search->files, binary->path, binary);
    binary = NULL;
    return true;
}

static size_t read_core(const void *core, uint64_t address, void *out, size_t size)
{
    struct ts_table bytes = ts_core_bytes_from(core, address);
    size = MIN(size, bytes.size);
    if (size)
        memcpy(out, bytes.bytes, size);
    return size;
}

/* `ids` has the build-id of each file that has been passed. Its header's mapping comes first. */
static struct ts_mapped_file *file_of(struct mapping_search *search, GHashTable *ids,
                                      const struct ts_core_mapping *mapping)
{
    if (search->executable && search->own_path && !strcmp(mapping->path, search->own_path))
        return search->executable;
    g_autofree char *path = without_deleted(mapping->path);
    return ts_mapped_files_recorded_at(search->files, path, mapping->offset,
                                       g_hash_table_lookup(ids, mapping->path), search->core->abi);
}

static void add_listed_files(struct mapping_search *search)
{
    const struct ts_core *core = search->core;
    const struct ts_core_mapping *first = (const void *)core->mappings->data, *mapping;
    const struct ts_core_mapping *end = first + core->mappings->len;
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    for (mapping = first; mapping < end; mapping++) {
        struct ts_build_id id =
            mapping->offset ? (struct ts_build_id){0} : build_id_at(core, mapping->start);
        if (id.size)
            g_hash_table_insert(ids, (char *)mapping->path, g_memdup2(&id, sizeof id));
        /* gdb writes no segment for code that is as its file has it. */
        const struct ts_core_segment *segment = ts_core_segment_at(core, mapping->start);
        if ((!segment || segment->executable) && ts_path_has_binary(mapping->path))
            ts_mappings_add(&search->mappings, (struct ts_range){mapping->start, mapping->end},
                            mapping->offset, file_of(search, ids, mapping));
    }
    for (mapping = first; mapping < end; mapping++) {
        struct ts_range range = {mapping->start, mapping->end};
        if (ts_path_has_binary(mapping->path) &&
            ts_mappings_border_anonymous(search->mappings, range, mapping->offset, false))
            ts_mappings_claim_moved_text(&search->mappings, file_of(search, ids, mapping), range,
                                         mapping->offset, (struct ts_text_memory){read_core, core});
    }
}

static uint64_t dynamic_section_of(const struct ts_binary *binary, uint64_t *size)
{
    const struct ts_elf *elf = ts_binary_elf(binary);
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        *size = header.file_size;
        if (header.type == PT_DYNAMIC)
            return header.address;
    }
    return *size = 0;
}

static uint64_t first_link(const struct mapping_search *search)
{
    uint64_t size, address = dynamic_section_of(search->executable->binary, &size) + search->bias;
    unsigned word = search->core->abi->word_size;
    struct ts_reader memory = memory_from(search, address);
    struct ts_reader entries = ts_read_part(&memory, size);
    while (ts_reader_left(&entries)) {
        uint64_t tag = ts_read(&entries, word), value = ts_read(&entries, word);
        if (tag == DT_DEBUG)
            return word_at(search, value, DEBUG_FIRST_LINK);
    }
    return 0;
}

/* With no list of files, the loader's own list tells where each library is. */
static void add_linked_files(struct mapping_search *search)
{
    ts_mappings_add_segments(&search->mappings, search->executable, search->bias);
    g_autoptr(GHashTable) warned = g_hash_table_new(NULL, NULL);
    uint64_t link = first_link(search), size;
    for (unsigned i = 0; link && i < MOST_LIBRARIES; i++, link = word_at(search, link, LINK_NEXT)) {
        const char *path = text_at(search, word_at(search, link, LINK_NAME));
        uint64_t bias = word_at(search, link, LINK_BIAS);
        if (!strchr(path, '/'))
            continue;
        struct ts_build_id id = build_id_at(search->core, bias);
        struct ts_mapped_file *file =
            ts_mapped_files_recorded(search->files, path, &id, search->core->abi);
        if (ts_mapped_file_open(file) &&
            dynamic_section_of(file->binary, &size) + bias == word_at(search, link, LINK_DYNAMIC))
            ts_mappings_add_segments(&search->mappings, file, bias);
        else if (g_hash_table_add(warned, file))
            ts_warn("%s%s", file->problem ?: file->binary->path,
                    file->problem ? ""
                                  : " is not the library that the program had; name a folder that "
                                    "holds that with --sysroot");
    }
}

static void add_vdso(struct mapping_search *search)
{
    struct ts_table bytes =
        ts_core_bytes_from(search->core, ts_core_auxiliary(search->core, AT_SYSINFO_EHDR));
    bytes.size = MIN(bytes.size, LARGEST_VDSO);
    struct ts_binary *binary = bytes.size ? ts_binary_open_memory(bytes.bytes, bytes.size, "[vdso]",
                                                                  &search->binary_options, NULL)
                                          : NULL;
    if (binary)
        ts_mappings_add(&search->mappings,
                        (struct ts_range){bytes.address, bytes.address + bytes.size}, 0,
                        ts_mapped_files_adopt(search->files, binary->path, binary));
}

struct ts_mappings *ts_mappings_of_core(const struct ts_core *core, const char *path,
                                        struct ts_mapped_files *files,
                                        const struct ts_stack_options *options, GError **error)
{
    struct mapping_search search = {.core = core,
                                    .path = path,
                                    .options = options,
                                    .files = files,
                                    .binary_options.sysroot = options->sysroot};
    if (!open_executable(&search, error))
        return NULL;
    /* Code that no file turns out to cover is the program's own writing. */
    search.mappings = ts_mappings_create();
    for (guint i = 0; i < core->segments->len; i++) {
        const struct ts_core_segment *segment =
            &g_array_index(core->segments, struct ts_core_segment, i);
        if (segment->executable && segment->held.size)
            ts_mappings_add(&search.mappings, (struct ts_range){segment->start, segment->end}, 0,
                            NULL);
    }
    if (core->mappings->len)
        add_listed_files(&search);
    else
        add_linked_files(&search);
    add_vdso(&search);
    return search.mappings;
}
