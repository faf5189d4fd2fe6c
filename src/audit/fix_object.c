/* An object file with the tables, types and sizes that it lacks. Its code is never touched. */
#include "audit/fix.h"
#include "audit/object_tables.h"
#include "core/isa/assembler.h"
#include "symbols/object.h"

/* New types can show that the functions are not quite as they seemed, so the result is read again.
 */
enum { MOST_ROUNDS = 8 };

struct object_fixer {
    const char *path;
    GBytes *file; /* As it is so far. */
    GString *notes;
    size_t described, sized;
    bool has_faults, has_changed; /* In the latest round. */
};

/* NASM's macros leave labels such as ..@12.end, where the next function may start. */
static const struct ts_symbol *best_name_at(const struct ts_image *image, uint64_t address)
{
    const struct ts_symbol *best = ts_symbol_at(image, address);
    for (const struct ts_symbol *symbol = best;
         symbol && symbol < image->symbols + image->symbol_count && symbol->address == address;
         symbol++)
        if (symbol->kind <= TS_SYMBOL_LABEL && !g_str_has_prefix(symbol->name, "..@"))
            return symbol;
    return best;
}

/* The function whose entry a symbol names, if `check` finds fault with that. */
static const struct ts_repair *repair_for(const struct ts_object_edit *edit, GHashTable *by_entry,
                                          const GElf_Sym *symbol)
{
    const struct ts_image *image = &edit->binary->image;
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    uint64_t base = ts_binary_section_address(edit->binary, symbol->st_shndx);
    struct ts_place place = {base + symbol->st_value, 0};
    if (!base || type > STT_FUNC ||
        (type == STT_FUNC && !ts_image_function_pointer(image, place.address, &place)))
        return NULL;
    const struct ts_repair *repair = g_hash_table_lookup(by_entry, &place.address);
    const struct ts_symbol *best = repair ? best_name_at(image, place.address) : NULL;
    const char *name = ts_elf_writer_symbol_name(edit->writer, symbol);
    bool is_name = best ? !strcmp(best->name, name) || type == STT_FUNC : type == STT_OBJECT;
    return is_name || GELF_ST_BIND(symbol->st_info) != STB_LOCAL ? repair : NULL;
}

static size_t describe_symbols(const struct ts_object_edit *edit)
{
    g_autoptr(GHashTable) by_entry = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (unsigned i = 0; i < edit->repairs->len; i++) {
        struct ts_repair *repair = edit->repairs->pdata[i];
        if (repair->has_wrong_symbol)
            g_hash_table_insert(by_entry, (void *)&repair->function->entry.address, repair);
    }
    for (unsigned i = 1; i < edit->writer->symbols->len; i++) {
        GElf_Sym *symbol = &g_array_index(edit->writer->symbols, GElf_Sym, i);
        const struct ts_repair *repair = repair_for(edit, by_entry, symbol);
        if (!repair)
            continue;
        symbol->st_info = GELF_ST_INFO(GELF_ST_BIND(symbol->st_info), STT_FUNC);
        symbol->st_size = repair->end - repair->function->entry.address;
        if (edit->binary->image.abi->linkage.mode_in_symbols)
            symbol->st_value |= repair->function->entry.mode & TS_MODE_POINTER_BIT;
    }
    return g_hash_table_size(by_entry);
}

static void note(struct object_fixer *fixer, struct ts_subject *subject,
                 const struct ts_repair *repair, const char *text)
{
    g_autofree char *name = ts_subject_name(subject, repair->function);
    ts_fix_report(fixer->notes, "%s: note: in %s: %s", fixer->path, name, text);
}

static void find_faults(struct object_fixer *fixer, struct ts_subject *subject, GPtrArray *repairs)
{
    fixer->has_faults = false;
    g_string_truncate(fixer->notes, 0);
    ts_fix_report_unfollowed(fixer->notes, subject->abi);
    for (unsigned i = 0; i < repairs->len; i++) {
        struct ts_repair *repair = repairs->pdata[i];
        const struct ts_function *function = repair->function;
        /* Only objtool writes a kernel's tables. */
        repair->needs_cfi &= !subject->image->orc.size;
        if (!repair->proved && repair->needs_cfi && function->certain)
            note(fixer, subject, repair,
                 "the code does not return as a function does, so it gets no table");
        fixer->has_faults |= repair->proved && (repair->needs_cfi || repair->has_wrong_exidx ||
                                                repair->has_wrong_symbol);
    }
}

static bool change_file(struct object_fixer *fixer, struct ts_subject *subject, GPtrArray *repairs,
                        unsigned round, GError **error)
{
    g_autoptr(ts_elf_writer) writer = ts_elf_writer_create(fixer->file, fixer->path, true, error);
    if (!writer)
        return false;
    struct ts_object_edit edit = {subject->binary, writer, repairs};
    size_t sized = describe_symbols(&edit), described = 0;
    g_autoptr(GPtrArray) blocked = ts_object_add_cfi(&edit);
    for (unsigned i = 0; i < blocked->len; i++)
        note(fixer, subject, blocked->pdata[i],
             "its own CFI is faulty, but also says how exceptions or signals are handled; "
             "fix the source");
    for (unsigned i = 0; i < repairs->len; i++)
        described += ((const struct ts_repair *)repairs->pdata[i])->needs_cfi;
    size_t entries = subject->abi->assembler->uses_exidx ? ts_object_add_exidx(&edit, round) : 0;
    fixer->has_changed = sized || described || entries;
    fixer->sized += round ? 0 : sized;
    fixer->described += round ? 0 : described;
    GBytes *changed = fixer->has_changed ? ts_elf_writer_finish(writer, fixer->path, error) : NULL;
    if (!changed)
        return !fixer->has_changed;
    g_bytes_unref(fixer->file);
    fixer->file = changed;
    return true;
}

static bool run_round(struct object_fixer *fixer, unsigned round, GError **error)
{
    g_autoptr(ts_binary) binary =
        ts_binary_open_memory(g_bytes_get_data(fixer->file, NULL), g_bytes_get_size(fixer->file),
                              fixer->path, NULL, error);
    if (!binary)
        return false;
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    g_autoptr(GPtrArray) repairs = ts_repairs_find(subject, true);
    if (!ts_subject_check_whole(subject, error))
        return false;
    find_faults(fixer, subject, repairs);
    fixer->has_changed = false;
    return round == MOST_ROUNDS || (round && !fixer->has_faults) ||
           change_file(fixer, subject, repairs, round, error);
}

bool ts_fix_object(const char *path, GBytes *file, struct ts_fix_result *out, GError **error)
{
    struct object_fixer fixer = {path, g_bytes_ref(file), g_string_new(NULL), .has_changed = true};
    bool made = true;
    for (unsigned round = 0; made && fixer.has_changed; round++)
        made = run_round(&fixer, round, error);
    *out = (struct ts_fix_result){fixer.file, fixer.notes, !fixer.has_faults};
    ts_fix_report(
        out->report,
        "%s: functions given unwind tables: %zu; given a type or a size: %zu. The code is "
        "the same.",
        path, fixer.described, fixer.sized);
    if (fixer.has_faults)
        ts_fix_report(out->report,
                      "Some findings remain; \"truestack check\" on the new object lists them.");
    return made;
}
