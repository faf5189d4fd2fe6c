#include "audit/directives.h"

#include "audit/cfi_writer.h"
#include "audit/edits.h"
#include "core/base/sort.h"
#include "core/isa/assembler.h"

/* Takes the forms. Leaves out a need for nothing. */
static void add_need(struct ts_directive_list *list, enum ts_directive_role role,
                     struct ts_range window, char *form, char *shared_form, size_t definition)
{
    struct ts_need need = {window.start, window.end,  role,    {form, shared_form},
                           definition,   list->owner, SIZE_MAX};
    if (*form) {
        g_array_append_val(list->needs, need);
        return;
    }
    g_free(form);
    g_free(shared_form);
}

static void need_at(struct ts_directive_list *list, enum ts_directive_role role, uint64_t address,
                    char *form)
{
    add_need(list, role, (struct ts_range){address, address}, form, NULL, 0);
}

static void add_line(GString *text, const char *line)
{
    g_string_append_printf(text, text->len ? "\n%s" : "%s", line);
}

static char *row_text(struct ts_cfi_writer writer, const struct ts_plan_row *row, const char *first)
{
    g_autoptr(GPtrArray) directives = writer.directives = g_ptr_array_new_with_free_func(g_free);
    GString *text = g_string_new(first);
    ts_cfi_write_row(&writer, row);
    for (unsigned i = 0; i < directives->len; i++)
        add_line(text, directives->pdata[i]);
    return g_string_free(text, FALSE);
}

void ts_need_cfi(struct ts_directive_list *list, const struct ts_frame_plan *plan, uint64_t held,
                 bool with_brackets)
{
    g_autoptr(GString) opening = g_string_new(with_brackets ? ".cfi_startproc" : "");
    if (plan->uses_second_key)
        add_line(opening, ".cfi_b_key_frame");
    for (size_t i = 0; i < plan->rows->len; i++) {
        const struct ts_plan_row *row = ts_plan_row(plan, i);
        struct ts_cfi_writer writer = {list->map->binary->image.abi,
                                       .unchanged = held & ~plan->changed_registers,
                                       .row = i && row->continues ? row - 1 : NULL};
        struct ts_cfi_writer relative = writer;
        relative.is_relative = true;
        if (writer.row)
            add_need(list, TS_ROLE_CFI_ROW, (struct ts_range){row[-1].range.end, row->range.start},
                     row_text(writer, row, ""), row_text(relative, row, ""), 0);
        else
            need_at(list, with_brackets ? TS_ROLE_CFI_START : TS_ROLE_CFI_FIRST_ROW,
                    row->range.start, row_text(writer, row, opening->str));
        if (with_brackets && ts_plan_fde_end(plan, i) == i + 1)
            need_at(list, TS_ROLE_CFI_END, row->range.end, g_strdup(".cfi_endproc"));
    }
}

void ts_need_exidx(struct ts_directive_list *list, struct ts_exidx_request request)
{
    const struct ts_exidx_directive *directives =
        request.directives ? (const void *)request.directives->data : NULL;
    size_t count = request.directives ? request.directives->len : 0;
    GString *text = g_string_new(request.directives ? "" : ".cantunwind");
    for (size_t i = 0; i < count; i++) {
        g_autofree char *line =
            ts_exidx_directive_text(list->map->binary->image.abi, &directives[i]);
        uint64_t address = directives[i].address;
        add_line(text, line);
        if (request.all_at_end || address >= request.range.end ||
            (i + 1 < count && directives[i + 1].address == address))
            continue;
        need_at(list, TS_ROLE_EXIDX_ROW, address, g_strdup(text->str));
        g_string_truncate(text, 0);
    }
    if (request.with_brackets) {
        need_at(list, TS_ROLE_EXIDX_START, request.range.start, g_strdup(".fnstart"));
        add_line(text, ".fnend");
    }
    if (request.with_brackets && request.ends_coverage && request.directives)
        add_line(text, ".fnstart\n.cantunwind\n.fnend");
    need_at(list, TS_ROLE_EXIDX_END, request.range.end, g_string_free(text, FALSE));
}

