#include "audit/functions.h"

#include "audit/subject.h"
#include "core/base/sort.h"
#include "symbols/object.h"

#include <inttypes.h>
#include <string.h>

/* Below this much code, neither a second thread nor a quick survey is worth having. */
enum { BYTES_PER_THREAD = 1 << 20, MAX_THREADS = 8, BATCH = 64 };

/* What the command line asks for. */
struct selection {
    char **names;
    bool *matched;
};

/* The functions of one binary, which several threads survey. */
struct work {
    const struct ts_binary *binary;
    struct ts_listed_function *functions;
    int count, next;
    bool in_bulk;
};

static void clear_listed(void *item)
{
    struct ts_listed_function *listed = item;
    g_free(listed->name);
    g_array_unref(listed->parts);
    g_clear_pointer(&listed->blockers, g_array_unref);
    g_clear_pointer(&listed->callees, g_array_unref);
    g_clear_pointer(&listed->callee_names, g_ptr_array_unref);
    g_clear_pointer(&listed->targets, g_ptr_array_unref);
}

bool ts_has_symbol_matching(const struct ts_image *image, uint64_t address, const char *wanted)
{
    const struct ts_symbol *symbols = image->symbols;
    for (size_t i = ts_count_up_to(symbols, image->symbol_count, sizeof *symbols, address);
         i-- && symbols[i].address == address;)
        if (symbols[i].kind <= TS_SYMBOL_LABEL && (ts_symbol_is_called(&symbols[i], wanted) ||
                                                   g_pattern_match_simple(wanted, symbols[i].name)))
            return true;
    return false;
}

static bool holds_address(const struct ts_listed_function *listed, const char *text)
{
    guint64 address;
    if (!g_str_has_prefix(text, "0x") ||
        !g_ascii_string_to_unsigned(text + 2, 16, 0, UINT64_MAX, &address, NULL))
        return false;
    for (unsigned i = 0; i < listed->parts->len; i++) {
        struct ts_range range = g_array_index(listed->parts, struct ts_part, i).range;
        if (address - ts_binary_shown_address(listed->binary, range.start, NULL) <
            range.end - range.start)
            return true;
    }
    return false;
}

static bool is_selected(struct selection *selection, const struct ts_listed_function *listed)
{
    bool selected = !*selection->names;
    for (size_t i = 0; selection->names[i]; i++) {
        const char *wanted = selection->names[i];
        bool matches =
            g_pattern_match_simple(wanted, listed->name) || holds_address(listed, wanted) ||
            ts_has_symbol_matching(&listed->binary->image, listed->function.entry.address, wanted);
        selection->matched[i] |= matches;
        selected |= matches;
    }
    return selected;
}

static struct ts_listed_function *listed_at(GArray *functions, uint64_t entry, GHashTable *indexes)
{
    size_t index = GPOINTER_TO_SIZE(g_hash_table_lookup(indexes, &entry));
    return index ? &g_array_index(functions, struct ts_listed_function, index - 1) : NULL;
}

static void add_function(GArray *functions, struct ts_subject *subject,
                         const struct ts_function *function)
{
    struct ts_listed_function listed = {
        .binary = subject->binary,
        .function = *function,
        .name = ts_subject_name(subject, function),
        .parts = g_array_sized_new(false, false, sizeof(struct ts_part), 1)};
    g_array_append_vals(listed.parts, &(struct ts_part){function->body, TS_PART_BODY}, 1);
    g_array_append_val(functions, listed);
}

static bool is_typed(const struct ts_image *image, uint64_t address)
{
    const struct ts_symbol *symbol = ts_symbol_at(image, address);
    return symbol && symbol->kind == TS_SYMBOL_FUNCTION;
}

