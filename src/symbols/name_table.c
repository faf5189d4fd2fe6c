/* Demangling every symbol would take longer than most reports do. So symbols are sorted into
 * buckets by the identifiers that they start with, and a bucket is demangled when a name in it is
 * first wanted. The DWARF is asked only about local functions that nothing else tells apart. */
#include "symbols/name_table.h"

#include "base/intern.h"
#include "core/base/text.h"
#include "core/image/symbols.h"
#include "symbols/demangle.h"
#include "symbols/function_names.h"
#include "symbols/name_key.h"

#include <elf.h>
#include <inttypes.h>

enum {
    MOST_COMPARED = 4096, /* Functions of one name. Any more are told apart by their addresses. */
    MOST_PLACED = 256,    /* Likewise, that the DWARF is asked about. */
    MOST_FOLDED_SHOWN = 8,
};

/* One function of the source. Its strings are interned. */
struct source_function {
    struct namesakes *namesakes;
    const char *parameters; /* Or NULL. */
    const char *unit;       /* Of a local symbol: its source file, by the symbol table. Or NULL. */
    bool external, is_copy, has_place;
    uint64_t address;
    struct ts_declaration *declaration;
    struct ts_source_place place;
    const char *shown; /* NULL until it is wanted. */
};

struct namesakes {
    const char *name;
    GPtrArray *functions;
};

struct symbol_bucket {
    uint32_t key;

    uint32_t first; /* A symbol, or TS_NONE once they have been demangled. */
};

/* What ELF says of a local, weak or outdated symbol, and struct ts_symbol does not. */
struct symbol_details {
    uint64_t address, name;

    const char *unit;
    bool is_alias;
};

struct ts_name_table {
    struct ts_name_sources sources;
    bool has_ada, linker_folds;
    GStringChunk *strings;
    TS_INTERNED(struct symbol_bucket) buckets;
    uint32_t *next_in_bucket;
    bool has_details;
    TS_INTERNED(struct symbol_details) details;
    GHashTable *by_name;   /* struct namesakes */
    GHashTable *by_symbol; /* struct source_function */
};

static bool is_function(const struct ts_symbol *symbol)
{
    return symbol->kind == TS_SYMBOL_FUNCTION && !symbol->stub;
}

static void destroy_namesakes(void *data)
{
    g_ptr_array_unref(((struct namesakes *)data)->functions);
    g_free(data);
}

/* Its runtime, a main procedure, or what sets up a package. */
static bool is_from_gnat(const char *symbol)
{
    return symbol[0] == '_' ? ts_text_after(symbol, "__gnat_") || ts_text_after(symbol, "_ada_")
                            : g_str_has_suffix(symbol, "___elabb");
}

static bool is_from_folding_linker(struct ts_elf_file *file)
{
    struct ts_table comment;
    return ts_elf_file_has(file, ".note.gnu.gold-version") ||
           (ts_elf_file_section(file, ".comment", &comment) &&
            (memmem(comment.bytes, comment.size, "Linker: ", strlen("Linker: ")) ||
             memmem(comment.bytes, comment.size, "mold ", strlen("mold "))));
}

struct ts_name_table *ts_name_table_create(const struct ts_name_sources *sources)
{
    const struct ts_image *image = sources->image;
    struct ts_name_table *table = g_new0(struct ts_name_table, 1);
    table->sources = *sources;
    for (size_t i = 0; i < G_N_ELEMENTS(sources->files); i++)
        table->linker_folds |= sources->files[i] && is_from_folding_linker(sources->files[i]);
    table->strings = g_string_chunk_new(1 << 14);
    table->by_name = g_hash_table_new_full(NULL, NULL, NULL, destroy_namesakes);
    table->by_symbol = g_hash_table_new(NULL, NULL);
    table->next_in_bucket = g_new(uint32_t, image->symbol_count);
    for (uint32_t i = (uint32_t)image->symbol_count; i--;) {
        const char *name = image->symbols[i].name;
        if (!is_function(&image->symbols[i]))
            continue;
        table->has_ada |= is_from_gnat(name);
        struct symbol_bucket empty = {ts_name_key(name), TS_NONE};
        uint32_t index = ts_intern(&table->buckets, &empty, key);
        table->next_in_bucket[i] = table->buckets.items[index].first;
        table->buckets.items[index].first = i;
    }
    return table;
}

