#include "trace/resolver.h"

#include "base/reserve.h"
#include "space/mapped_files.h"
#include "symbols/function_names.h"
#include "symbols/names.h"

struct ts_resolved_file {
    struct ts_mapped_file *mapped;
    struct ts_binary *binary;
    struct ts_code code;
};

struct function_pattern {
    const char *text;
    enum ts_pattern_option option;
    bool matched;
};

struct ts_resolver {
    struct ts_mapped_files *mapped_files;
    GPtrArray *files; /* By the index of their mapped file. NULL for those with no binary. */
    GArray *patterns;
    GStringChunk *names;
    struct ts_arenas arenas;
};

const char *const ts_pattern_option_names[TS_PATTERN_OPTIONS] = {"toggle-collect", "dump-before",
                                                                 "zero-before", "dump-after"};

struct ts_resolver *ts_resolver_create(char **const *patterns, const char *sysroot)
{
    struct ts_resolver *resolver = g_new(struct ts_resolver, 1);
    *resolver = (struct ts_resolver){
        .mapped_files = ts_mapped_files_create(sysroot),
        .files = g_ptr_array_new_with_free_func(g_free),
        .patterns = g_array_new(false, false, sizeof(struct function_pattern)),
        .names = g_string_chunk_new(1024),
    };
    for (unsigned option = 0; patterns && option < TS_PATTERN_OPTIONS; option++)
        for (char **text = patterns[option]; text && *text; text++) {
            struct function_pattern pattern = {*text, option, false};
            g_array_append_val(resolver->patterns, pattern);
        }
    ts_arenas_init(&resolver->arenas);
    return resolver;
}

void ts_resolver_destroy(struct ts_resolver *resolver)
{
    g_ptr_array_unref(resolver->files);
    ts_mapped_files_destroy(resolver->mapped_files);
    g_array_unref(resolver->patterns);
    g_string_chunk_free(resolver->names);
    ts_arenas_deinit(&resolver->arenas);
    g_free(resolver);
}

static void forget_analysis(struct ts_resolver *resolver, struct ts_resolved_file *file)
{
    if (file)
        ts_code_init(&file->code, &file->binary->image, &resolver->arenas.cache,
                     &resolver->arenas.scratch);
}

void ts_resolver_forget(struct ts_resolver *resolver)
{
    ts_arenas_deinit(&resolver->arenas);
    ts_arenas_init(&resolver->arenas);
    for (unsigned i = 0; i < resolver->files->len; i++)
        forget_analysis(resolver, resolver->files->pdata[i]);
}

static struct ts_resolved_file *file_of(struct ts_resolver *resolver, struct ts_mapped_file *mapped)
{
    if (!mapped || !ts_mapped_file_open(mapped))
        return NULL;
    if (mapped->index >= resolver->files->len)
        g_ptr_array_set_size(resolver->files, (int)mapped->index + 1);
    struct ts_resolved_file *file = resolver->files->pdata[mapped->index];
    if (!file) {
        resolver->files->pdata[mapped->index] = file = g_new(struct ts_resolved_file, 1);
        *file = (struct ts_resolved_file){.mapped = mapped, .binary = mapped->binary};
        ts_source_prepare(file->binary);
        forget_analysis(resolver, file);
    }
    return file;
}

struct ts_traced_module ts_resolver_module(struct ts_resolver *resolver, pid_t pid,
                                           const struct ts_process_mapping *mapping,
                                           uint64_t displacement)
{
    struct ts_traced_module module = {
        .range = {mapping->start - displacement, mapping->end - displacement}};
    if (ts_path_has_binary(mapping->path))
        module.file = file_of(resolver, ts_mapped_files_live(resolver->mapped_files, pid, mapping));
    if (module.file &&
        !ts_mapped_file_bias(module.file->mapped, module.range.start, mapping->end - mapping->start,
                             mapping->offset, &module.bias))
        module = (struct ts_traced_module){.range = module.range};
    return module;
}

static bool is_named(const char *pattern, const char *name, const struct ts_symbol *symbol,
                     const struct ts_image *image)
{
    for (const struct ts_symbol *alias = symbol;
         alias && alias < image->symbols + image->symbol_count && alias->address == symbol->address;
         alias++)
        if (ts_symbol_matches(pattern, alias->name))
            return true;
    return ts_name_matches(pattern, name);
}

/* Sets its flags and its triggers. */
static void classify(struct ts_resolver *resolver, struct ts_resolved_file *file,
                     const struct ts_function *function, struct ts_counted_function *out)
{
    static const uint8_t triggers[TS_PATTERN_OPTIONS] = {0, TS_DUMP_BEFORE, TS_ZERO_BEFORE,
                                                         TS_DUMP_AFTER};
    const struct ts_image *image = &file->binary->image;
    const struct ts_symbol *symbol = ts_symbol_at(image, function->entry.address);
    struct ts_export export;
    if (file->mapped->is_loader &&
        !(symbol && ts_binary_export(file->binary, symbol->name, &export)))
        out->id |= TS_FUNCTION_LOADER;
    if (function->stub)
        out->id |= TS_FUNCTION_STUB;
    if (function->stub || !resolver->patterns->len)
        return;
    g_autofree char *name = ts_name_of(file->binary, &file->code, function).text;
    for (unsigned i = 0; i < resolver->patterns->len; i++) {
        struct function_pattern *pattern =
            &g_array_index(resolver->patterns, struct function_pattern, i);
        if (!is_named(pattern->text, name, symbol, image))
            continue;
        pattern->matched = true;
        out->id |= triggers[pattern->option] ? TS_FUNCTION_TRIGGERS : TS_FUNCTION_TOGGLES;
        out->triggers |= triggers[pattern->option];
        out->name = g_string_chunk_insert_const(resolver->names, name);
    }
}

static bool find_function(struct ts_resolver *resolver, struct ts_resolved_file *file,
                          uint64_t address, struct ts_function *out)
{
    if (resolver->arenas.cache.exhausted)
        ts_resolver_forget(resolver);
    return ts_function_at(&file->code, address, out);
}

static bool is_entry(const struct ts_resolved_file *file, const struct ts_function *function,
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

struct ts_traced_function ts_resolver_function(struct ts_resolver *resolver,
                                               struct ts_code_table *table,
                                               const struct ts_traced_module *module,
                                               uint64_t address)
{
    struct ts_traced_function traced = {.entry = address, .part = module->range};
    struct ts_function function;
    bool found =
        module->file && find_function(resolver, module->file, address - module->bias, &function);
    if (found) {
        traced.entry = function.entry.address + module->bias;
        traced.enters = is_entry(module->file, &function, address - module->bias);
        traced.part =
            (struct ts_range){function.part.start + module->bias, function.part.end + module->bias};
    } else if (module->file) {
        traced.part = (struct ts_range){address, address + 1};
    }
    struct ts_counted_function counted = {.address = traced.entry,
                                          .file = module->file ? module->file->mapped : NULL,
                                          .bias = module->bias};
    const struct ts_counted_function *known = ts_code_table_find(table, &counted);
    if (!known && found)
        classify(resolver, module->file, &function, &counted);
    traced.id = known ? known->id : ts_code_table_add_function(table, &counted);
    return traced;
}

const char *ts_resolver_unmatched(const struct ts_resolver *resolver, enum ts_pattern_option option)
{
    for (unsigned i = 0; i < resolver->patterns->len; i++) {
        const struct function_pattern *pattern =
            &g_array_index(resolver->patterns, struct function_pattern, i);
        if (pattern->option == option && !pattern->matched)
            return pattern->text;
    }
    return NULL;
}
