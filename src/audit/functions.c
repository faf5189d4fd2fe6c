#include "audit/functions.h"

#include "audit/callee_names.h"
#include "audit/subject.h"
#include "base/parallel.h"
#include "core/base/sort.h"
#include "symbols/object.h"

#include <string.h>

/* A large file is listed in slices, each analysed afresh. Their size does not depend on the number
 * of threads, so nor does the listing. Below a slice of code, a quick survey is not worth having.
 */
enum { SMALLEST_SLICE = 1 << 20, MOST_SLICES = 64 };

/* What the command line asks for. */
struct wanted_names {
    char **names;
    int *matched;
};

/* The functions of one binary. */
struct listing_job {
    struct ts_function_list *list;
    struct wanted_names *selection;
    struct ts_subject *subject;
    GArray *starts;      /* Of the slices, and UINT64_MAX. */
    GArray *other_parts; /* struct ts_function, each for a part that is not a body. */
    GError *error;
};

struct listed_slice {
    GArray *functions, *other_parts;
    GStringChunk *names;
    GError *error;
};

static void clear_listed(void *item)
{
    struct ts_listed_function *listed = item;
    g_free(listed->name);
    g_clear_pointer(&listed->parts, g_array_unref);
    g_clear_pointer(&listed->blockers, g_array_unref);
    g_clear_pointer(&listed->targets, g_ptr_array_unref);
    g_clear_pointer(&listed->callees, g_ptr_array_unref);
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
    for (unsigned i = 0; i < ts_listed_part_count(listed); i++) {
        struct ts_range range = ts_listed_part(listed, i).range;
        if (address - ts_binary_shown_address(listed->binary, range.start, NULL) <
            range.end - range.start)
            return true;
    }
    return false;
}

static bool is_selected(struct wanted_names *selection, const struct ts_listed_function *listed)
{
    bool selected = !*selection->names;
    for (size_t i = 0; selection->names[i]; i++) {
        const char *wanted = selection->names[i];
        bool matches =
            g_pattern_match_simple(wanted, listed->name) || holds_address(listed, wanted) ||
            ts_has_symbol_matching(&listed->binary->image, listed->function.entry.address, wanted);
        if (matches)
            g_atomic_int_set(&selection->matched[i], true);
        selected |= matches;
    }
    return selected;
}

static void add_function(GArray *functions, struct ts_subject *subject,
                         const struct ts_function *function)
{
    struct ts_listed_function listed = {.binary = subject->binary,
                                        .function = *function,
                                        .name = ts_subject_name(subject, function)};
    g_array_append_val(functions, listed);
}

static bool is_typed(const struct ts_image *image, uint64_t address)
{
    const struct ts_symbol *symbol = ts_symbol_at(image, address);
    return symbol && symbol->kind == TS_SYMBOL_FUNCTION;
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

/* A part that the search for functions gave goes before what a walk made of the same bytes. */
static void add_part(struct ts_listed_function *listed, struct ts_part part, bool replaces)
{
    if (!listed->parts)
        listed->parts = g_array_sized_new(false, false, sizeof part, 1);
    guint place = 0;
    for (guint i = listed->parts->len; i--;) {
        struct ts_part other = g_array_index(listed->parts, struct ts_part, i);
        bool overlaps = part.range.start < other.range.end && other.range.start < part.range.end;
        if (overlaps && replaces)
            g_array_remove_index(listed->parts, i);
    }
    while (place < listed->parts->len &&
           g_array_index(listed->parts, struct ts_part, place).range.start <= part.range.start)
        place++;
    g_array_insert_val(listed->parts, place, part);
}

/* An object file's bytes may not show that the linker will make them use the GOT. */
static void add_relocations(const struct ts_listed_function *listed, struct ts_survey *found,
                            struct ts_arena *scratch)
{
    size_t count;
    const struct ts_relocation *relocations =
        ts_binary_relocations(listed->binary, listed->function.body, &count);
    for (size_t i = 0; i < count; i++) {
        struct ts_blocker *added =
            relocations[i].through_table ? TS_APPEND(scratch, found->blockers) : NULL;
        if (added)
            *added = (struct ts_blocker){relocations[i].address, relocations[i].target,
                                         TS_BLOCKER_TABLE_POINTER};
    }
}

static void keep_reasons(struct ts_listed_function *listed, struct ts_survey *found,
                         struct ts_name_cache *targets, struct ts_name_cache *callees)
{
    const uint64_t *called = found->callees.items;
    listed->blockers =
        g_array_sized_new(false, false, sizeof(struct ts_blocker), found->blockers.count);
    g_array_append_vals(listed->blockers, found->blockers.items, found->blockers.count);
    listed->targets = g_ptr_array_sized_new(found->blockers.count);
    for (uint32_t i = 0; i < found->blockers.count; i++)
        g_ptr_array_add(listed->targets, ts_cached_name(targets, found->blockers.items[i].target));
    listed->callees = g_ptr_array_new();
    ts_sort(found->callees.items, found->callees.count, sizeof *called,
            callees->subject->code.scratch);
    for (uint32_t i = 0; i < found->callees.count; i++)
        if (!i || called[i] != called[i - 1])
            g_ptr_array_add(listed->callees, ts_cached_name(callees, called[i]));
}

static bool is_large(const struct ts_binary *binary, const GArray *functions)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < functions->len; i++)
        bytes += ts_listed_size(&g_array_index(functions, struct ts_listed_function, i));
    return bytes >= SMALLEST_SLICE && !binary->relocatable;
}

