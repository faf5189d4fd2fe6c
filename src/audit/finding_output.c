#include "audit/finding_output.h"

#include "symbols/disassemble.h"
#include "symbols/object.h"

#include <inttypes.h>
#include <jansson.h>

static const char *const kind_names[] = {[TS_FINDING_MISSING] = "missing",
                                         [TS_FINDING_WRONG] = "wrong",
                                         [TS_FINDING_SYMBOL] = "symbol",
                                         [TS_FINDING_ABI] = "abi"};

/* Names where a direct transfer goes. In an object file, the address is only one of our choosing.
 */
static char *with_destination(const struct ts_binary *binary, const struct ts_step *step,
                              const char *text)
{
    const char *operand = step->destination ? g_strrstr(text, "0x") : NULL;
    if (!operand)
        return g_strdup(text);
    const struct ts_symbol *symbol = ts_symbol_at(&binary->image, step->destination);
    const char *name = symbol ? symbol->name : ts_image_import(&binary->image, step->destination);
    int length = (int)(operand - text);
    return name ? g_strdup_printf("%.*s%s", length, text, name)
                : g_strdup_printf("%.*s0x%" PRIx64, length, text,
                                  ts_binary_shown_address(binary, step->destination, NULL));
}

/* Without the target's objdump, an instruction is shown as its bytes. */
static char *instruction_text(const struct ts_binary *binary, const struct ts_step *step)
{
    const struct ts_image *image = &binary->image;
    g_autoptr(GArray) lines = ts_disassemble(image, (struct ts_place){step->address, step->mode},
                                             ts_step_end(step), NULL);
    if (lines && lines->len)
        return with_destination(binary, step,
                                g_array_index(lines, struct ts_instruction_text, 0).text);
    GString *text = g_string_new(".byte");
    const uint8_t *bytes = ts_image_bytes_from(image, step->address).bytes;
    for (unsigned i = 0; i < step->length; i++)
        g_string_append_printf(text, "%s0x%02x", i ? "," : " ", bytes[i]);
    return g_string_free(text, FALSE);
}

static char *message_of(const struct ts_subject *subject, const struct ts_finding *finding)
{
    if (!finding->shown.length)
        return g_strdup(finding->detail);
    g_autofree char *instruction = instruction_text(subject->binary, &finding->shown);
    return g_strdup_printf("%s `%s`, %s",
                           finding->shown.address == finding->address ? "at" : "after", instruction,
                           finding->detail);
}

static struct ts_source_frame source_of(const struct ts_subject *subject,
                                        const struct ts_finding *finding)
{
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    ts_source_at(subject->binary, finding->shown.length ? finding->shown.address : finding->address,
                 frames);
    return frames[0].file && frames[0].line ? frames[0] : (struct ts_source_frame){0};
}

/* What both forms of output show of a finding. */
typedef struct finding_fields {
    uint64_t address;
    const char *section; /* In an object file. Otherwise NULL. */
    struct ts_source_frame source;
    const char *kind;
    char *function, *message;
} finding_fields;

static finding_fields fields_of(struct ts_subject *subject, const struct ts_finding *finding)
{
    finding_fields fields = {.source = source_of(subject, finding),
                             .kind = kind_names[finding->kind],
                             .function = ts_subject_name(subject, finding->function),
                             .message = message_of(subject, finding)};
    fields.address = ts_binary_shown_address(subject->binary, finding->address, &fields.section);
    return fields;
}

static void clear_fields(finding_fields *fields)
{
    g_free(fields->function);
    g_free(fields->message);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(finding_fields, clear_fields)

void ts_finding_print(struct ts_subject *subject, const struct ts_finding *finding, FILE *out)
{
    g_auto(finding_fields) fields = fields_of(subject, finding);
    g_autofree char *place =
        g_strdup_printf("%s:%s%s0x%" PRIx64, subject->binary->path, fields.section ?: "",
                        fields.section ? "+" : "", fields.address);
    g_autofree char *line =
        fields.source.file
            ? g_strdup_printf("%s:%u: %s: in %s (%s): %s", fields.source.file, fields.source.line,
                              fields.kind, fields.function, place, fields.message)
            : g_strdup_printf("%s: %s: in %s: %s", place, fields.kind, fields.function,
                              fields.message);
    g_autofree char *printable = ts_printable(line);
    fprintf(out, "%s\n", printable);
}

static void set_text(json_t *object, const char *key, const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
    if (valid)
        json_object_set_new(object, key, json_string(valid));
}

/* A kernel's addresses do not fit the library's integers, which are signed. */
void ts_finding_print_json(struct ts_subject *subject, const struct ts_finding *finding, FILE *out)
{
    g_auto(finding_fields) fields = fields_of(subject, finding);
    json_auto_t *object = json_object();
    set_text(object, "file", subject->binary->path);
    set_text(object, "function", fields.function);
    set_text(object, "kind", fields.kind);
    set_text(object, "message", fields.message);
    set_text(object, "section", fields.section);
    set_text(object, "source", fields.source.file);
    if (fields.source.file)
        json_object_set_new(object, "line", json_integer(fields.source.line));
    fputc('{', out);
    json_dumpf(object, out, JSON_EMBED);
    fprintf(out, ", \"address\": %" PRIu64 "}", fields.address);
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

void ts_check_counts_print(const struct ts_check_counts *counts, size_t findings, size_t fixable,
                           FILE *out)
{
    fprintf(out, "%zu finding%s in %zu function%s (%zu instruction%s).\n", findings,
            plural(findings), counts->functions, plural(counts->functions), counts->instructions,
            plural(counts->instructions));
    if (counts->unproved_functions || counts->unproved_instructions)
        fprintf(out,
                "Not proved, so not judged: %zu function%s, and %zu instruction%s in others.\n",
                counts->unproved_functions, plural(counts->unproved_functions),
                counts->unproved_instructions, plural(counts->unproved_instructions));
    if (counts->unfollowed_registers)
        fprintf(out, "Not judged: %s.\n", counts->unfollowed_registers);
    if (counts->toolchain_functions)
        fprintf(out, "Left out: %zu start-up function%s and linker stubs.\n",
                counts->toolchain_functions, plural(counts->toolchain_functions));
    if (fixable)
        fputs("\"truestack fix\" adds what is missing to an assembly source or an object file, or "
              "writes a debug file.\n",
              out);
}
