#include "symbols/binary.h"

#include "base/mapped_file.h"
#include "base/target_name.h"
#include "runtimes/runtimes.h"
#include "symbols/parts.h"

#include <elf.h>

enum { FIRST_ARENA_SIZE = 1 << 18 };

static bool check_whole(const struct ts_elf_file *file, GError **error)
{
    const struct ts_elf *elf = &file->elf;
    if (elf->type != ET_EXEC && elf->type != ET_DYN && elf->type != ET_REL)
        return ts_fail(error, "%s: is %s; name an executable, a library or an object file",
                       file->path, elf->type == ET_CORE ? "a core file" : "an unknown kind of ELF");
    bool whole = elf->type == ET_REL ? elf->section_count : elf->program_header_count;
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        if (header.type == PT_LOAD && header.file_size)
            whole &= header.offset <= elf->size && header.file_size <= elf->size - header.offset;
    }
    if (whole && ts_elf_file_lacks_tail(file))
        ts_warn(
            "%s: is cut short, so its symbols and source lines are missing; copy or build it again",
            file->path);
    return whole ||
           ts_fail(error, "%s: is cut short or damaged; copy or build it again", file->path);
}

static bool build_image(struct ts_binary *binary, GError **error)
{
    struct ts_binary_parts *parts = binary->parts;
    for (size_t size = FIRST_ARENA_SIZE;; size *= 4) {
        g_free(parts->arena.base);
        ts_arena_init(&parts->arena, g_try_malloc(size), size);
        if (!parts->arena.base)
            return ts_fail(error, "%s: its relocations do not fit in memory", binary->path);
        if (ts_image_of_file(&parts->file->elf, &parts->arena, &binary->image))
            return !binary->relocatable || ts_object_load(parts->file, &binary->image, error);
    }
}

/* Leaves out those at the addresses in `taken`. */
static void add_symbols(struct ts_binary *binary, struct ts_symbol_table table, GHashTable *taken)
{
    const struct ts_object *object = binary->parts->file->object;
    for (size_t i = 0; i < table.count; i++) {
        struct ts_elf_symbol raw = ts_elf_symbol(binary->image.abi, &table, i);
        struct ts_symbol symbol;
        if (object)
            raw.value = ts_object_symbol_address(object, i);
        if (ts_symbol_in_code(&binary->image, &raw, &symbol) &&
            !(taken && g_hash_table_contains(taken, &symbol.address)))
            g_array_append_val(binary->parts->symbols, symbol);
    }
}

/* Returns the addresses that the runtime names, or NULL if there is no runtime. */
static GHashTable *open_runtime(struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    struct ts_runtime_file file = {binary->path, &parts->file->elf, &binary->image};
    if (!binary->image.abi->decode ||
        !ts_runtimes_open_tables(&file, parts->symbols, &parts->runtime))
        return NULL;
    binary->image.runtime_rule = parts->runtime.rule;
    binary->image.runtime = parts->runtime.state;
    GHashTable *named = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    for (unsigned i = 0; i < parts->symbols->len; i++)
        g_hash_table_add(named,
                         g_memdup2(&g_array_index(parts->symbols, struct ts_symbol, i).address,
                                   sizeof(uint64_t)));
    return named;
}

static void load_symbols(struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    g_autoptr(GHashTable) taken = open_runtime(binary);
    const struct ts_elf_file *files[] = {parts->file, parts->debug, parts->debugdata};
    for (unsigned i = 0; i < TS_COUNT(files); i++)
        if (files[i])
            add_symbols(binary, ts_elf_symbol_table(&files[i]->elf, SHT_SYMTAB), taken);
    add_symbols(binary, binary->image.dynamic_symbols, taken);

    struct ts_symbol *symbols = (void *)parts->symbols->data;
    size_t count = parts->symbols->len, room = (count + 1) * sizeof *symbols * 2;
    g_autofree void *memory = g_malloc(room);
    struct ts_arena scratch;
    ts_arena_init(&scratch, memory, room);
    ts_symbols_sort(symbols, count, &scratch);
    binary->image.symbols = symbols;
    binary->image.symbol_count = count;
}

static void load_debug_frame(struct ts_binary *binary, bool own_only)
{
    struct ts_binary_parts *parts = binary->parts;
    /* A debug file comes first, since `fix` writes one to mend the file's own tables. */
    struct ts_elf_file *files[] = {own_only ? NULL : parts->debug, parts->file, parts->debugdata};
    for (unsigned i = 0; i < TS_COUNT(files); i++)
        if (files[i] && ts_elf_file_section(files[i], ".debug_frame", &binary->image.debug_frame))
            return;
}

