#include "audit/old_directives.h"

#include "core/base/sort.h"

static bool kind_of(const struct ts_assembly *assembly, size_t statement, enum ts_old_kind *out)
{
    static const struct {
        const char *word;
        enum ts_old_kind kind;
    } words[] = {
        {".cfi_startproc", TS_OLD_CFI_BRACKET},
        {".cfi_endproc", TS_OLD_CFI_BRACKET},
        {".cfi_personality", TS_OLD_CFI_SETTING},
        {".cfi_lsda", TS_OLD_CFI_SETTING},
        {".cfi_signal_frame", TS_OLD_CFI_SETTING},
        {".cfi_return_column", TS_OLD_CFI_SETTING},
        {".cfi_", TS_OLD_CFI_ROW},
        {".save", TS_OLD_EXIDX_ROW},
        {".vsave", TS_OLD_EXIDX_ROW},
        {".pad", TS_OLD_EXIDX_ROW},
        {".setfp", TS_OLD_EXIDX_ROW},
        {".movsp", TS_OLD_EXIDX_ROW},
    };
    if (assembly->text[ts_statement(assembly, statement)->start] != '.' ||
        ts_statement_is(assembly, statement, ".cfi_sections"))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        *out = words[i].kind;
        if (ts_statement_is(assembly, statement, words[i].word))
            return true;
    }
    return false;
}

/* A directive is about the instruction before it, unless a function has begun since. */
GArray *ts_old_directives_find(const struct ts_source_map *map)
{
    const struct ts_assembly *assembly = &map->assembly;
    GArray *directives = g_array_new(FALSE, FALSE, sizeof(struct ts_old_directive));
    uint64_t begun_at = 0;
    for (size_t i = 0; i < map->marks->len; i++) {
        const struct ts_mark *mark = ts_mark(map, i);
        enum ts_old_kind kind;
        if (mark->is_after)
            continue;
        if (ts_statement_is(assembly, mark->statement, ".cfi_startproc") ||
            ts_statement_is(assembly, mark->statement, ".fnstart") ||
            (ts_statement(assembly, mark->statement)->kind == TS_STATEMENT_LABEL &&
             ts_symbol_at(&map->binary->image, mark->address)))
            begun_at = mark->address;
        bool looks_back =
            begun_at != mark->address || ts_statement_is(assembly, mark->statement, ".cfi_endproc");
        if (kind_of(assembly, mark->statement, &kind))
            g_array_append_val(directives,
                               ((struct ts_old_directive){mark->address - looks_back,
                                                          mark->statement, kind, false}));
    }
    ts_sort_array(directives);
    return directives;
}

struct ts_old_directive *ts_old_directives_in(const GArray *directives, struct ts_range range,
                                              size_t *count)
{
    struct ts_old_directive *all = (void *)directives->data;
    size_t before = ts_count_up_to(all, directives->len, sizeof *all, range.start - 1);
    size_t up_to = ts_count_up_to(all, directives->len, sizeof *all, range.end - 1);
    *count = up_to > before ? up_to - before : 0;
    return *count ? all + before : NULL;
}

bool *ts_old_directives_wanted(const struct ts_source_map *map, const GArray *directives)
{
    bool *wanted = g_new0(bool, map->assembly.statements->len);
    for (unsigned i = 0; i < directives->len; i++) {
        const struct ts_old_directive *directive =
            &g_array_index(directives, struct ts_old_directive, i);
        wanted[directive->statement] |= !directive->is_unwanted;
    }
    return wanted;
}
