#include "trace/catalog.h"

#include "base/reserve.h"
#include "process/memory.h"
#include "symbols/names.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

struct ts_catalog_file {
    struct ts_binary *binary; /* NULL if it could not be opened. */
    struct ts_code code;
    uint32_t number;
    bool is_loader;
};

struct toggle {
    const char *typed;
    GPatternSpec *pattern;
    bool matched;
};

struct ts_catalog {
    GPtrArray *files;
    GHashTable *files_by_identity;
    GArray *toggles;
    struct ts_binary_options options;
    struct ts_arenas arenas;
};

static void destroy_file(void *pointer)
{
    struct ts_catalog_file *file = pointer;
    g_clear_pointer(&file->binary, ts_binary_destroy);
    g_free(file);
}

static void clear_toggle(void *toggle)
{
    g_pattern_spec_free(((struct toggle *)toggle)->pattern);
}

/* Callgrind's names have parameters, and ours do not: f(int) and f(*) both mean f. */
static GPatternSpec *compile_toggle(const char *typed)
{
    const char *parameters = strrchr(typed, '(');
    bool cut = parameters && parameters != typed && !g_str_has_suffix(typed, "operator()") &&
               !strstr(parameters, ")::") && !strstr(parameters, ").");
    g_autofree char *name = cut ? g_strndup(typed, parameters - typed) : g_strdup(typed);
    return g_pattern_spec_new(name);
}

struct ts_catalog *ts_catalog_create(char **toggles, const char *sysroot)
{
    struct ts_catalog *catalog = g_new(struct ts_catalog, 1);
    *catalog = (struct ts_catalog){
        .files = g_ptr_array_new_with_free_func(destroy_file),
        .files_by_identity = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .toggles = g_array_new(false, false, sizeof(struct toggle)),
        .options.sysroot = sysroot,
    };
    g_array_set_clear_func(catalog->toggles, clear_toggle);
    for (; toggles && *toggles; toggles++) {
        struct toggle toggle = {.typed = *toggles, .pattern = compile_toggle(*toggles)};
        g_array_append_val(catalog->toggles, toggle);
    }
    ts_arenas_init(&catalog->arenas);
    return catalog;
}

void ts_catalog_destroy(struct ts_catalog *catalog)
{
    g_ptr_array_unref(catalog->files);
    g_hash_table_unref(catalog->files_by_identity);
    g_array_unref(catalog->toggles);
    ts_arenas_deinit(&catalog->arenas);
    g_free(catalog);
}

static struct ts_binary *open_mapped(const struct ts_catalog *catalog, pid_t pid,
                                     const struct ts_process_mapping *mapping)
{
    if (g_str_equal(mapping->path, "[vdso]")) {
        size_t size = mapping->end - mapping->start;
        g_autofree void *bytes = g_malloc(size);
        size = ts_remote_read(pid, mapping->start, bytes, size);
        return ts_binary_open_memory(bytes, size, mapping->path, &catalog->options, NULL);
    }
    int descriptor = mapping->inode ? ts_mapping_open(pid, mapping) : -1;
    if (descriptor < 0)
        return NULL;
    struct ts_binary *binary =
        ts_binary_open_descriptor(descriptor, mapping->path, &catalog->options, NULL);
    close(descriptor);
    return binary;
}

static void forget_analysis(struct ts_catalog *catalog, struct ts_catalog_file *file)
{
    if (file->binary)
        ts_code_init(&file->code, &file->binary->image, &catalog->arenas.cache,
                     &catalog->arenas.scratch);
}

void ts_catalog_forget(struct ts_catalog *catalog)
{
    ts_arenas_deinit(&catalog->arenas);
    ts_arenas_init(&catalog->arenas);
    for (unsigned i = 0; i < catalog->files->len; i++)
        forget_analysis(catalog, catalog->files->pdata[i]);
}

static bool is_loader(const char *name)
{
    return g_str_has_prefix(name, "ld-") || g_str_has_prefix(name, "ld.so") ||
           g_str_has_prefix(name, "ld64.so");
}