static void survey_all(const struct listing_job *job, struct ts_subject *subject,
                       struct listed_slice *slice)
{
    struct ts_code *code = &subject->code;
    struct ts_name_cache targets = {subject, slice->names, ts_name_of_target, {0}};
    struct ts_name_cache callees = {subject, slice->names, ts_name_of_callee, {0}};
    bool in_bulk = job->starts->len > 2 || is_large(subject->binary, slice->functions);
    for (guint i = 0; i < slice->functions->len && !code->cache->exhausted; i++) {
        struct ts_listed_function *listed =
            &g_array_index(slice->functions, struct ts_listed_function, i);
        struct ts_blocker unknown = {listed->function.entry.address, 0, TS_BLOCKER_UNKNOWN};
        struct ts_survey found;
        size_t mark = code->scratch->used;
        if (!(in_bulk && ts_survey_quickly(code, &listed->function, &found)) &&
            !ts_survey_function(code, &listed->function, &found))
            found = (struct ts_survey){.blockers = {&unknown, 1, 1}};
        if (!found.blockers.count)
            add_relocations(listed, &found, code->scratch);
        for (uint32_t j = 1; j < found.parts.count; j++)
            add_part(listed, found.parts.items[j], false);
        listed->is_surveyed = true;
        listed->blocker_count = found.blockers.count;
        listed->alignment = found.alignment;
        listed->frame_size = found.frame_size;
        listed->has_frame_size = found.has_frame_size;
        listed->dynamic_frame = found.dynamic_frame;
        if (slice->names)
            keep_reasons(listed, &found, &targets, &callees);
        code->scratch->used = mark;
    }
}

/* Only an unwinder reaches some of the parts, so a survey would not find them. */
static void attach_parts(GArray *functions, guint first, const GArray *parts)
{
    size_t entry_count = functions->len - first;
    g_autofree uint64_t *entries = g_new(uint64_t, entry_count);
    for (size_t i = 0; i < entry_count; i++)
        entries[i] =
            g_array_index(functions, struct ts_listed_function, first + i).function.entry.address;
    for (guint i = 0; i < parts->len; i++) {
        const struct ts_function *part = &g_array_index(parts, struct ts_function, i);
        size_t count = ts_count_up_to(entries, entry_count, sizeof *entries, part->entry.address);
        if (count && entries[count - 1] == part->entry.address)
            add_part(&g_array_index(functions, struct ts_listed_function, first + count - 1),
                     (struct ts_part){part->part, ts_own_part_kind(part)}, true);
    }
}

static void keep_selected(GArray *functions, struct wanted_names *selection)
{
    guint kept = 0;
    for (guint i = 0; i < functions->len; i++) {
        struct ts_listed_function *listed = &g_array_index(functions, struct ts_listed_function, i);
        if (is_selected(selection, listed))
            g_array_index(functions, struct ts_listed_function, kept++) = *listed;
        else
            clear_listed(listed);
    }
    g_array_set_size(functions, kept);
}

