/* Each level is read when an address first needs it: the ranges of the units, then one unit's
 * functions, then one function's inlined calls. */
#include "symbols/dwarf.h"

#include "core/base/sort.h"
#include "symbols/demangle.h"
#include "symbols/made_elf.h"
#include "symbols/split_dwarf.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <unistd.h>

enum { MAX_NESTING = 512 };

/* Addresses, and the unit or function that they belong to. */
struct span {
    uint64_t start, end;
    uint64_t reach; /* The highest end among this span and those before it. */
    void *owner;
};

/* One range of an inlined call. */
struct inlined {
    struct ts_range range;
    unsigned depth;
    Dwarf_Die die;
    struct ts_inlined_call call; /* Once it is asked for. */
};

struct function {
    Dwarf_Die die;
    GArray *inlined; /* Outer calls come before those inside them. */
};

struct unit {
    Dwarf_Die die;  /* It has the ranges and the lines. */
    Dwarf_Die tree; /* It has the functions: the same, unless the DWARF is split. */
    GArray *spans;
    bool searched_deeply;
    GHashTable *paths; /* libdw's name for a file -> its whole path. */
};

struct declared_function {
    struct ts_declaration declaration;
    Dwarf_Die die;
    struct unit *unit;
};

struct dwarf_source {
    Elf *elf;
    Elf_Data *strings;
    Dwarf *dwarf;
};

struct ts_dwarf {
    const struct ts_image *image;
    struct dwarf_source own, shared;
    struct ts_elf_file *shared_file;
    struct ts_split_dwarf *split; /* From the first skeleton unit on. */
    const char *binary_path, *debug_path, *sysroot;
    GArray *spans;
    GPtrArray *units, *functions;
    GHashTable *declared; /* struct declared_function, by where its DIE is. */
    GStringChunk *strings;
};

/* Locations, macros and name indexes are left out, and so are never inflated. */
static const char *const needed_sections[] = {
    ".debug_info",        ".debug_abbrev", ".debug_line",   ".debug_str",      ".debug_line_str",
    ".debug_str_offsets", ".debug_addr",   ".debug_ranges", ".debug_rnglists",
};

/* Shows libdw a file that has only the needed sections, already inflated and relocated. */
static struct dwarf_source open_source(struct ts_elf_file *file)
{
    /* Nothing is read or written through this. It tells libdw where to look for other files. */
    int descriptor = open(file->path, O_PATH | O_CLOEXEC);
    if (descriptor < 0)
        descriptor = open("/", O_PATH | O_CLOEXEC);
    struct dwarf_source source = {.elf = ts_made_elf_begin(descriptor, &file->elf)};
    if (source.elf) {
        for (unsigned i = 0; i < TS_COUNT(needed_sections); i++) {
            struct ts_table table;
            if (!ts_elf_file_section(file, needed_sections[i], &table))
                continue;
            Elf_Data *data = ts_made_elf_add(source.elf, needed_sections[i], table);
            if (!strcmp(needed_sections[i], ".debug_str"))
                source.strings = data;
        }
        source.dwarf = dwarf_begin_elf(source.elf, DWARF_C_READ, NULL);
        elf_cntl(source.elf, ELF_C_FDDONE);
    }
    close(descriptor);
    return source;
}

static void close_source(struct dwarf_source source)
{
    dwarf_end(source.dwarf);
    elf_end(source.elf);
}

/* Steps through a DIE's ranges, but not those of code that the linker dropped. All zeroes starts.
 */
struct range_cursor {
    ptrdiff_t offset;
    Dwarf_Addr base, start, end;
};

static bool next_range(const struct ts_dwarf *dwarf, Dwarf_Die *die, struct range_cursor *at)
{
    while ((at->offset = dwarf_ranges(die, at->offset, &at->base, &at->start, &at->end)) > 0) {
        struct ts_code_range code;
        if (dwarf->image->abi->has_modes)
            at->start &= ~(Dwarf_Addr)TS_MODE_POINTER_BIT;
        if (at->start < at->end && ts_image_code_range(dwarf->image, at->start, &code))
            return true;
    }
    return false;
}