void ts_name_table_destroy(struct ts_name_table *table)
{
    g_hash_table_unref(table->by_symbol);
    g_hash_table_unref(table->by_name);
    ts_intern_deinit(&table->details.table);
    ts_intern_deinit(&table->buckets.table);
    g_free(table->next_in_bucket);
    g_string_chunk_free(table->strings);
    g_free(table);
}

/* It frees `text`. */
static const char *intern(struct ts_name_table *table, char *text)
{
    const char *kept = g_string_chunk_insert_const(table->strings, text);
    g_free(text);
    return kept;
}

static void read_details(struct ts_name_table *table, struct ts_symbol_table symbols,
                         struct ts_table versions)
{
    const struct ts_image *image = table->sources.image;
    const char *unit = NULL;
    for (size_t i = 0; i < symbols.count; i++) {
        struct ts_elf_symbol raw = ts_elf_symbol(image->abi, &symbols, i);
        struct ts_symbol symbol;
        if (raw.type == STT_FILE)
            unit = *raw.name ? raw.name : NULL;
        if (raw.type != STT_FUNC && raw.type != STT_GNU_IFUNC)
            continue;
        bool is_alias = raw.binding == STB_WEAK || raw.type == STT_GNU_IFUNC ||
                        ts_is_old_version(versions, i, image->abi->big_endian);
        const char *own_unit = raw.binding == STB_LOCAL ? unit : NULL;
        if ((is_alias || own_unit) && ts_symbol_in_code(image, &raw, &symbol)) {
            struct symbol_details details = {symbol.address, (uintptr_t)raw.name, own_unit,
                                             is_alias};
            ts_intern(&table->details, &details, name);
        }
    }
}

static struct symbol_details details_of(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    const struct ts_name_sources *sources = &table->sources;
    if (!table->has_details) {
        struct ts_table versions = {0};
        table->has_details = true;
        for (size_t i = 0; i < G_N_ELEMENTS(sources->files); i++)
            if (sources->files[i])
                read_details(table, ts_elf_symbol_table(&sources->files[i]->elf, SHT_SYMTAB),
                             versions);
        ts_elf_file_section(sources->files[0], ".gnu.version", &versions);
        read_details(table, sources->image->dynamic_symbols, versions);
    }
    struct symbol_details wanted = {.address = symbol->address, .name = (uintptr_t)symbol->name};
    uint32_t index = ts_intern_find(&table->details, &wanted, name);
    return index == TS_NONE ? wanted : table->details.items[index];
}

static const struct ts_source_place *place_of(struct ts_name_table *table,
                                              struct source_function *function)
{
    if (!function->has_place && function->namesakes->functions->len <= MOST_PLACED) {
        struct ts_dwarf *dwarf = table->sources.dwarf(table->sources.context);
        struct ts_declaration *declaration =
            function->declaration ?: ts_dwarf_function_at(dwarf, function->address);
        if (declaration)
            function->place = ts_dwarf_place_of(dwarf, declaration);
        function->has_place = true;
    }
    return &function->place;
}

/* The last `parts` parts of a path. */
static const char *tail_of(const char *path, unsigned parts)
{
    const char *at = path + strlen(path);
    while (at > path && (at[-1] != '/' || --parts))
        at--;
    return at;
}

/* Units may reach one header by different paths. */
static bool are_one_file(const char *a, const char *b)
{
    return a == b || (!strcmp(tail_of(a, 1), tail_of(b, 1)) && strstr(tail_of(a, 1), ".h"));
}

static bool are_one(struct ts_name_table *table, struct source_function *a,
                    struct source_function *b)
{
    if (a->parameters && b->parameters && a->parameters != b->parameters)
        return false;
    if ((a->external && b->external) || (a->address && a->address == b->address))
        return true;
    const struct ts_source_place *x = place_of(table, a), *y = place_of(table, b);
    if (x->file && y->file)
        return are_one_file(x->file, y->file) && x->line == y->line && x->column == y->column;
    /* A compiler's copy of an external function is local. */
    if (a->external != b->external)
        return a->is_copy || b->is_copy;
    if (!a->unit || !b->unit)
        return true;
    /* Two units may have one name, but one unit cannot have two C functions of one name. */
    return a->unit == b->unit && (a->is_copy || b->is_copy || a->parameters);
}

