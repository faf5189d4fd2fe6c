/* Drafts the directives, and then believes only what the assembler and `check` make of them. */
#include "audit/check.h"
#include "audit/draft.h"
#include "audit/fix.h"
#include "core/isa/assembler.h"

struct attempt {
    struct ts_draft draft;
    struct ts_binary *binary;
};

static void clear_attempt(struct attempt *attempt)
{
    ts_draft_deinit(&attempt->draft);
    g_clear_pointer(&attempt->binary, ts_binary_destroy);
}

static bool make_attempt(const struct ts_draft_request *request, struct attempt *out,
                         GError **error)
{
    clear_attempt(out);
    ts_draft_init(&out->draft, request);
    out->binary = ts_source_map_assemble(request->map, out->draft.text, error);
    return out->binary != NULL;
}

/* Leaves out as little as it can of what the assembler refuses, or what changes the code. */
static bool assemble_draft(struct ts_draft_request *request, struct attempt *out, GError **error)
{
    unsigned all = TS_DRAFT_TYPES | TS_DRAFT_EXIDX | TS_DRAFT_REWRITES;
    for (; request->left_out < all; request->left_out++)
        if (make_attempt(request, out, NULL))
            return true;
    return make_attempt(request, out, error);
}

/* Returns how many findings the attempt has. Sets `retry` if it learns what else to leave out. */
static size_t review(struct ts_draft_request *request, const struct attempt *attempt, bool *retry)
{
    g_autoptr(ts_subject) subject = ts_subject_create(attempt->binary);
    struct ts_check_counts counts = {0};
    g_autoptr(GArray) findings = ts_check(subject, &counts);
    size_t count = 0;
    *retry = false;
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        void *key = ts_draft_key(subject, finding->function);
        unsigned known = GPOINTER_TO_UINT(g_hash_table_lookup(request->left_out_of, key));
        unsigned part = finding->table == TS_FROM_EXIDX ? TS_DRAFT_EXIDX : TS_DRAFT_CFI;
        if (finding->kind == TS_FINDING_WRONG && !(known & part)) {
            g_hash_table_insert(request->left_out_of, key, GUINT_TO_POINTER(known | part));
            *retry = true;
        }
        count += finding->kind != TS_FINDING_ABI;
    }
    return count;
}

static void report_code(GString *report, const char *title, const char *code)
{
    g_auto(GStrv) lines = g_strsplit(code, "\n", 0);
    for (char **line = lines; *line; line++)
        ts_fix_report(report, "    %-10s%s", line == lines ? title : "", *line);
}

static GString *write_report(const struct ts_draft_request *request, const struct ts_draft *draft,
                             size_t findings)
{
    const char *path = request->map->path;
    const struct ts_assembler *assembler = request->subject->abi->assembler;
    GString *report = g_string_new(draft->notes->str);
    if (request->left_out & TS_DRAFT_TYPES)
        ts_fix_report(report,
                      "%s: note: .type is left out, since it would change the code or not assemble",
                      path);
    if (request->left_out & TS_DRAFT_EXIDX)
        ts_fix_report(
            report, "%s: note: .fnstart is left out, since it clashes with the source's own", path);
    ts_fix_report(
        report,
        "%s: functions given unwind tables: %zu; given .type or .size: %zu. The code is the same.",
        path, draft->described, draft->sized);
    ts_fix_report_unfollowed(report, request->subject->abi);
    if (findings)
        ts_fix_report(report,
                      "Findings that remain: %zu. Macros are no obstacle to fixing the object "
                      "file, as a step of the build: truestack fix NAME.o -o NAME.o",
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
    struct ts_draft_request request = {map, subject, .left_out_of = left_out_of};
    struct attempt attempt = {0};
    size_t findings = 0;
    for (bool retry = true; retry && assemble_draft(&request, &attempt, error);)
        findings = review(&request, &attempt, &retry);
    bool made = attempt.binary && ts_subject_check_whole(subject, error);
    if (made)
        *out = (struct ts_fix_result){g_bytes_new(attempt.draft.text->str, attempt.draft.text->len),
                                      write_report(&request, &attempt.draft, findings), !findings};
    clear_attempt(&attempt);
    return made;
}