static struct ts_search_options search_options(const struct ts_binary_options *options)
{
    return options ? (struct ts_search_options){options->sysroot, options->offline}
                   : (struct ts_search_options){0};
}

struct ts_binary *ts_binary_create(struct ts_elf_file *file,
                                   const struct ts_binary_options *options, GError **error)
{
    static const struct ts_binary_options defaults;
    if (!file)
        return NULL;
    options = options ? options : &defaults;
    g_autoptr(ts_binary) binary = g_new0(struct ts_binary, 1);
    struct ts_binary_parts *parts = binary->parts = g_new0(struct ts_binary_parts, 1);
    parts->file = file;
    parts->search = search_options(options);
    parts->search.sysroot = g_strdup(options->sysroot);
    parts->options = *options;
    parts->options.sysroot = parts->search.sysroot;
    parts->symbols = g_array_new(FALSE, FALSE, sizeof(struct ts_symbol));
    g_mutex_init(&parts->lock);
    binary->path = g_strdup(file->path);
    binary->name = g_path_get_basename(file->path);
    binary->build_id = file->build_id;
    binary->relocatable = file->elf.type == ET_REL;

    struct ts_image *image = &binary->image;
    if (!check_whole(file, error) || !build_image(binary, error))
        return NULL;
    if (!image->abi->decode && !options->any_machine) {
        g_autofree char *target = ts_target_name(image->abi);
        (void)ts_fail(error, "%s: is for %s, an instruction set that truestack does not read",
                      file->path, target);
        return NULL;
    }
    if (!options->no_debug_files && !binary->relocatable)
        parts->debug = ts_find_debug_file(file, &parts->search);
    if (!binary->relocatable)
        parts->debugdata = ts_elf_file_open_debugdata(file);
    if (!options->hide_symbols)
        load_symbols(binary);
    if (options->hide_tables)
        image->orc_ip = image->orc = image->eh_frame_hdr = image->eh_frame = image->debug_frame =
            image->exidx = (struct ts_table){0};
    else
        load_debug_frame(binary, options->no_debug_frames);
    return g_steal_pointer(&binary);
}

struct ts_binary *ts_binary_open_bytes(GBytes *bytes, const char *path,
                                       const struct ts_binary_options *options, GError **error)
{
    return ts_binary_create(ts_elf_file_create(bytes, path, error), options, error);
}

struct ts_binary *ts_binary_open(const char *path, const struct ts_binary_options *options,
                                 GError **error)
{
    return ts_binary_open_bytes(ts_map_file(path, error), path, options, error);
}

struct ts_binary *ts_binary_open_memory(const void *bytes, size_t size, const char *path,
                                        const struct ts_binary_options *options, GError **error)
{
    return ts_binary_open_bytes(g_bytes_new(bytes, size), path, options, error);
}

struct ts_binary *ts_binary_find(const char *path, const struct ts_build_id *build_id,
                                 const struct ts_abi *abi, const struct ts_binary_options *options,
                                 GError **error)
{
    struct ts_search_options search = search_options(options);
    struct ts_binary *binary =
        ts_binary_create(ts_find_file(path, build_id, abi, &search, error), options, error);
    if (binary) {
        g_free(binary->name);
        binary->name = g_path_get_basename(path);
    }
    return binary;
}

static bool lacks_debug_files(const struct ts_binary_parts *parts)
{
    const struct ts_elf_file *file = parts->debug ?: parts->file;
    return !ts_elf_file_has(file, ".debug_info") || !ts_elf_file_has(file, ".symtab") ||
           ts_elf_file_has(file, ".gnu_debugaltlink");
}

const struct ts_binary *ts_binary_for_naming(const struct ts_binary *binary)
{
    struct ts_binary_parts *parts = binary->parts;
    if (g_once_init_enter(&parts->online_tried)) {
        struct ts_binary_options options = parts->options;
        options.offline = false;
        if (parts->options.offline && binary->build_id.size && ts_debuginfod_is_set() &&
            lacks_debug_files(parts))
            parts->online =
                ts_binary_open_bytes(g_bytes_ref(parts->file->bytes), binary->path, &options, NULL);
        g_once_init_leave(&parts->online_tried, 1);
    }
    return parts->online ?: binary;
}

