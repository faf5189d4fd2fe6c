/* A debug file with a symbol for every function, and CFI for those whose own is missing or wrong.
 */
#include "audit/cfi_writer.h"
#include "audit/check.h"
#include "audit/debug_file.h"
#include "audit/fix.h"
#include "core/image/tables.h"

#include <dwarf.h>
#include <elf.h>

struct frame_builder {
    struct ts_subject *subject;
    uint64_t held;
    GByteArray *frames;
    GArray *symbols;
    size_t described, unproved;
};

/* Takes a record's body, and pads it with DW_CFA_nop. */
static void append_record(struct frame_builder *builder, GByteArray *body)
{
    const struct ts_abi *abi = builder->subject->abi;
    ts_append_integer(body, abi, DW_CFA_nop, -(4 + body->len) % abi->word_size);
    ts_append_integer(builder->frames, abi, body->len, 4);
    g_byte_array_append(builder->frames, body->data, body->len);
    g_byte_array_unref(body);
}

static void append_cie(struct frame_builder *builder)
{
    enum { VERSION = 1, NO_AUGMENTATION = 0, CODE_ALIGNMENT = 1, DATA_ALIGNMENT = 1 };
    const struct ts_abi *abi = builder->subject->abi;
    const uint8_t fields[] = {VERSION, NO_AUGMENTATION, CODE_ALIGNMENT, DATA_ALIGNMENT,
                              abi->dwarf_return_address};
    GByteArray *body = g_byte_array_new();
    ts_append_integer(body, abi, DW_CIE_ID_32, 4);
    g_byte_array_append(body, fields, sizeof fields);
    ts_cfi_append_initial(body, abi);
    append_record(builder, body);
}

/* Describes the steps from `first` that can share an FDE, and returns the next. */
static size_t append_fde(struct frame_builder *builder, const struct ts_plan *plan, size_t first)
{
    const struct ts_abi *abi = builder->subject->abi;
    size_t end = first + 1;
    while (end < plan->body->steps->len && ts_plan_continues(plan, builder->subject, end))
        end++;
    uint64_t at = ts_body_step(plan->body, first)->address;
    GByteArray *body = g_byte_array_new();
    ts_append_integer(body, abi, 0, 4); /* Where the CIE is. */
    ts_append_integer(body, abi, at, abi->word_size);
    ts_append_integer(body, abi, ts_step_end(ts_body_step(plan->body, end - 1)) - at,
                      abi->word_size);
    struct ts_cfi_writer writer = {abi, plan, .bytes = body, .held = builder->held};
    for (size_t i = first; i < end; i++) {
        if (ts_rows_agree(abi, writer.row, plan->rows[i]))
            continue;
        uint64_t address = ts_body_step(plan->body, i)->address;
        ts_cfi_append_advance(body, abi, (uint32_t)(address - at));
        ts_cfi_write_row(&writer, plan->rows[i]);
        at = address;
    }
    append_record(builder, body);
    return end;
}

/* A right table stays in force, since it knows more: vector registers, and flags. */
static bool needs_cfi(struct ts_subject *subject, const struct ts_body *body)
{
    g_autoptr(GArray) findings = ts_findings_create();
    ts_check_tables(subject, body, findings);
    struct ts_table_entry entry;
    return findings->len || !subject->code.tables ||
           !ts_tables_entry(subject->code.tables, body->function->entry.address, &entry) ||
           entry.source != TS_FROM_CFI;
}

static void add_symbol(struct frame_builder *builder, const struct ts_body *body)
{
    struct ts_subject *subject = builder->subject;
    struct ts_place entry = body->function->entry;
    const struct ts_symbol *known = ts_symbol_at(subject->image, entry.address);
    struct ts_name name = ts_name_of(subject->binary, &subject->code, body->function);
    struct ts_debug_symbol symbol = {
        .value = entry.address | (subject->abi->has_modes ? entry.mode & TS_MODE_POINTER_BIT : 0),
        .size = ts_body_end(subject, body) - entry.address,
        .name = known ? g_strdup(known->name) : g_steal_pointer(&name.text),
        .global = known && known->global,
    };
    g_free(name.text);
    /* Debuggers name stubs themselves, and step through them by those names. */
    if (name.is_stub)
        g_free(symbol.name);
    else
        g_array_append_val(builder->symbols, symbol);
}