static void *list_slice(void *context, void *state, size_t index)
{
    const struct listing_job *job = context;
    const uint64_t *bounds = &g_array_index(job->starts, uint64_t, index);
    g_autoptr(ts_subject) own =
        job->starts->len > 2 ? ts_subject_create(job->subject->binary) : NULL;
    struct ts_subject *subject = own ? own : job->subject;
    struct listed_slice slice = {g_array_new(false, false, sizeof(struct ts_listed_function)),
                                 g_array_new(false, false, sizeof(struct ts_function)),
                                 job->list->names ? g_string_chunk_new(BUFSIZ) : NULL, NULL};
    struct ts_function part;
    (void)state;
    if (own)
        ts_share_search(&own->code, &job->subject->code);
    for (uint64_t cursor = bounds[0];
         ts_function_next(&subject->code, &cursor, &part) && part.part.start < bounds[1];) {
        if (part.part.start != part.body.start)
            g_array_append_val(slice.other_parts, part);
        else if (!part.stub || is_typed(subject->image, part.entry.address))
            add_function(slice.functions, subject, &part);
    }
    if (*job->selection->names)
        attach_parts(slice.functions, 0, slice.other_parts);
    keep_selected(slice.functions, job->selection);
    survey_all(job, subject, &slice);
    ts_subject_check_whole(subject, &slice.error);
    return g_memdup2(&slice, sizeof slice);
}

static void take_slice(void *context, size_t index, void *result)
{
    struct listing_job *job = context;
    g_autofree struct listed_slice *slice = result;
    (void)index;
    g_array_append_vals(job->list->functions, slice->functions->data, slice->functions->len);
    g_array_append_vals(job->other_parts, slice->other_parts->data, slice->other_parts->len);
    if (slice->names)
        g_ptr_array_add(job->list->names, slice->names);
    if (!job->error)
        job->error = g_steal_pointer(&slice->error);
    g_clear_error(&slice->error);
    g_array_unref(slice->functions);
    g_array_unref(slice->other_parts);
}

/* An address may be in a part that lies far from its function, so it is looked for in one slice.
 * Where no symbol or FDE gives bounds, each slice would also sweep much of the others' code. */
static void cut_slices(struct listing_job *job)
{
    const struct ts_image *image = job->subject->image;
    uint64_t bytes = 0, start = 0, end = UINT64_MAX;
    for (size_t i = 0; i < image->code_range_count; i++)
        bytes += image->code_ranges[i].end - image->code_ranges[i].start;
    bool is_declared = image->symbol_count || image->eh_frame.size || image->debug_frame.size;
    bool may_cut = is_declared && !job->subject->binary->relocatable && !*job->selection->names;
    uint64_t size = MAX(bytes / MOST_SLICES, SMALLEST_SLICE);
    g_array_append_val(job->starts, start);
    for (size_t i = 0; may_cut && i < image->code_range_count; i++)
        for (start = image->code_ranges[i].start + size; start + size <= image->code_ranges[i].end;
             start += size)
            g_array_append_val(job->starts, start);
    g_array_append_val(job->starts, end);
}

static bool add_binary(struct ts_function_list *list, const struct ts_binary *binary,
                       struct wanted_names *selection, GError **error)
{
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    if (!subject->abi->decode) {
        g_autoptr(GArray) found = find_symbols(subject);
        keep_selected(found, selection);
        for (guint i = found->len; i--;)
            g_array_append_val(list->functions, g_array_index(found, struct ts_listed_function, i));
        return true;
    }
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) other_parts = g_array_new(false, false, sizeof(struct ts_function));
    struct listing_job job = {list, selection, subject, starts, other_parts, NULL};
    guint first = list->functions->len;
    cut_slices(&job);
    if (starts->len > 2 && !ts_prepare_shared_search(&subject->code))
        return ts_subject_check_whole(subject, error);
    ts_run_jobs(&(struct ts_jobs){.context = &job,
                                  .count = starts->len - 1,
                                  .batch = 1,
                                  .threads = ts_analysis_threads(starts->len - 1),
                                  .run = list_slice,
                                  .take = take_slice});
    attach_parts(list->functions, first, other_parts);
    if (job.error)
        g_propagate_error(error, job.error);
    return !job.error;
}

struct ts_function_list *ts_function_list_create(const char *path, GPtrArray *binaries,
                                                 char **names, bool with_reasons, GError **error)
{
    g_autoptr(ts_function_list) list = g_new0(struct ts_function_list, 1);
    g_autofree int *matched = g_new0(int, g_strv_length(names) + 1);
    list->functions = g_array_new(false, false, sizeof(struct ts_listed_function));
    g_array_set_clear_func(list->functions, clear_listed);
    list->names =
        with_reasons ? g_ptr_array_new_with_free_func((GDestroyNotify)g_string_chunk_free) : NULL;
    list->binaries = g_ptr_array_ref(binaries);
    for (unsigned i = 0; i < list->binaries->len; i++) {
        const struct ts_binary *binary = list->binaries->pdata[i];
        list->is_archive |= strcmp(binary->path, path) != 0;
        if (!add_binary(list, binary, &(struct wanted_names){names, matched}, error))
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
    g_clear_pointer(&list->names, g_ptr_array_unref);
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