static bool add_spans(const struct ts_dwarf *dwarf, Dwarf_Die *die, void *owner, GArray *spans)
{
    unsigned before = spans->len;
    for (struct range_cursor at = {0}; next_range(dwarf, die, &at);)
        g_array_append_val(spans, ((struct span){at.start, at.end, 0, owner}));
    return spans->len > before;
}

/* Among equal starts the first to be added goes last, where a search meets it first. */
static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->reach < b->reach) - (a->reach > b->reach);
}

static void sort_spans(GArray *spans)
{
    struct span *all = (void *)spans->data;
    for (unsigned i = 0; i < spans->len; i++)
        all[i].reach = i;
    g_array_sort(spans, compare_spans);
    for (unsigned i = 0; i < spans->len; i++)
        all[i].reach = MAX(all[i].end, i ? all[i - 1].reach : 0);
}

static void *owner_at(const GArray *spans, uint64_t address)
{
    const struct span *all = (const void *)spans->data;
    for (size_t i = ts_count_up_to(all, spans->len, sizeof *all, address);
         i-- && all[i].reach > address;)
        if (all[i].end > address)
            return all[i].owner;
    return NULL;
}

static void destroy_unit(void *data)
{
    struct unit *unit = data;
    g_clear_pointer(&unit->spans, g_array_unref);
    g_clear_pointer(&unit->paths, g_hash_table_unref);
    g_free(unit);
}

static void destroy_function(void *data)
{
    struct function *function = data;
    g_clear_pointer(&function->inlined, g_array_unref);
    g_free(function);
}

struct ts_dwarf *ts_dwarf_create(const struct ts_image *image, struct ts_elf_file *file,
                                 const char *binary_path, const struct ts_search_options *search)
{
    struct ts_dwarf *dwarf = g_new0(struct ts_dwarf, 1);
    dwarf->image = image;
    dwarf->binary_path = binary_path;
    dwarf->debug_path = file->path;
    dwarf->sysroot = search->sysroot;
    dwarf->spans = g_array_new(FALSE, FALSE, sizeof(struct span));
    dwarf->units = g_ptr_array_new_with_free_func(destroy_unit);
    dwarf->functions = g_ptr_array_new_with_free_func(destroy_function);
    dwarf->declared = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    dwarf->strings = g_string_chunk_new(1 << 12);

    if (!ts_elf_file_has(file, ".debug_info"))
        return dwarf;
    dwarf->own = open_source(file);
    if (!dwarf->own.dwarf)
        return dwarf;
    dwarf->shared_file = ts_find_shared_debug_file(file, search);
    if (dwarf->shared_file) {
        dwarf->shared = open_source(dwarf->shared_file);
        dwarf_setalt(dwarf->own.dwarf, dwarf->shared.dwarf);
    }
    Dwarf_Die die;
    for (Dwarf_CU *cu = NULL;
         dwarf_get_units(dwarf->own.dwarf, cu, &cu, NULL, NULL, &die, NULL) == 0;) {
        struct unit *unit = g_new0(struct unit, 1);
        unit->die = die;
        g_ptr_array_add(dwarf->units, unit);
        if (die.addr)
            add_spans(dwarf, &die, unit, dwarf->spans);
    }
    sort_spans(dwarf->spans);
    return dwarf;
}

void ts_dwarf_destroy(struct ts_dwarf *dwarf)
{
    g_string_chunk_free(dwarf->strings);
    g_hash_table_unref(dwarf->declared);
    g_ptr_array_unref(dwarf->functions);
    g_ptr_array_unref(dwarf->units);
    g_array_unref(dwarf->spans);
    close_source(dwarf->own);
    close_source(dwarf->shared);
    ts_elf_file_destroy(dwarf->shared_file);
    g_clear_pointer(&dwarf->split, ts_split_dwarf_destroy);
    g_free(dwarf);
}

