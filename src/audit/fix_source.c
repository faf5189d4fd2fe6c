/* Drafts the directives, and then believes only what the assembler and `check` make of them. */
#include "audit/check.h"
#include "audit/draft.h"
#include "audit/fix.h"
#include "audit/plan.h"
#include "core/isa/assembler.h"

struct attempt {
    GString *text, *notes;
    struct ts_binary *binary;
    size_t described, sized;
};

static void clear_attempt(struct attempt *attempt)
{
    if (attempt->text) {
        g_string_free(attempt->text, TRUE);
        g_string_free(attempt->notes, TRUE);
    }
    ts_binary_destroy(attempt->binary);
    *attempt = (struct attempt){0};
}

static void add_held(void *context, struct ts_body *body)
{
    struct ts_draft *draft = context;
    ts_add_held_registers(draft->subject->abi, body, &draft->held);
}

/* As compilers do where exceptions have tables of their own, unless the source has chosen. */
static void choose_cfi_section(struct ts_draft *draft)
{
    const struct ts_image *image = draft->subject->image;
    if (draft->adds_cfi && image->abi->assembler->uses_exidx && !image->eh_frame.size &&
        !image->debug_frame.size)
        ts_edit_before(draft->edits, &draft->map->assembly, 0, ".cfi_sections .debug_frame");
}

static bool make_attempt(struct ts_draft draft, struct attempt *out, GError **error)
{
    clear_attempt(out);
    g_autoptr(GArray) edits = draft.edits = ts_edits_create();
    out->notes = draft.notes = g_string_new(NULL);
    ts_subject_visit(draft.subject, ts_draft_function, &draft);
    choose_cfi_section(&draft);
    out->text = ts_edits_apply(edits, &draft.map->assembly);
    out->binary = ts_source_map_assemble(draft.map, out->text, error);
    out->described = draft.described;
    out->sized = draft.sized;
    return out->binary != NULL;
}

/* Leaves out as little as it can of what the assembler refuses, or what changes the code. */
static bool assemble_draft(struct ts_draft *draft, struct attempt *out, GError **error)
{
    unsigned all = TS_DRAFT_TYPES | TS_DRAFT_EXIDX | TS_DRAFT_REWRITES;
    for (; draft->left_out < all; draft->left_out++)
        if (make_attempt(*draft, out, NULL))
            return true;
    return make_attempt(*draft, out, error);
}

/* Returns how many findings the attempt has. Sets `retry` if it learns what else to leave out. */
static size_t review(struct ts_draft *draft, const struct attempt *attempt, bool *retry)
{
    g_autoptr(ts_subject) subject = ts_subject_create(attempt->binary);
    struct ts_check_counts counts = {0};
    g_autoptr(GArray) findings = ts_check(subject, &counts);
    *retry = false;
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        void *key = ts_draft_key(subject, finding->function);
        unsigned known = GPOINTER_TO_UINT(g_hash_table_lookup(draft->left_out_of, key));
        unsigned part = finding->table == TS_FROM_EXIDX ? TS_DRAFT_EXIDX
                        : known & TS_DRAFT_EARLY_SLOTS  ? TS_DRAFT_CFI
                                                        : TS_DRAFT_EARLY_SLOTS;
        if (finding->kind == TS_FINDING_WRONG && !(known & part)) {
            g_hash_table_insert(draft->left_out_of, key, GUINT_TO_POINTER(known | part));
            *retry = true;
        }
    }
    return findings->len;
}

static void report_code(GString *report, const char *title, const char *code)
{
    g_auto(GStrv) lines = g_strsplit(code, "\n", 0);
    for (char **line = lines; *line; line++)
        ts_fix_report(report, "    %-10s%s", line == lines ? title : "", *line);
}

static GString *write_report(const struct ts_draft *draft, const struct attempt *attempt,
                             size_t findings)
{
    const char *path = draft->map->path;
    const struct ts_assembler *assembler = draft->subject->abi->assembler;
    GString *report = g_string_new(attempt->notes->str);
    if (draft->left_out & TS_DRAFT_TYPES)
        ts_fix_report(report,
                      "%s: note: .type is left out, since it would change the code or not assemble",
                      path);
    if (draft->left_out & TS_DRAFT_EXIDX)
        ts_fix_report(
            report, "%s: note: .fnstart is left out, since it clashes with the source's own", path);
    ts_fix_report(
        report,
        "%s: functions given unwind tables: %zu; given .type or .size: %zu. The code is the same.",
        path, attempt->described, attempt->sized);
    if (findings)
        ts_fix_report(
            report, "Findings that remain: %zu; \"truestack check\" on the new object lists them.",
            findings);
    ts_fix_report(report, "Tables do not help perf record --call-graph fp. For that, each function "
                          "needs this frame:");
    report_code(report, "prologue", assembler->prologue);
    report_code(report, "epilogue", assembler->epilogue);
    ts_fix_report(report, "%s", assembler->frame_pointer_caveat);
    return report;
}

bool ts_fix_source(const char *path, GBytes *text, const char *compiler, struct ts_fix_result *out,
                   GError **error)
{
    g_autoptr(ts_source_map) map = ts_source_map_create(path, text, compiler, error);
    if (!map)
        return false;
    g_autoptr(ts_subject) subject = ts_subject_create(map->binary);
    g_autoptr(GHashTable) left_out_of = g_hash_table_new(NULL, NULL);
    struct ts_draft draft = {map, subject, .left_out_of = left_out_of};
    ts_subject_visit(subject, add_held, &draft);
    if (!ts_subject_check_whole(subject, error))
        return false;

    struct attempt attempt = {0};
    size_t findings = 0;
    for (bool retry = true; retry && assemble_draft(&draft, &attempt, error);)
        findings = review(&draft, &attempt, &retry);
    bool made = attempt.binary != NULL;
    if (made)
        *out = (struct ts_fix_result){g_bytes_new(attempt.text->str, attempt.text->len),
                                      write_report(&draft, &attempt, findings), !findings};
    clear_attempt(&attempt);
    return made;
}
