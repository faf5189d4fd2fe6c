/* Decides which tables each function gets. Whatever then finds no place in the source is given up,
 * and all is decided again, since functions that share a macro depend on each other. */
#include "audit/draft.h"

#include "audit/directives.h"
#include "audit/edits.h"
#include "audit/fix.h"
#include "audit/old_directives.h"
#include "core/image/exidx.h"
#include "core/image/tables.h"
#include "core/isa/assembler.h"

struct drafter;

struct draft_function {
    struct drafter *drafter;
    struct ts_repair *repair;
    unsigned left_out;
    bool lacks_cfi, has_exidx;
    /* What has been given up. */
    bool needs_own_brackets, exidx_at_end, without_exidx, without_symbols;
    uint64_t first_cut; /* Of its plan, or 0. */
    /* What is decided, for this round. */
    bool keeps_brackets, is_blocked, gets_exidx;
};

struct drafter {
    const struct ts_draft_request *request;
    const struct ts_source_map *map;
    const struct ts_image *image;
    struct ts_draft *draft;
    GPtrArray *repairs;
    struct draft_function *functions; /* One for each repair. */
    GArray *old;                      /* struct ts_old_directive */
    GArray *fdes;                     /* struct ts_old_fde, by address. */
    bool *has_fixed_rows;             /* For each of those. */
};

static size_t count_old(const struct drafter *drafter, struct ts_range range, enum ts_old_kind kind)
{
    size_t count, found = 0;
    const struct ts_old_directive *old = ts_old_directives_in(drafter->old, range, &count);
    for (size_t i = 0; i < count; i++)
        found += old[i].kind == kind;
    return found;
}

static struct ts_old_fde *fde_at(const struct drafter *drafter, size_t index)
{
    return &g_array_index(drafter->fdes, struct ts_old_fde, index);
}

/* Brackets that a #define hides cannot be taken out. */
static void find_fdes(struct drafter *drafter)
{
    const struct ts_tables *tables = drafter->request->subject->code.tables;
    for (size_t i = 0; tables && i < drafter->image->code_range_count; i++) {
        struct ts_range range;
        for (uint64_t at = drafter->image->code_ranges[i].start;
             at < drafter->image->code_ranges[i].end; at = MAX(range.end, at + 1)) {
            if (!ts_tables_range_from(tables, TS_FROM_CFI, at, &range)) {
                range = ts_tables_gap(tables, at);
                continue;
            }
            struct ts_old_fde fde = {
                range, .is_fixed = drafter->request->left_out & TS_DRAFT_REWRITES ||
                                   count_old(drafter, range, TS_OLD_CFI_BRACKET) != 2 ||
                                   count_old(drafter, range, TS_OLD_CFI_SETTING)};
            g_array_append_val(drafter->fdes, fde);
        }
    }
    drafter->has_fixed_rows = g_new0(bool, drafter->fdes->len);
}

/* The index of an FDE that is for all of one function and no other, or SIZE_MAX. */
static size_t sole_fde(const struct drafter *drafter, size_t index)
{
    const struct ts_frame_plan *plan = &drafter->functions[index].repair->plan;
    if (!plan->rows->len || ts_plan_fde_end(plan, 0) != plan->rows->len)
        return SIZE_MAX;
    size_t found = 0;
    while (found < drafter->fdes->len &&
           fde_at(drafter, found)->range.end < ts_plan_row(plan, plan->rows->len - 1)->range.end)
        found++;
    if (found == drafter->fdes->len ||
        fde_at(drafter, found)->range.start > ts_plan_row(plan, 0)->range.start)
        return SIZE_MAX;
    for (size_t i = 0; i < drafter->repairs->len; i++)
        if (i != index &&
            ts_plan_overlaps(&drafter->functions[i].repair->plan, fde_at(drafter, found)->range))
            return SIZE_MAX;
    return found;
}

static void discard_old(const struct drafter *drafter, struct ts_range range, enum ts_old_kind kind)
{
    size_t count;
    struct ts_old_directive *old = ts_old_directives_in(drafter->old, range, &count);
    for (size_t i = 0; i < count; i++)
        old[i].is_unwanted |= old[i].kind == kind;
}