#define EACH_CHILD(child, parent)                                                                  \
    for (int end = dwarf_child(parent, &(child)); end == 0;                                        \
         end = dwarf_siblingof(&(child), &(child)))

/* Nearly all functions are at the top or in namespaces. Lambdas and the members of local classes
 * may be anywhere, and only a `deep` search finds them. */
static void find_functions(struct ts_dwarf *dwarf, struct unit *unit, Dwarf_Die *parent, bool deep,
                           unsigned nesting)
{
    Dwarf_Die die;
    EACH_CHILD(die, parent)
    {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram &&
            (dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges))) {
            struct function *function = g_new0(struct function, 1);
            function->die = die;
            g_ptr_array_add(dwarf->functions, function);
            add_spans(dwarf, &die, function, unit->spans);
        }
        if (nesting < MAX_NESTING && (deep || tag == DW_TAG_namespace || tag == DW_TAG_module))
            find_functions(dwarf, unit, &die, deep, nesting + 1);
    }
}

static bool find_split_tree(struct ts_dwarf *dwarf, struct unit *unit)
{
    uint8_t type;
    if (dwarf_cu_info(unit->die.cu, NULL, &type, NULL, NULL, NULL, NULL, NULL) != 0 ||
        type != DW_UT_skeleton || !dwarf->own.strings)
        return false;
    if (!dwarf->split)
        dwarf->split = ts_split_dwarf_create(dwarf->binary_path, dwarf->debug_path, dwarf->sysroot,
                                             dwarf->own.strings);
    return ts_split_unit(dwarf->split, &unit->die, &unit->tree);
}

static void open_unit(struct ts_dwarf *dwarf, struct unit *unit)
{
    if (!find_split_tree(dwarf, unit))
        unit->tree = unit->die;
    unit->paths = g_hash_table_new(NULL, NULL);
    unit->spans = g_array_new(FALSE, FALSE, sizeof(struct span));
    find_functions(dwarf, unit, &unit->tree, false, 0);
    sort_spans(unit->spans);
}

static struct function *function_at(struct ts_dwarf *dwarf, struct unit *unit, uint64_t address)
{
    if (!owner_at(unit->spans, address) && !unit->searched_deeply) {
        unit->searched_deeply = true;
        g_array_set_size(unit->spans, 0);
        find_functions(dwarf, unit, &unit->tree, true, 0);
        sort_spans(unit->spans);
    }
    return owner_at(unit->spans, address);
}

static void find_inlined(const struct ts_dwarf *dwarf, Dwarf_Die *parent, unsigned depth,
                         unsigned nesting, GArray *out)
{
    Dwarf_Die die;
    EACH_CHILD(die, parent)
    {
        int tag = dwarf_tag(&die);
        bool is_call = tag == DW_TAG_inlined_subroutine;
        for (struct range_cursor at = {0}; is_call && next_range(dwarf, &die, &at);)
            g_array_append_val(out, ((struct inlined){{at.start, at.end}, depth, die, {0}}));
        if (nesting < MAX_NESTING && (is_call || tag == DW_TAG_lexical_block ||
                                      tag == DW_TAG_try_block || tag == DW_TAG_catch_block))
            find_inlined(dwarf, &die, depth + is_call, nesting + 1, out);
    }
}

static const char *string_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name, Dwarf_Word otherwise)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : otherwise;
}

static const char *whole_path(struct ts_dwarf *dwarf, struct unit *unit, const char *file)
{
    if (!file || file[0] == '/')
        return file;
    char *path = g_hash_table_lookup(unit->paths, file);
    if (!path) {
        /* libdw has already put the unit's folder before the files that are right in it. */
        const char *folder = string_of(&unit->die, DW_AT_comp_dir);
        bool joined = !folder || g_str_has_prefix(file, folder);
        g_autofree char *whole = g_build_filename(joined ? "" : folder, file, NULL);
        path = g_string_chunk_insert_const(dwarf->strings, whole);
        g_hash_table_insert(unit->paths, (char *)file, path);
    }
    return path;
}