/* A file's inode may be rewritten or reused between two programs, as by a build. */
static char *identity_of(const struct ts_process_mapping *mapping)
{
    struct stat status;
    if (stat(mapping->path, &status) || status.st_ino != mapping->inode)
        status = (struct stat){0};
    return g_strdup_printf("%" PRIu64 " %jd.%ld %s", mapping->inode,
                           (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec, mapping->path);
}

static struct ts_catalog_file *file_of(struct ts_catalog *catalog, pid_t pid,
                                       const struct ts_process_mapping *mapping)
{
    g_autofree char *identity = identity_of(mapping);
    struct ts_catalog_file *file = g_hash_table_lookup(catalog->files_by_identity, identity);
    if (file)
        return file;
    file = g_new0(struct ts_catalog_file, 1);
    file->binary = open_mapped(catalog, pid, mapping);
    file->is_loader = file->binary && is_loader(file->binary->name);
    if (file->binary)
        ts_source_prepare(file->binary);
    forget_analysis(catalog, file);
    g_ptr_array_add(catalog->files, file);
    file->number = catalog->files->len;
    g_hash_table_insert(catalog->files_by_identity, g_steal_pointer(&identity), file);
    return file;
}

struct ts_traced_module ts_catalog_module(struct ts_catalog *catalog, struct ts_ledger *ledger,
                                          pid_t pid, const struct ts_process_mapping *mapping,
                                          uint64_t displacement)
{
    struct ts_traced_module module = {
        .file = file_of(catalog, pid, mapping),
        .range = {mapping->start - displacement, mapping->end - displacement},
    };
    if (!module.file->binary ||
        !ts_binary_bias(module.file->binary, module.range.start, mapping->end - mapping->start,
                        mapping->offset, &module.bias)) {
        module.file = NULL;
        module.bias = 0;
    }
    struct ts_entry entry = {.kind = TS_ENTRY_MODULE,
                             .address = module.bias,
                             .from = module.file ? module.file->number : 0};
    module.id = ts_ledger_intern(ledger, &entry);
    return module;
}

static bool toggles(struct ts_catalog *catalog, const char *name, const struct ts_symbol *symbol,
                    const struct ts_image *image)
{
    bool any = false;
    for (unsigned i = 0; i < catalog->toggles->len; i++) {
        struct toggle *toggle = &g_array_index(catalog->toggles, struct toggle, i);
        bool matches = g_pattern_spec_match_string(toggle->pattern, name);
        for (const struct ts_symbol *alias = symbol;
             alias && alias < image->symbols + image->symbol_count &&
             alias->address == symbol->address;
             alias++)
            matches |= g_pattern_spec_match_string(toggle->pattern, alias->name);
        toggle->matched |= matches;
        any |= matches;
    }
    return any;
}

static unsigned flags_of(struct ts_catalog *catalog, struct ts_catalog_file *file,
                         const struct ts_function *function)
{
    const struct ts_image *image = &file->binary->image;
    const struct ts_symbol *symbol = ts_symbol_at(image, function->entry.address);
    struct ts_export export;
    unsigned flags =
        file->is_loader && !(symbol && ts_binary_export(file->binary, symbol->name, &export))
            ? TS_FUNCTION_LOADER
            : 0;
    if (function->stub || !catalog->toggles->len)
        return flags | (function->stub ? TS_FUNCTION_STUB : 0);
    struct ts_name name = ts_name_of(file->binary, &file->code, function);
    flags |= toggles(catalog, name.text, symbol, image) ? TS_FUNCTION_TOGGLES : 0;
    g_free(name.text);
    return flags;
}

static bool find_function(struct ts_catalog *catalog, struct ts_catalog_file *file,
                          uint64_t address, struct ts_function *out)
{
    if (catalog->arenas.cache.exhausted)
        ts_catalog_forget(catalog);
    return ts_function_at(&file->code, address, out);
}

static bool is_entry(const struct ts_catalog_file *file, const struct ts_function *function,
                     uint64_t address)
{
    uint64_t distance = address - function->entry.address;
    if (!function->certain || !distance)
        return function->certain;
    if (file->binary->image.abi->entry_pointer == TS_NO_REGISTER)
        return false;
    const struct ts_symbol *symbol = ts_symbol_at(&file->binary->image, function->entry.address);
    return symbol && symbol->local_entry == distance;
}

struct ts_traced_function ts_catalog_function(struct ts_catalog *catalog, struct ts_ledger *ledger,
                                              const struct ts_traced_module *module,
                                              uint64_t address)
{
    struct ts_traced_function traced = {.part = module->range};
    struct ts_entry entry = {.kind = TS_ENTRY_FUNCTION, .from = module->id, .address = address};
    struct ts_function function;
    bool found =
        module->file && find_function(catalog, module->file, address - module->bias, &function);
    if (found) {
        entry.address = function.entry.address + module->bias;
        traced.enters = is_entry(module->file, &function, address - module->bias);
        traced.part =
            (struct ts_range){function.part.start + module->bias, function.part.end + module->bias};
    } else if (module->file) {
        traced.part = (struct ts_range){address, address + 1};
    }
    traced.id = ts_ledger_find(ledger, &entry);
    if (!traced.id) {
        entry.flags = found ? flags_of(catalog, module->file, &function) : 0;
        traced.id = ts_ledger_add(ledger, &entry, NULL, 0);
    }
    return traced;
}

struct ts_binary *ts_catalog_binary(const struct ts_catalog *catalog, const struct ts_entry *module)
{
    if (module->from - 1 >= catalog->files->len)
        return NULL;
    return ((struct ts_catalog_file *)catalog->files->pdata[module->from - 1])->binary;
}

const char *ts_catalog_unmatched_toggle(const struct ts_catalog *catalog)
{
    for (unsigned i = 0; i < catalog->toggles->len; i++)
        if (!g_array_index(catalog->toggles, struct toggle, i).matched)
            return g_array_index(catalog->toggles, struct toggle, i).typed;
    return NULL;
}