static void decide_cfi(struct drafter *drafter)
{
    for (size_t i = 0; i < drafter->repairs->len; i++) {
        struct draft_function *function = &drafter->functions[i];
        bool lacks = function->lacks_cfi && !(function->left_out & TS_DRAFT_CFI);
        bool may_keep =
            lacks && !function->needs_own_brackets && !(function->left_out & TS_DRAFT_REWRITES);
        size_t sole = may_keep ? sole_fde(drafter, i) : SIZE_MAX;
        function->keeps_brackets = sole != SIZE_MAX && !drafter->has_fixed_rows[sole];
        function->repair->needs_cfi = lacks && !function->keeps_brackets;
        if (function->keeps_brackets)
            discard_old(drafter, fde_at(drafter, sole)->range, TS_OLD_CFI_ROW);
    }
    for (size_t i = 0; i < drafter->fdes->len; i++)
        fde_at(drafter, i)->is_replaced = false;
    g_autoptr(GPtrArray) blocked =
        ts_repairs_replace(drafter->repairs, (void *)drafter->fdes->data, drafter->fdes->len);
    for (size_t i = 0; i < drafter->repairs->len; i++)
        drafter->functions[i].is_blocked =
            g_ptr_array_find(blocked, drafter->functions[i].repair, NULL);
    for (size_t i = 0; i < drafter->fdes->len; i++) {
        if (fde_at(drafter, i)->is_replaced) {
            discard_old(drafter, fde_at(drafter, i)->range, TS_OLD_CFI_ROW);
            discard_old(drafter, fde_at(drafter, i)->range, TS_OLD_CFI_BRACKET);
        }
    }
}

static struct ts_range range_of(const struct ts_repair *repair)
{
    return (struct ts_range){repair->function->body.start, repair->end};
}

/* NULL for .cantunwind. */
static const GArray *exidx_of(const struct draft_function *function)
{
    return function->left_out & TS_DRAFT_EXIDX ? NULL : function->repair->exidx;
}

static void decide_exidx(struct drafter *drafter)
{
    for (size_t i = 0; i < drafter->repairs->len; i++) {
        struct draft_function *function = &drafter->functions[i];
        bool rewrites = function->repair->has_wrong_exidx && exidx_of(function) &&
                        !(function->left_out & TS_DRAFT_REWRITES);
        function->gets_exidx = drafter->image->abi->assembler->uses_exidx &&
                               function->repair->proved &&
                               !(drafter->request->left_out & TS_DRAFT_EXIDX) &&
                               !function->without_exidx && (!function->has_exidx || rewrites);
        if (function->gets_exidx && function->has_exidx)
            discard_old(drafter, range_of(function->repair), TS_OLD_EXIDX_ROW);
    }
}

/* Leaves alone the table of a directive that has to stay. */
static void keep_table_of(struct drafter *drafter, const struct ts_old_directive *old)
{
    for (size_t i = 0; old->kind == TS_OLD_EXIDX_ROW && i < drafter->repairs->len; i++)
        drafter->functions[i].without_exidx |=
            ts_range_holds(range_of(drafter->functions[i].repair), old->address);
    for (size_t i = 0; old->kind != TS_OLD_EXIDX_ROW && i < drafter->fdes->len; i++) {
        if (ts_range_holds(fde_at(drafter, i)->range, old->address)) {
            fde_at(drafter, i)->is_fixed = true;
            drafter->has_fixed_rows[i] |= old->kind == TS_OLD_CFI_ROW;
        }
    }
}

/* False if some of them cannot go. */
static bool remove_old(struct drafter *drafter, GArray *edits)
{
    g_autofree bool *wanted = ts_old_directives_wanted(drafter->map, drafter->old);
    g_autofree bool *removed = g_new0(bool, drafter->map->assembly.statements->len);
    bool all_gone = true;
    for (unsigned i = 0; i < drafter->old->len; i++) {
        struct ts_old_directive *old = &g_array_index(drafter->old, struct ts_old_directive, i);
        if (old->is_unwanted && wanted[old->statement]) {
            keep_table_of(drafter, old);
            all_gone = false;
        } else if (old->is_unwanted && !removed[old->statement]) {
            ts_edit_remove(edits, &drafter->map->assembly, old->statement);
            removed[old->statement] = true;
        }
        old->is_unwanted = false;
    }
    return all_gone;
}

static bool gets_cfi(const struct draft_function *function)
{
    return (function->keeps_brackets || function->repair->needs_cfi) &&
           function->repair->plan.rows->len;
}

static bool gets_symbols(const struct draft_function *function)
{
    return function->repair->has_wrong_symbol && !function->without_symbols;
}

/* Whether the next function in the section would come under this one's exidx entry. */
static bool next_lacks_exidx(const struct drafter *drafter, size_t index)
{
    const struct draft_function *next = &drafter->functions[index + 1];
    struct ts_code_range section;
    return index + 1 < drafter->repairs->len && !next->gets_exidx && !next->has_exidx &&
           ts_image_code_range(drafter->image, next[-1].repair->function->entry.address,
                               &section) &&
           next->repair->function->entry.address < section.end;
}