/* The DIE that declares a function, inside its namespace or class. */
static Dwarf_Die declaration_of(Dwarf_Die die)
{
    enum { MAX_LINKS = 8 };
    Dwarf_Attribute link;
    for (unsigned i = 0; i < MAX_LINKS; i++) {
        Dwarf_Die next;
        if ((!dwarf_attr(&die, DW_AT_abstract_origin, &link) &&
             !dwarf_attr(&die, DW_AT_specification, &link)) ||
            !dwarf_formref_die(&link, &next))
            break;
        die = next;
    }
    return die;
}

/* The child that is `wanted` or holds it. DIEs have no link to their parent. */
static bool child_towards(Dwarf_Die *parent, const Dwarf_Die *wanted, Dwarf_Die *out)
{
    bool found = false;
    Dwarf_Die die;
    EACH_CHILD(die, parent)
    {
        if ((uintptr_t)die.addr > (uintptr_t)wanted->addr)
            break;
        *out = die;
        found = true;
    }
    return found;
}

static bool has_scopes(int language)
{
    return language != DW_LANG_C89 && language != DW_LANG_C99 && language != DW_LANG_C11 &&
           language != DW_LANG_Ada95;
}

/* gcc gives no linkage name to a C++ function that is local to its file, so this makes the name
 * that its symbol would have had. */
static char *qualified_name(Dwarf_Die declaration, const char *name)
{
    GString *text = g_string_new(NULL);
    Dwarf_Die scope, child;
    if (dwarf_diecu(&declaration, &scope, NULL, NULL) && has_scopes(dwarf_srclang(&scope))) {
        for (; child_towards(&scope, &declaration, &child) && child.addr != declaration.addr;
             scope = child) {
            const char *part = dwarf_diename(&child);
            int tag = dwarf_tag(&child);
            if (part || tag != DW_TAG_lexical_block)
                g_string_append_printf(text, "%s::",
                                       part                      ? part
                                       : tag == DW_TAG_namespace ? "(anonymous namespace)"
                                       : g_str_has_prefix(name, "operator()") ? "{lambda}"
                                                                              : "{unnamed type}");
        }
    }
    return g_string_free(g_string_append(text, name), FALSE);
}

static struct ts_declaration *declared(struct ts_dwarf *dwarf, struct unit *unit, Dwarf_Die *die)
{
    Dwarf_Die declaration = declaration_of(*die);
    struct declared_function *known = g_hash_table_lookup(dwarf->declared, declaration.addr);
    if (known)
        return &known->declaration;
    const char *symbol = string_of(die, DW_AT_linkage_name), *name = string_of(die, DW_AT_name);
    symbol = symbol ? symbol : string_of(die, DW_AT_MIPS_linkage_name);
    /* In C, a linkage name is only an assembler alias, such as glibc's __GI_NAME. */
    symbol = symbol && ts_is_mangled(symbol) ? symbol : NULL;
    g_autofree char *plain =
        symbol ? ts_plain_name(symbol) : qualified_name(declaration, name ? name : "[inlined]");
    known = g_new(struct declared_function, 1);
    *known = (struct declared_function){
        .declaration = {.name = g_string_chunk_insert_const(dwarf->strings, plain),
                        .symbol = symbol,
                        .external = dwarf_hasattr_integrate(die, DW_AT_external)},
        .die = declaration,
        .unit = unit};
    g_hash_table_insert(dwarf->declared, declaration.addr, known);
    return &known->declaration;
}

static const char *file_numbered(Dwarf_Die *unit, Dwarf_Word number)
{
    Dwarf_Files *files;
    return dwarf_getsrcfiles(unit, &files, NULL) == 0 ? dwarf_filesrc(files, number, NULL, NULL)
                                                      : NULL;
}