/* Each function, with the parts that were found to be its own. Only an unwinder reaches some. */
static GArray *find_functions(struct ts_subject *subject)
{
    GArray *functions = g_array_new(false, false, sizeof(struct ts_listed_function));
    g_autoptr(GArray) others = g_array_new(false, false, sizeof(struct ts_function));
    g_autoptr(GHashTable) indexes =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    struct ts_function part;
    for (uint64_t cursor = 0; ts_function_next(&subject->code, &cursor, &part);) {
        if (part.part.start != part.body.start) {
            g_array_append_val(others, part);
        } else if (!part.stub || is_typed(subject->image, part.entry.address)) {
            add_function(functions, subject, &part);
            g_hash_table_insert(indexes, g_memdup2(&part.entry.address, sizeof(uint64_t)),
                                GSIZE_TO_POINTER(functions->len));
        }
    }
    for (unsigned i = 0; i < others->len; i++) {
        const struct ts_function *other = &g_array_index(others, struct ts_function, i);
        struct ts_listed_function *owner = listed_at(functions, other->entry.address, indexes);
        if (owner)
            g_array_append_vals(owner->parts,
                                &(struct ts_part){other->part, ts_own_part_kind(other)}, 1);
    }
    return functions;
}

/* With no decoder, a symbol that has no size runs to the next one. */
static GArray *find_symbols(struct ts_subject *subject)
{
    const struct ts_image *image = subject->image;
    GArray *functions = g_array_new(false, false, sizeof(struct ts_listed_function));
    uint64_t next = UINT64_MAX;
    for (size_t i = image->symbol_count; i--;) {
        const struct ts_symbol *symbol = &image->symbols[i];
        struct ts_code_range section;
        if ((i && symbol[-1].address == symbol->address) ||
            (symbol->kind > TS_SYMBOL_COLD_PART && !symbol->global) ||
            !ts_image_code_range(image, symbol->address, &section))
            continue;
        struct ts_range body = {symbol->address, symbol->size ? symbol->address + symbol->size
                                                              : MIN(next, section.end)};
        next = symbol->address;
        if (symbol->kind <= TS_SYMBOL_LABEL)
            add_function(functions, subject,
                         &(struct ts_function){.entry.address = body.start,
                                               .body = body,
                                               .part = body,
                                               .source = TS_FROM_SYMBOL});
    }
    return functions;
}

static bool overlaps_a_part(const GArray *parts, unsigned count, struct ts_range range)
{
    for (unsigned i = 0; i < count; i++) {
        struct ts_range other = g_array_index(parts, struct ts_part, i).range;
        if (range.start < other.end && other.start < range.end)
            return true;
    }
    return false;
}