static void add_needs(const struct drafter *drafter, GArray *needs, GArray *edits)
{
    uint64_t held = ts_repairs_held_registers(drafter->repairs);
    for (size_t i = 0; i < drafter->repairs->len; i++) {
        struct draft_function *function = &drafter->functions[i];
        struct ts_directive_list list = {drafter->map, needs, function};
        if (gets_cfi(function))
            ts_need_cfi(&list, &function->repair->plan, held, !function->keeps_brackets);
        if (function->gets_exidx)
            ts_need_exidx(&list,
                          (struct ts_exidx_request){range_of(function->repair), exidx_of(function),
                                                    !function->has_exidx, function->exidx_at_end,
                                                    next_lacks_exidx(drafter, i)});
        if (gets_symbols(function))
            ts_need_symbols(&list, function->repair, !(function->left_out & TS_DRAFT_TYPES), edits);
    }
}

/* Leaves without CFI all that the use of a macro makes, since there is always a place around that.
 */
static void cut_plan(const struct drafter *drafter, struct draft_function *function,
                     const struct ts_need *need)
{
    struct ts_frame_plan *plan = &function->repair->plan;
    uint64_t address = need->role == TS_ROLE_CFI_END ? need->address - 1 : need->last_address;
    struct ts_range range;
    size_t statement;
    if (!ts_plan_row_at(plan, address))
        return;
    if (!ts_source_map_outermost(drafter->map, address, &range, &statement) ||
        !ts_range_holds(range, address))
        range = (struct ts_range){0, UINT64_MAX};
    ts_plan_cut(plan, range);
    function->first_cut = function->first_cut ? MIN(function->first_cut, address) : address;
}

static void give_up(const struct drafter *drafter, const struct ts_need *need)
{
    struct draft_function *function = need->owner;
    if (need->role == TS_ROLE_EXIDX_ROW)
        function->exidx_at_end = true;
    else if (need->role == TS_ROLE_EXIDX_START || need->role == TS_ROLE_EXIDX_END)
        function->without_exidx = true;
    else if (need->role == TS_ROLE_TYPE || need->role == TS_ROLE_SIZE)
        function->without_symbols = true;
    else if (function->keeps_brackets)
        function->needs_own_brackets = true;
    else
        cut_plan(drafter, function, need);
}

static bool try_round(struct drafter *drafter, GArray *edits)
{
    g_array_set_size(edits, 0);
    decide_cfi(drafter);
    decide_exidx(drafter);
    if (!remove_old(drafter, edits))
        return false;
    g_autoptr(GArray) needs = ts_needs_create();
    add_needs(drafter, needs, edits);
    ts_place_needs(drafter->map, needs, edits);
    bool all_placed = true;
    for (unsigned i = 0; i < needs->len; i++) {
        const struct ts_need *need = &g_array_index(needs, struct ts_need, i);
        if (need->mark == SIZE_MAX)
            give_up(drafter, need);
        all_placed &= need->mark != SIZE_MAX;
    }
    return all_placed;
}

static void note(void *context, uint64_t address, const char *text)
{
    const struct draft_function *function = context;
    const struct drafter *drafter = function->drafter;
    const struct ts_source_map *map = drafter->map;
    struct ts_range range;
    size_t statement;
    g_autofree char *place =
        ts_source_map_outermost(map, address, &range, &statement)
            ? ts_expansion_place(&map->expansion, ts_statement(&map->assembly, statement)->start)
            : g_strdup(map->path);
    g_autofree char *name = ts_subject_name(drafter->request->subject, function->repair->function);
    ts_fix_report(drafter->draft->notes, "%s: note: in %s: %s", place, name, text);
}

static void note_conditionals(struct draft_function *function)
{
    const struct ts_source_map *map = function->drafter->map;
    struct ts_range range = range_of(function->repair);
    size_t count;
    const struct ts_keyed *marks = ts_marks_between(map, range.start + 1, range.end - 1, &count);
    for (size_t i = 0; i < count; i++) {
        const struct ts_statement *statement =
            ts_statement(&map->assembly, ts_mark(map, marks[i].index)->statement);
        if (!statement->nesting &&
            (statement->kind == TS_STATEMENT_IF || statement->kind == TS_STATEMENT_ENDIF)) {
            note(function, marks[i].key,
                 "the directives fit the code that these flags select; check the other builds too");
            return;
        }
    }
}