/* A lambda's operator has no place of its own, but the class around it has. */
static Dwarf_Die nearest_with_place(Dwarf_Die declaration)
{
    Dwarf_Die scope, child, placed = declaration;
    if (dwarf_hasattr(&declaration, DW_AT_decl_line) ||
        !dwarf_diecu(&declaration, &scope, NULL, NULL))
        return placed;
    for (; child_towards(&scope, &declaration, &child) && child.addr != declaration.addr;
         scope = child)
        if (dwarf_hasattr(&child, DW_AT_decl_line))
            placed = child;
    return placed;
}

struct ts_source_place ts_dwarf_place_of(struct ts_dwarf *dwarf, struct ts_declaration *declaration)
{
    struct declared_function *function = (struct declared_function *)declaration;
    Dwarf_Die die = nearest_with_place(function->die), own_unit;
    Dwarf_Die *unit = die.cu == function->unit->tree.cu ? &function->unit->die
                                                        : dwarf_diecu(&die, &own_unit, NULL, NULL);
    const char *file = file_numbered(unit, number_of(&die, DW_AT_decl_file, SIZE_MAX));
    if (!file)
        return (struct ts_source_place){0};
    g_autofree char *path = g_canonicalize_filename(whole_path(dwarf, function->unit, file), "/");
    return (struct ts_source_place){g_string_chunk_insert_const(dwarf->strings, path),
                                    (unsigned)number_of(&die, DW_AT_decl_line, 0),
                                    (unsigned)number_of(&die, DW_AT_decl_column, 0)};
}

static struct ts_inlined_call describe_call(struct ts_dwarf *dwarf, struct unit *unit,
                                            Dwarf_Die *die)
{
    const char *file = file_numbered(&unit->die, number_of(die, DW_AT_call_file, SIZE_MAX));
    return (struct ts_inlined_call){declared(dwarf, unit, die), whole_path(dwarf, unit, file),
                                    (unsigned)number_of(die, DW_AT_call_line, 0)};
}

static struct unit *unit_at(struct ts_dwarf *dwarf, uint64_t address)
{
    struct unit *unit = owner_at(dwarf->spans, address);
    if (unit && !unit->spans)
        open_unit(dwarf, unit);
    return unit;
}

struct ts_declaration *ts_dwarf_function_at(struct ts_dwarf *dwarf, uint64_t address)
{
    struct unit *unit = unit_at(dwarf, address);
    struct function *function = unit ? function_at(dwarf, unit, address) : NULL;
    return function ? declared(dwarf, unit, &function->die) : NULL;
}

unsigned ts_dwarf_calls_at(struct ts_dwarf *dwarf, uint64_t address,
                           struct ts_inlined_call out[TS_MAX_SOURCE_FRAMES - 1])
{
    struct unit *unit = unit_at(dwarf, address);
    struct function *function = unit ? function_at(dwarf, unit, address) : NULL;
    if (!function)
        return 0;
    if (!function->inlined) {
        function->inlined = g_array_new(FALSE, FALSE, sizeof(struct inlined));
        find_inlined(dwarf, &function->die, 0, 0, function->inlined);
    }
    unsigned count = 0;
    for (unsigned i = 0; i < function->inlined->len && count < TS_MAX_SOURCE_FRAMES - 1; i++) {
        struct inlined *inlined = &g_array_index(function->inlined, struct inlined, i);
        if (inlined->depth != count || !ts_range_holds(inlined->range, address))
            continue;
        if (!inlined->call.callee)
            inlined->call = describe_call(dwarf, unit, &inlined->die);
        out[count++] = inlined->call;
    }
    return count;
}

struct ts_source_place ts_dwarf_line_at(struct ts_dwarf *dwarf, uint64_t address)
{
    struct unit *unit = unit_at(dwarf, address);
    if (!unit)
        return (struct ts_source_place){0};
    Dwarf_Line *row = dwarf_getsrc_die(&unit->die, address);
    int line = 0;
    dwarf_lineno(row, &line);
    return (struct ts_source_place){.file = whole_path(dwarf, unit, dwarf_linesrc(row, NULL, NULL)),
                                    .line = (unsigned)line};
}
