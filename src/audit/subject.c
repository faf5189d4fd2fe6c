#include "audit/subject.h"

#include "core/image/tables.h"

/* Real files take 1 or 2 for a byte. */
enum { SPARE_EFFORT = 6000000, EFFORT_FOR_A_BYTE = 8 };

struct ts_subject *ts_subject_create(const struct ts_binary *binary)
{
    struct ts_subject *subject = g_new0(struct ts_subject, 1);
    subject->binary = binary;
    subject->image = &binary->image;
    subject->abi = binary->image.abi;
    subject->adopters = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    ts_arenas_init(&subject->arenas);
    ts_code_init(&subject->code, subject->image, &subject->arenas.cache, &subject->arenas.scratch);
    subject->code.only_site = &subject->site;
    subject->code.most_effort = SPARE_EFFORT;
    for (unsigned i = 0; i < binary->image.segment_count; i++)
        if (binary->image.segments[i].executable)
            subject->code.most_effort += EFFORT_FOR_A_BYTE * binary->image.segments[i].size;
    return subject;
}

void ts_subject_destroy(struct ts_subject *subject)
{
    if (!subject)
        return;
    g_clear_pointer(&subject->functions, g_array_unref);
    g_hash_table_unref(subject->adopters);
    ts_arenas_deinit(&subject->arenas);
    g_free(subject);
}

bool ts_subject_check_whole(const struct ts_subject *subject, GError **error)
{
    const char *path = subject->binary->path;
    if (subject->code.effort > subject->code.most_effort)
        return ts_fail(error,
                       "%s: its code is too tangled to follow as a whole; \"truestack rules\" and "
                       "\"truestack functions\" may still manage one function by name",
                       path);
    return !subject->arenas.cache.exhausted ||
           ts_fail(error, "%s: has more functions than the analysis has memory for", path);
}

const struct ts_function *ts_subject_functions(struct ts_subject *subject, size_t *count)
{
    if (!subject->functions) {
        subject->functions = g_array_sized_new(FALSE, FALSE, sizeof(struct ts_function), 1);
        struct ts_function function;
        for (uint64_t cursor = 0; ts_function_next(&subject->code, &cursor, &function);)
            if (ts_range_holds(function.part, function.entry.address))
                g_array_append_val(subject->functions, function);
    }
    *count = subject->functions->len;
    return (const void *)subject->functions->data;
}

char *ts_subject_name(struct ts_subject *subject, const struct ts_function *function)
{
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, function->entry.address);
    if (symbol && !function->stub && !ts_is_mangled(symbol->name))
        return g_strndup(symbol->name, 1 + strcspn(symbol->name + 1, "@"));
    return ts_name_of(subject->binary, &subject->code, function).text;
}

bool ts_subject_covers(struct ts_subject *subject, enum ts_rule_source table, uint64_t address)
{
    struct ts_code *code = &subject->code;
    struct ts_range range;
    return ts_tables_open(subject->image, code->cache, code->scratch, &code->tables) &&
           ts_tables_range_from(code->tables, table, address, &range);
}