static void note_tables(struct draft_function *function)
{
    const struct ts_repair *repair = function->repair;
    uint64_t entry = repair->function->entry.address;
    if (function->first_cut)
        note(function, function->first_cut,
             "the uses of this macro need different directives inside it, so its instructions have "
             "no CFI");
    if (function->is_blocked)
        note(function, entry,
             "its own CFI is faulty, but comes from a macro that other code needs as it is");
    else if (gets_cfi(function) &&
             ts_subject_covers(function->drafter->request->subject, TS_FROM_CFI, entry))
        note(function, entry, "its own CFI was faulty, and is replaced");
    if (function->without_exidx)
        note(function, entry,
             "the macro that makes it has no place for .ARM.exidx that suits every use");
    g_autofree char *why = g_strdup_printf(
        ".ARM.exidx cannot describe it, since %s; C++ exceptions and backtrace(3) stop here",
        repair->why_no_exidx ? repair->why_no_exidx
                             : "no one description is right at all its calls");
    if (function->gets_exidx && !exidx_of(function))
        note(function, entry, why);
}

static void report(struct draft_function *function)
{
    struct drafter *drafter = function->drafter;
    const struct ts_repair *repair = function->repair;
    uint64_t entry = repair->function->entry.address;
    if (!repair->proved) {
        if (repair->function->certain || ts_symbol_at(drafter->image, entry))
            note(function, entry,
                 "the code does not return as a function does, so it is left as it is");
        return;
    }
    note_tables(function);
    if (function->without_symbols)
        note(function, entry, "the macro that makes it has no place for its .type and .size");
    ts_repair_perf_notes(repair, drafter->image->abi, note, function);
    if (gets_cfi(function) || function->gets_exidx) {
        note_conditionals(function);
        drafter->draft->described++;
    }
    drafter->draft->sized += gets_symbols(function);
}

static void write_text(struct drafter *drafter, GArray *edits)
{
    const struct ts_source_map *map = drafter->map;
    bool adds_cfi = false;
    for (size_t i = 0; i < drafter->repairs->len; i++) {
        report(&drafter->functions[i]);
        adds_cfi |= gets_cfi(&drafter->functions[i]);
    }
    /* As compilers do where exceptions have tables of their own, unless the source has chosen. */
    if (adds_cfi && drafter->image->abi->assembler->uses_exidx && !drafter->image->eh_frame.size &&
        !drafter->image->debug_frame.size)
        ts_edit_at_start(edits, &map->assembly, ".cfi_sections .debug_frame");
    g_autoptr(GPtrArray) written_out = ts_expansion_fold(&map->expansion, edits);
    for (unsigned i = 0; i < written_out->len; i++)
        ts_fix_report(drafter->draft->notes,
                      "%s: note: it needs directives, which may not suit other sources, so it is "
                      "written out in the place of the line that includes it",
                      (const char *)written_out->pdata[i]);
    drafter->draft->text = ts_edits_apply(edits, &map->assembly);
}

void ts_draft_init(struct ts_draft *draft, const struct ts_draft_request *request)
{
    *draft = (struct ts_draft){.notes = g_string_new(NULL)};
    g_autoptr(GPtrArray) repairs = ts_repairs_find(request->subject, true);
    g_autofree struct draft_function *functions = g_new0(struct draft_function, repairs->len);
    g_autoptr(GArray) old = ts_old_directives_find(request->map);
    g_autoptr(GArray) fdes = g_array_new(FALSE, FALSE, sizeof(struct ts_old_fde));
    struct drafter drafter = {
        request, request->map, request->subject->image, draft, repairs, functions, old, fdes, NULL};
    for (size_t i = 0; i < repairs->len; i++) {
        struct ts_repair *repair = repairs->pdata[i];
        void *own = g_hash_table_lookup(request->left_out_of,
                                        ts_draft_key(request->subject, repair->function));
        functions[i] =
            (struct draft_function){&drafter, repair, request->left_out | GPOINTER_TO_UINT(own),
                                    .lacks_cfi = repair->proved && repair->needs_cfi,
                                    .has_exidx = ts_repairs_has_exidx(repairs, i, drafter.image)};
    }
    find_fdes(&drafter);
    g_autoptr(GArray) edits = ts_edits_create();
    while (!try_round(&drafter, edits)) {}
    write_text(&drafter, edits);
    g_free(drafter.has_fixed_rows);
}

void ts_draft_deinit(struct ts_draft *draft)
{
    if (!draft->text)
        return;
    g_string_free(draft->text, TRUE);
    g_string_free(draft->notes, TRUE);
    *draft = (struct ts_draft){0};
}
