#include "audit/edits.h"

/* At one place, what ends a function goes before what starts the next. */
enum order { FIRST, AFTER, BEFORE, REMOVAL };

struct edit {
    size_t offset, removed;
    enum order order;
    bool is_line;
    char *text;
};

static void clear_edit(void *edit)
{
    g_free(((struct edit *)edit)->text);
}

GArray *ts_edits_create(void)
{
    GArray *edits = g_array_new(FALSE, FALSE, sizeof(struct edit));
    g_array_set_clear_func(edits, clear_edit);
    return edits;
}

static void add_line(GArray *edits, const struct ts_assembly *assembly, size_t offset,
                     enum order order, const char *directive)
{
    struct edit edit = {offset, 0, order, true,
                        g_strconcat(assembly->indent, directive, assembly->newline, NULL)};
    g_array_append_val(edits, edit);
}

void ts_edit_before(GArray *edits, const struct ts_assembly *assembly, size_t index,
                    const char *directive)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    if (statement->line_start != SIZE_MAX)
        add_line(edits, assembly, statement->line_start, BEFORE, directive);
    else
        g_array_append_val(edits, ((struct edit){statement->start, 0, BEFORE, false,
                                                 g_strconcat(directive, "; ", NULL)}));
}

void ts_edit_after(GArray *edits, const struct ts_assembly *assembly, size_t index,
                   const char *directive)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    if (statement->next_line != SIZE_MAX)
        add_line(edits, assembly, statement->next_line, AFTER, directive);
    else
        g_array_append_val(edits, ((struct edit){statement->end, 0, AFTER, false,
                                                 g_strconcat("; ", directive, NULL)}));
}

void ts_edit_at_start(GArray *edits, const struct ts_assembly *assembly, const char *directive)
{
    add_line(edits, assembly, assembly->start, FIRST, directive);
}

void ts_edit_replace(GArray *edits, size_t start, size_t end, const char *text)
{
    g_array_append_val(edits, ((struct edit){start, end - start, REMOVAL, false, g_strdup(text)}));
}

bool ts_edits_touch(const GArray *edits, size_t start, size_t end)
{
    for (unsigned i = 0; i < edits->len; i++) {
        const struct edit *edit = &g_array_index(edits, struct edit, i);
        if (edit->offset + edit->removed > start && edit->offset < end)
            return true;
    }
    return false;
}

void ts_edit_remove(GArray *edits, const struct ts_assembly *assembly, size_t index)
{
    const struct ts_statement *statement = ts_statement(assembly, index);
    struct edit edit = {statement->start, statement->end - statement->start, REMOVAL, false,
                        g_strdup("")};
    bool is_alone = statement->line_start != SIZE_MAX && statement->next_line != SIZE_MAX;
    for (size_t at = statement->line_start; is_alone && at < statement->next_line; at++)
        is_alone =
            g_ascii_isspace(assembly->text[at]) || (at >= statement->start && at < statement->end);
    if (is_alone) {
        edit.offset = statement->line_start;
        edit.removed = statement->next_line - statement->line_start;
    }
    g_array_append_val(edits, edit);
}

static int compare_edits(const void *left, const void *right)
{
    const struct edit *a = left, *b = right;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (int)a->order - (int)b->order;
}

GString *ts_edits_apply(GArray *edits, const struct ts_assembly *assembly)
{
    g_array_sort(edits, compare_edits);
    GString *out = g_string_sized_new(assembly->whole_size);
    size_t at = 0;
    for (unsigned i = 0; i < edits->len; i++) {
        const struct edit *edit = &g_array_index(edits, struct edit, i);
        if (edit->offset > at)
            g_string_append_len(out, assembly->text + at, (gssize)(edit->offset - at));
        at = MAX(at, edit->offset + edit->removed);
        /* The last line may have no end. */
        if (edit->is_line && at == assembly->size && out->len && out->str[out->len - 1] != '\n')
            g_string_append(out, assembly->newline);
        g_string_append(out, edit->text);
    }
    return g_string_append_len(out, assembly->text + at, (gssize)(assembly->whole_size - at));
}