static int by_start(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* An object file's bytes may not show that the linker will make them use the GOT. */
static void add_relocations(struct ts_listed_function *listed)
{
    size_t count;
    const struct ts_relocation *relocations =
        ts_binary_relocations(listed->binary, listed->function.body, &count);
    for (size_t i = 0; i < count; i++) {
        struct ts_blocker blocker = {relocations[i].address, relocations[i].target,
                                     TS_BLOCKER_TABLE_POINTER};
        if (relocations[i].through_table)
            g_array_append_val(listed->blockers, blocker);
    }
}

static void keep_callees(struct ts_listed_function *listed, struct ts_survey *found,
                         struct ts_arena *scratch)
{
    const uint64_t *callees = found->callees.items;
    ts_sort(found->callees.items, found->callees.count, sizeof *callees, scratch);
    for (uint32_t i = 0; i < found->callees.count; i++)
        if (!i || callees[i] != callees[i - 1])
            g_array_append_vals(listed->callees, &callees[i], 1);
}

static void survey(struct ts_code *code, struct ts_listed_function *listed, bool in_bulk)
{
    size_t mark = code->scratch->used;
    struct ts_survey found;
    listed->blockers = g_array_new(false, false, sizeof(struct ts_blocker));
    listed->callees = g_array_new(false, false, sizeof(uint64_t));
    if ((in_bulk && ts_survey_quickly(code, &listed->function, &found)) ||
        ts_survey_function(code, &listed->function, &found)) {
        unsigned own = listed->parts->len;
        for (uint32_t i = 1; i < found.parts.count; i++)
            if (!overlaps_a_part(listed->parts, own, found.parts.items[i].range))
                g_array_append_val(listed->parts, found.parts.items[i]);
        qsort(&g_array_index(listed->parts, struct ts_part, 1), listed->parts->len - 1,
              sizeof(struct ts_part), by_start);
        g_array_append_vals(listed->blockers, found.blockers.items, found.blockers.count);
        if (!found.blockers.count)
            add_relocations(listed);
        keep_callees(listed, &found, code->scratch);
        listed->alignment = found.alignment;
        listed->frame_size = found.frame_size;
        listed->has_frame_size = found.has_frame_size;
        listed->dynamic_frame = found.dynamic_frame;
    } else {
        g_array_append_vals(
            listed->blockers,
            &(struct ts_blocker){listed->function.entry.address, 0, TS_BLOCKER_UNKNOWN}, 1);
    }
    code->scratch->used = mark;
}

static void survey_batches(struct work *work, struct ts_code *code)
{
    for (int first;
         !code->cache->exhausted && (first = g_atomic_int_add(&work->next, BATCH)) < work->count;)
        for (int i = first; i < MIN(first + BATCH, work->count); i++)
            survey(code, &work->functions[i], work->in_bulk);
}

/* What a survey finds depends on what is known of the other functions, so each thread first learns
 * as much as the first one did. Returns its GError, or NULL. */
static void *survey_apart(void *context)
{
    struct work *work = context;
    g_autoptr(ts_subject) subject = ts_subject_create(work->binary);
    struct ts_function part;
    GError *error = NULL;
    for (uint64_t cursor = 0; g_atomic_int_get(&work->next) < work->count &&
                              ts_function_next(&subject->code, &cursor, &part);) {}
    survey_batches(work, &subject->code);
    ts_subject_check_whole(subject, &error);
    return error;
}

static bool survey_all(struct ts_subject *subject, struct ts_listed_function *functions,
                       unsigned count, GError **error)
{
    struct work work = {.binary = subject->binary, .functions = functions, .count = (int)count};
    uint64_t bytes = 0;
    for (unsigned i = 0; i < count; i++)
        bytes += ts_listed_size(&functions[i]);
    work.in_bulk = bytes >= BYTES_PER_THREAD && !subject->binary->relocatable;
    unsigned helpers = MIN(MIN(g_get_num_processors(), MAX_THREADS) - 1, bytes / BYTES_PER_THREAD);
    GThread *threads[MAX_THREADS];
    for (unsigned i = 0; i < helpers; i++)
        threads[i] = g_thread_try_new("survey", survey_apart, &work, NULL);
    survey_batches(&work, &subject->code);
    bool whole = ts_subject_check_whole(subject, error);
    for (unsigned i = 0; i < helpers; i++) {
        g_autoptr(GError) failure = threads[i] ? g_thread_join(threads[i]) : NULL;
        if (failure && whole)
            whole = ts_fail(error, "%s", failure->message);
    }
    return whole;
}

static char *name_of_target(struct ts_subject *subject, uint64_t target)
{
    const char *import = ts_image_import(subject->image, target), *section;
    struct ts_function function;
    if (import)
        return ts_plain_name(import);
    if (!ts_function_at(&subject->code, target, &function)) {
        uint64_t shown = ts_binary_shown_address(subject->binary, target, &section);
        return g_strdup_printf("%s%s0x%" PRIx64, section ? section : "", section ? "+" : "", shown);
    }
    g_autofree char *name = ts_subject_name(subject, &function);
    if (function.part.start != function.body.start)
        return g_strconcat("a part of ", name, NULL);
    uint64_t offset = target - function.body.start;
    return offset ? g_strdup_printf("%s+0x%" PRIx64, name, offset) : g_steal_pointer(&name);
}

/* A call of a local entry or of a PLT stub is one of the function itself. */
static char *name_of_callee(struct ts_subject *subject, uint64_t callee)
{
    struct ts_function function;
    if (ts_image_import(subject->image, callee) ||
        !ts_function_at(&subject->code, callee, &function))
        return name_of_target(subject, callee);
    char *name = ts_subject_name(subject, &function);
    if (function.stub && g_str_has_suffix(name, "@plt"))
        name[strlen(name) - strlen("@plt")] = '\0';
    return name;
}

/* Makes each name once. */
struct name_cache {
    struct ts_subject *subject;
    GStringChunk *chunk;
    char *(*make)(struct ts_subject *subject, uint64_t address);
    struct ts_map known;
};

static char *cached_name(struct name_cache *cache, uint64_t address)
{
    char *name = (char *)ts_map_get(&cache->known, address);
    if (!name) {
        g_autofree char *made = cache->make(cache->subject, address);
        name = g_string_chunk_insert(cache->chunk, made);
        ts_map_put(&cache->known, &cache->subject->arenas.cache, address, (uintptr_t)name);
    }
    return name;
}

static void name_targets(struct ts_function_list *list, struct ts_subject *subject, unsigned first)
{
    struct name_cache targets = {subject, list->names, name_of_target, {0}};
    struct name_cache callees = {subject, list->names, name_of_callee, {0}};
    for (unsigned i = first; i < list->functions->len; i++) {
        struct ts_listed_function *listed =
            &g_array_index(list->functions, struct ts_listed_function, i);
        listed->targets = g_ptr_array_sized_new(listed->blockers->len);
        for (unsigned j = 0; j < listed->blockers->len; j++)
            g_ptr_array_add(
                listed->targets,
                cached_name(&targets,
                            g_array_index(listed->blockers, struct ts_blocker, j).target));
        listed->callee_names = g_ptr_array_sized_new(listed->callees->len);
        for (unsigned j = 0; j < listed->callees->len; j++)
            g_ptr_array_add(listed->callee_names,
                            cached_name(&callees, g_array_index(listed->callees, uint64_t, j)));
    }
}

static bool add_binary(struct ts_function_list *list, const struct ts_binary *binary,
                       struct selection *selection, GError **error)
{
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    bool is_known = subject->abi->decode;
    unsigned first = list->functions->len;
    g_autoptr(GArray) all = is_known ? find_functions(subject) : find_symbols(subject);
    for (unsigned i = 0; i < all->len; i++) {
        struct ts_listed_function *listed =
            &g_array_index(all, struct ts_listed_function, is_known ? i : all->len - 1 - i);
        if (is_selected(selection, listed))
            g_array_append_vals(list->functions, listed, 1);
        else
            clear_listed(listed);
    }
    if (is_known && list->functions->len > first &&
        !survey_all(subject, &g_array_index(list->functions, struct ts_listed_function, first),
                    list->functions->len - first, error))
        return false;
    if (is_known && list->names)
        name_targets(list, subject, first);
    return ts_subject_check_whole(subject, error);
}

struct ts_function_list *ts_function_list_create(const char *path, GPtrArray *binaries,
                                                 char **names, bool with_reasons, GError **error)
{
    g_autoptr(ts_function_list) list = g_new0(struct ts_function_list, 1);
    g_autofree bool *matched = g_new0(bool, g_strv_length(names) + 1);
    list->functions = g_array_new(false, false, sizeof(struct ts_listed_function));
    g_array_set_clear_func(list->functions, clear_listed);
    list->names = with_reasons ? g_string_chunk_new(BUFSIZ) : NULL;
    list->binaries = g_ptr_array_ref(binaries);
    for (unsigned i = 0; i < list->binaries->len; i++) {
        const struct ts_binary *binary = list->binaries->pdata[i];
        list->is_archive |= strcmp(binary->path, path) != 0;
        if (!add_binary(list, binary, &(struct selection){names, matched}, error))
            return NULL;
    }
    for (size_t i = 0; names[i]; i++) {
        if (!matched[i]) {
            (void)ts_fail(error, "%s: has no function %s; leave the name out to see them all", path,
                          names[i]);
            return NULL;
        }
    }
    return g_steal_pointer(&list);
}

void ts_function_list_destroy(struct ts_function_list *list)
{
    g_array_unref(list->functions);
    g_clear_pointer(&list->binaries, g_ptr_array_unref);
    g_clear_pointer(&list->names, g_string_chunk_free);
    g_free(list);
}

static int by_name(const void *a, const void *b)
{
    const struct ts_listed_function *left = a, *right = b;
    return strcmp(left->name, right->name);
}

static int by_size(const void *a, const void *b)
{
    return (ts_listed_size(a) < ts_listed_size(b)) - (ts_listed_size(a) > ts_listed_size(b));
}

static int by_frame(const void *a, const void *b)
{
    const struct ts_listed_function *left = a, *right = b;
    return (left->frame_size < right->frame_size) - (left->frame_size > right->frame_size);
}

bool ts_function_order_named(const char *key, GCompareFunc *order, GError **error)
{
    static const struct {
        const char *key;
        GCompareFunc compare;
    } orders[] = {{"address", NULL}, {"name", by_name}, {"size", by_size}, {"frame", by_frame}};
    for (size_t i = 0; i < TS_COUNT(orders); i++) {
        *order = orders[i].compare;
        if (!strcmp(key, orders[i].key))
            return true;
    }
    return ts_fail(error, "functions: cannot sort by %s; use address, name, size or frame", key);
}