void ts_binary_destroy(struct ts_binary *binary)
{
    if (!binary)
        return;
    struct ts_binary_parts *parts = binary->parts;
    if (parts->loader)
        g_thread_join(parts->loader);
    ts_binary_destroy(parts->online);
    g_clear_pointer(&parts->names, ts_name_table_destroy);
    g_clear_pointer(&parts->dwarf, ts_dwarf_destroy);
    g_clear_pointer(&parts->exports, g_hash_table_unref);
    g_free(parts->runtime.state);
    g_mutex_clear(&parts->lock);
    g_array_unref(parts->symbols);
    g_free(parts->arena.base);
    g_free((char *)parts->search.sysroot);
    ts_elf_file_destroy(parts->debugdata);
    ts_elf_file_destroy(parts->debug);
    ts_elf_file_destroy(parts->file);
    g_free(parts);
    g_free(binary->name);
    g_free(binary->path);
    g_free(binary);
}

static uint64_t offset_of_segment(const struct ts_binary *binary, const struct ts_segment *segment)
{
    return (uintptr_t)segment->bytes - (uintptr_t)binary->parts->file->elf.bytes;
}

bool ts_binary_address_of_offset(const struct ts_binary *binary, uint64_t offset, uint64_t *out)
{
    for (unsigned i = 0; i < binary->image.segment_count; i++) {
        const struct ts_segment *segment = &binary->image.segments[i];
        uint64_t into = offset - offset_of_segment(binary, segment);
        if (into < segment->size) {
            *out = segment->address + into;
            return true;
        }
    }
    return false;
}

const struct ts_elf *ts_binary_elf(const struct ts_binary *binary)
{
    return &binary->parts->file->elf;
}

bool ts_binary_bias(const struct ts_binary *binary, uint64_t start, uint64_t size, uint64_t offset,
                    uint64_t *out)
{
    const struct ts_image *image = &binary->image;
    if (!image->segment_count)
        return false;
    /* The loader maps the whole image as its first segment, and then the others over it. */
    const struct ts_segment *chosen = image->segments, *last = chosen + image->segment_count - 1;
    if (offset > offset_of_segment(binary, chosen) ||
        size < last->address + last->size - chosen->address) {
        chosen = NULL;
        uint64_t most = 0;
        for (const struct ts_segment *segment = image->segments; segment <= last; segment++) {
            uint64_t from = offset_of_segment(binary, segment);
            uint64_t low = MAX(from, offset), high = MIN(from + segment->size, offset + size);
            if (segment->executable && high > low && high - low > most) {
                most = high - low;
                chosen = segment;
            }
        }
    }
    if (chosen)
        *out = start - offset + offset_of_segment(binary, chosen) - chosen->address;
    return chosen != NULL;
}

bool ts_binary_section(const struct ts_binary *binary, const char *name, struct ts_table *out)
{
    struct ts_binary_parts *parts = binary->parts;
    return ts_elf_file_section(parts->file, name, out) ||
           (parts->debug && ts_elf_file_section(parts->debug, name, out));
}

/* Name -> index in the dynamic symbols. */
static GHashTable *index_exports(const struct ts_binary *binary)
{
    const struct ts_image *image = &binary->image;
    GHashTable *exports = g_hash_table_new(g_str_hash, g_str_equal);
    struct ts_table versions = {0};
    ts_elf_file_section(binary->parts->file, ".gnu.version", &versions);
    for (size_t i = 1; i < image->dynamic_symbols.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(image->abi, &image->dynamic_symbols, i);
        bool hidden = ts_is_old_version(versions, i, image->abi->big_endian);
        if (symbol.section != SHN_UNDEF && symbol.binding != STB_LOCAL &&
            !(hidden && g_hash_table_contains(exports, symbol.name)))
            g_hash_table_insert(exports, (char *)symbol.name, GSIZE_TO_POINTER(i));
    }
    return exports;
}

bool ts_binary_export(const struct ts_binary *binary, const char *name, struct ts_export *out)
{
    struct ts_binary_parts *parts = binary->parts;
    if (g_once_init_enter(&parts->exports))
        g_once_init_leave(&parts->exports, index_exports(binary));
    size_t index = GPOINTER_TO_SIZE(g_hash_table_lookup(parts->exports, name));
    if (!index)
        return false;
    const struct ts_image *image = &binary->image;
    struct ts_elf_symbol symbol = ts_elf_symbol(image->abi, &image->dynamic_symbols, index);
    out->indirect = symbol.type == STT_GNU_IFUNC;
    return ts_image_function_pointer(image, symbol.value, &out->place);
}