static struct source_function *add_function(struct ts_name_table *table, const char *name,
                                            struct source_function *new)
{
    struct namesakes *namesakes = g_hash_table_lookup(table->by_name, name);
    if (!namesakes) {
        namesakes = g_new(struct namesakes, 1);
        *namesakes = (struct namesakes){name, g_ptr_array_new_with_free_func(g_free)};
        g_hash_table_insert(table->by_name, (char *)name, namesakes);
    }
    new->namesakes = namesakes;
    GPtrArray *functions = namesakes->functions;
    for (guint i = 0; i < functions->len && functions->len < MOST_COMPARED; i++) {
        struct source_function *known = functions->pdata[i];
        if (are_one(table, known, new)) {
            known->external |= new->external;
            return known;
        }
    }
    for (guint i = 0; i < functions->len && functions->len < MOST_COMPARED; i++)
        ((struct source_function *)functions->pdata[i])->shown = NULL;
    g_ptr_array_add(functions, g_memdup2(new, sizeof *new));
    return functions->pdata[functions->len - 1];
}

static const char *parameters_of(struct ts_name_table *table, const char *symbol)
{
    if (!symbol || !ts_is_mangled(symbol))
        return NULL;
    g_autofree char *full = ts_full_name(symbol);
    const char *parameters = full + ts_bare_name_length(full);
    return *parameters ? g_string_chunk_insert_const(table->strings, parameters) : NULL;
}

static const char *bare_name(struct ts_name_table *table, const char *symbol)
{
    return intern(table, table->has_ada ? ts_ada_name(symbol) : ts_plain_name(symbol));
}

/* NULL for an external function. A linker makes a hidden one local too, but gives it no unit. */
static const char *unit_of(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    static const char *const renamings[] = {".lto_priv.", ".__uniq.", ".llvm."};
    const char *name = symbol->name;
    if (ts_is_mangled_as_external(name))
        return NULL;
    /* Optimising a whole program leaves no units, but numbers the functions that would clash. */
    for (size_t i = 0; i < G_N_ELEMENTS(renamings); i++) {
        const char *number = strstr(name, renamings[i]);
        if (!number)
            continue;
        number += strlen(renamings[i]);
        return intern(table, g_strndup(number, strspn(number, G_CSET_DIGITS)));
    }
    return symbol->global ? NULL : details_of(table, symbol).unit;
}

static void add_symbol(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    struct source_function function = {.parameters = parameters_of(table, symbol->name),
                                       .unit = unit_of(table, symbol),
                                       .is_copy = strchr(symbol->name, '.'),
                                       .address = symbol->address};
    function.external = !function.unit;
    g_hash_table_insert(table->by_symbol, (void *)symbol,
                        add_function(table, bare_name(table, symbol->name), &function));
}

static uint32_t *bucket_of(struct ts_name_table *table, const char *name)
{
    struct symbol_bucket wanted = {.key = ts_name_key(name)};
    uint32_t index = ts_intern_find(&table->buckets, &wanted, key);
    return index == TS_NONE ? NULL : &table->buckets.items[index].first;
}

static void demangle_bucket(struct ts_name_table *table, const char *name)
{
    for (uint32_t *first = bucket_of(table, name); first && *first != TS_NONE;
         *first = table->next_in_bucket[*first])
        add_symbol(table, &table->sources.image->symbols[*first]);
}

enum place_detail { PLACE_FILE, PLACE_FOLDER, PLACE_LINE, PLACE_COLUMN, PLACE_ADDRESS };

static char *describe_place(struct ts_name_table *table, struct source_function *function,
                            enum place_detail detail)
{
    const struct ts_source_place *place = place_of(table, function);
    const char *file = place->file ?: function->unit;
    if (detail == PLACE_ADDRESS && function->address)
        return g_strdup_printf("0x%" PRIx64, function->address);
    if (!file)
        return g_strdup("");
    if (detail <= PLACE_FOLDER || !place->line)
        return g_strdup(tail_of(file, detail == PLACE_FOLDER ? 2 : 1));
    if (detail == PLACE_LINE)
        return g_strdup_printf("%s:%u", tail_of(file, 1), place->line);
    return g_strdup_printf("%s:%u:%u", detail == PLACE_COLUMN ? tail_of(file, 1) : file,
                           place->line, place->column);
}

static bool has_rival(const struct source_function *function, const struct source_function *other,
                      const char *parameters)
{
    return other != function && (!parameters || other->parameters == parameters);
}