static void add_function(void *context, struct ts_body *body)
{
    struct frame_builder *builder = context;
    add_symbol(builder, body);
    if (!needs_cfi(builder->subject, body))
        return;
    if (!body->proved) {
        builder->unproved++;
        return;
    }
    if (body->incomplete)
        ts_body_add_unreached(body, builder->subject);
    g_auto(ts_plan) plan;
    ts_plan_init(&plan, builder->subject, body, false);
    for (size_t i = 0; i < body->steps->len;)
        i = plan.rows[i].rule ? append_fde(builder, &plan, i) : i + 1;
    builder->described++;
}

static void add_held(void *context, struct ts_body *body)
{
    struct frame_builder *builder = context;
    ts_add_held_registers(builder->subject->abi, body, &builder->held);
}

static void clear_symbol(void *symbol)
{
    g_free(((struct ts_debug_symbol *)symbol)->name);
}

static int compare_symbols(const void *left, const void *right)
{
    const struct ts_debug_symbol *a = left, *b = right;
    return a->global != b->global ? a->global - b->global
                                  : (a->value > b->value) - (a->value < b->value);
}

static void report_where(GString *report, const struct ts_binary *binary, const char *destination)
{
    g_autofree char *id = ts_build_id_text(&binary->build_id);
    g_autofree char *file = g_shell_quote(destination), *program = g_shell_quote(binary->path);
    if (!binary->build_id.size) {
        ts_fix_report(report, "The binary has no build-id. For gdb to use the file, keep it in the "
                              "binary's folder and link them:");
        ts_fix_report(report,
                      "    objcopy --remove-section=.gnu_debuglink --add-gnu-debuglink=%s %s", file,
                      program);
        return;
    }
    g_autofree char *place = g_strdup_printf(".build-id/%.2s/%s.debug", id, id + 2);
    g_autofree char *installed = g_build_filename("/usr/lib/debug", place, NULL);
    ts_fix_report(report, "For gdb to use it:");
    ts_fix_report(report, "    install -D -m 644 %s %s", file, installed);
    if (g_file_test(installed, G_FILE_TEST_EXISTS))
        ts_fix_report(report, "That would replace a debug file that is there now.");
    ts_fix_report(report, "Or put it at DIR/%s and run gdb -iex 'set debug-file-directory DIR'.",
                  place);
}

bool ts_fix_binary(const char *path, GBytes *file, const char *destination,
                   struct ts_fix_result *out, GError **error)
{
    g_autoptr(ts_binary) binary =
        ts_binary_open(path, &(struct ts_binary_options){.no_debug_frames = true}, error);
    struct ts_elf elf;
    if (!binary || !ts_elf_open(g_bytes_get_data(file, NULL), g_bytes_get_size(file), &elf))
        return false;
    if (binary->relocatable)
        return ts_fail(error,
                       "%s: is not linked yet, so a debug file would not fit it; name its source, "
                       "or the program",
                       path);
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    g_autoptr(GByteArray) frames = g_byte_array_new();
    g_autoptr(GArray) symbols = g_array_new(FALSE, FALSE, sizeof(struct ts_debug_symbol));
    g_array_set_clear_func(symbols, clear_symbol);
    struct frame_builder builder = {subject, .frames = frames, .symbols = symbols};
    append_cie(&builder);
    ts_subject_visit(subject, add_held, &builder);
    ts_subject_visit(subject, add_function, &builder);
    if (!ts_subject_check_whole(subject, error))
        return false;
    if (!symbols->len)
        return ts_fail(error, "%s: holds no code; if it is a debug file, name the program itself",
                       path);
    g_array_sort(symbols, compare_symbols);

    *out = (struct ts_fix_result){ts_debug_file_create(&elf, subject->abi, frames, symbols),
                                  g_string_new(NULL), true};
    ts_fix_report(out->report,
                  "%s: function symbols: %u; functions given CFI: %zu; left without, since their "
                  "code proves nothing: %zu.",
                  destination, symbols->len, builder.described, builder.unproved);
    report_where(out->report, binary, destination);
    ts_fix_report(out->report, "Exceptions and backtrace(3) read only the binary's own tables; for "
                               "those, fix the source.");
    return true;
}