static void remove_directives_for(const struct ts_assembly *assembly, const char *directive,
                                  const char *symbol, GArray *edits)
{
    for (size_t i = 0; i < assembly->statements->len; i++) {
        g_autofree char *name =
            ts_statement_is(assembly, i, directive) ? ts_statement_name(assembly, i) : NULL;
        if (name && !strcmp(name, symbol))
            ts_edit_remove(edits, assembly, i);
    }
}

/* How a macro writes the label at `address` from its arguments, such as \name. Or NULL. */
static char *label_in_macro(const struct ts_source_map *map, uint64_t address, size_t *definition)
{
    size_t count;
    const struct ts_keyed *marks = ts_marks_between(map, address, address, &count);
    for (size_t i = 0; i < count; i++) {
        size_t index = ts_mark(map, marks[i].index)->statement;
        const struct ts_statement *statement = ts_statement(&map->assembly, index);
        g_autofree char *name =
            statement->kind == TS_STATEMENT_LABEL ? ts_statement_name(&map->assembly, index) : NULL;
        *definition = statement->definition;
        if (name && strchr(name, '\\') && !strstr(name, "\\@"))
            return g_steal_pointer(&name);
    }
    return NULL;
}

struct symbol_text {
    GString *types, *sizes;
};

static void describe_symbol(const struct ts_abi *abi, const struct ts_symbol *symbol,
                            const char *name, uint64_t size, struct symbol_text out)
{
    g_autofree char *type = g_strdup_printf(".type %s, %s", name, abi->assembler->function_type);
    if (symbol->kind != TS_SYMBOL_FUNCTION)
        add_line(out.types, type);
    /* A symbol that is a descriptor's is not in the code's section. */
    bool is_descriptor = abi->has_descriptors && symbol->kind == TS_SYMBOL_FUNCTION;
    g_autofree char *text = is_descriptor
                                ? g_strdup_printf(".size %s, %" G_GUINT64_FORMAT, name, size)
                                : g_strdup_printf(".size %s, .-%s", name, name);
    if (symbol->size != size)
        add_line(out.sizes, text);
}

static void need_symbol_text(struct ts_directive_list *list, enum ts_directive_role role,
                             uint64_t address, GString *plain, GString *shared, size_t definition)
{
    bool is_shared = definition && !strchr(plain->str, '\n');
    add_need(list, role, (struct ts_range){address, address}, g_strdup(plain->str),
             is_shared ? g_strdup(shared->str) : NULL, definition);
}

void ts_need_symbols(struct ts_directive_list *list, const struct ts_repair *repair,
                     bool with_types, GArray *edits)
{
    const struct ts_source_map *map = list->map;
    const struct ts_image *image = &map->binary->image;
    uint64_t entry = repair->function->entry.address, size = repair->end - entry;
    size_t definition = 0;
    g_autofree char *label = label_in_macro(map, entry, &definition);
    g_autoptr(GString) types = g_string_new(NULL), sizes = g_string_new(NULL);
    g_autoptr(GString) shared_types = g_string_new(NULL), shared_sizes = g_string_new(NULL);
    size_t first =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, entry - 1);
    for (size_t i = first; i < image->symbol_count && image->symbols[i].address == entry; i++) {
        const struct ts_symbol *symbol = &image->symbols[i];
        if (i != first && !symbol->global)
            continue;
        bool is_plain =
            !symbol->name[strspn(symbol->name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.$")];
        g_autofree char *name = g_strdup_printf(is_plain ? "%s" : "\"%s\"", symbol->name);
        describe_symbol(image->abi, symbol, name, size, (struct symbol_text){types, sizes});
        if (label)
            describe_symbol(image->abi, symbol, label, size,
                            (struct symbol_text){shared_types, shared_sizes});
        if (symbol->kind == TS_SYMBOL_DATA && with_types)
            remove_directives_for(&map->assembly, ".type", symbol->name, edits);
        if (symbol->size && symbol->size != size)
            remove_directives_for(&map->assembly, ".size", symbol->name, edits);
    }
    definition = label ? definition : 0;
    if (with_types)
        need_symbol_text(list, TS_ROLE_TYPE, entry, types, shared_types, definition);
    need_symbol_text(list, TS_ROLE_SIZE, repair->end, sizes, shared_sizes, definition);
}