/* The shortest that no other function with these parameters has. NULL if there is no other. */
static char *distinct_place(struct ts_name_table *table, struct source_function *function,
                            const char *parameters)
{
    const GPtrArray *functions = function->namesakes->functions;
    if (functions->len > MOST_COMPARED)
        return describe_place(table, function, PLACE_ADDRESS);
    for (enum place_detail detail = PLACE_FILE;; detail++) {
        g_autofree char *own = NULL;
        bool distinct = true;
        for (guint i = 0; distinct && i < functions->len; i++) {
            if (!has_rival(function, functions->pdata[i], parameters))
                continue;
            own = own ?: describe_place(table, function, detail);
            g_autofree char *other = describe_place(table, functions->pdata[i], detail);
            distinct = strcmp(own, other) != 0;
        }
        if (distinct || detail == PLACE_ADDRESS)
            return g_steal_pointer(&own);
    }
}

static const char *shown_name(struct ts_name_table *table, struct source_function *function)
{
    const struct namesakes *namesakes = function->namesakes;
    if (namesakes->functions->len == 1)
        return namesakes->name;
    if (function->shown)
        return function->shown;
    const char *parameters = NULL;
    for (guint i = 0; i < MIN(namesakes->functions->len, MOST_COMPARED); i++)
        if (((struct source_function *)namesakes->functions->pdata[i])->parameters !=
            function->parameters)
            parameters = function->parameters;
    /* Only one can be external, and users know that one by its name alone. */
    g_autofree char *place =
        function->external ? NULL : distinct_place(table, function, parameters);
    return function->shown =
               intern(table, g_strconcat(namesakes->name, parameters ?: "",
                                         place && *place ? " [" : NULL, place, "]", NULL));
}

static const char *name_of_symbol(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    if (!is_function(symbol))
        return bare_name(table, symbol->name);
    demangle_bucket(table, symbol->name);
    return shown_name(table, g_hash_table_lookup(table->by_symbol, symbol));
}

/* C has real aliases, which the symbols do not tell from functions that were folded. GNU ld folds
 * nothing. Otherwise, libraries make theirs weak, give them an old version, or a reserved name. */
static bool is_alias(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    const char *name = symbol->name, *version = strchr(name, '@');
    if (ts_is_mangled(name))
        return false;
    return !table->linker_folds || ts_text_after(name, "__") ||
           (name[0] == '_' && !strpbrk(name, G_CSET_a_2_z)) || ts_text_after(name, "_IO_") ||
           (version && version[1] != '@') || details_of(table, symbol).is_alias;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The names of the other functions whose code `symbol` names, in order and each once. */
static GPtrArray *folded_into(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    const struct ts_image *image = table->sources.image;
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    GPtrArray *others = g_ptr_array_new();
    for (const struct ts_symbol *other = symbol + 1;
         other < image->symbols + image->symbol_count && other->address == symbol->address;
         other++) {
        if (!is_function(other) || !other->size || other->size != symbol->size ||
            !strcmp(other->name, symbol->name) || is_alias(table, other))
            continue;
        const char *name = name_of_symbol(table, other);
        if (name != name_of_symbol(table, symbol) && g_hash_table_add(names, (char *)name))
            g_ptr_array_add(others, (char *)name);
    }
    g_ptr_array_sort(others, compare_names);
    return others;
}

bool ts_name_table_is_folded(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    g_autoptr(GPtrArray) others = folded_into(table, symbol);
    return others->len;
}

const char *ts_name_table_symbol(struct ts_name_table *table, const struct ts_symbol *symbol)
{
    g_autoptr(GPtrArray) others = folded_into(table, symbol);
    if (!others->len)
        return name_of_symbol(table, symbol);
    GString *text = g_string_new(name_of_symbol(table, symbol));
    for (guint i = 0; i < MIN(others->len, MOST_FOLDED_SHOWN - 1); i++)
        g_string_append(g_string_append(text, TS_FOLDED_SEPARATOR), others->pdata[i]);
    if (others->len >= MOST_FOLDED_SHOWN)
        g_string_append_printf(text, TS_FOLDED_SEPARATOR "%u more",
                               others->len - (MOST_FOLDED_SHOWN - 1));
    return intern(table, g_string_free(text, FALSE));
}

const char *ts_name_table_inlined(struct ts_name_table *table, struct ts_declaration *declaration)
{
    if (!declaration->user) {
        struct source_function function = {
            .parameters = parameters_of(table, declaration->symbol),
            .external = declaration->symbol ? ts_is_mangled_as_external(declaration->symbol)
                                            : declaration->external,
            .declaration = declaration};
        demangle_bucket(table, declaration->symbol ?: declaration->name);
        const char *name = table->has_ada && !declaration->symbol
                               ? bare_name(table, declaration->name)
                               : g_string_chunk_insert_const(table->strings, declaration->name);
        declaration->user = add_function(table, name, &function);
    }
    return shown_name(table, declaration->user);
}
