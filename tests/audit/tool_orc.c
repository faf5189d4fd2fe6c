/* tool_orc FILE: compares the rules from a kernel's code alone with its ORC, at each instruction
 * that ORC describes. Prints a line for each run: how they compare, its bytes, its function, and
 * for a difference the address and both rules. */
#include "audit/body.h"
#include "audit/rule_text.h"
#include "core/image/tables.h"
#include "core/rules/audit.h"

#include <inttypes.h>
#include <stdio.h>

struct orc_comparison {
    struct ts_subject *blind, *sighted;
    struct ts_function function; /* The latest to be audited, */
    GHashTable *equal;           /* and the addresses where ORC's words have the values of ours. */

    const char *outcome; /* Of the run that is not yet printed. */
    uint64_t start, bytes;
    uint64_t decoded_to; /* The end of the latest instruction. */
    const struct ts_rule *ours;
};

static bool orc_rule(void *context, uint64_t address, struct ts_rule_buffer *out)
{
    const struct orc_comparison *comparison = context;
    return ts_tables_rule_from(comparison->sighted->code.tables, TS_FROM_ORC, address, out);
}

static void note_verdict(void *context, const struct ts_step *step,
                         const struct ts_rule *claim G_GNUC_UNUSED, struct ts_verdict verdict)
{
    const struct orc_comparison *comparison = context;
    if (verdict.cfa == TS_AGREE && verdict.return_address == TS_AGREE)
        g_hash_table_add(comparison->equal, GSIZE_TO_POINTER(step->address));
}

/* ORC counts from rbp wherever it can, and the analysis from rsp. */
static bool has_same_values(struct orc_comparison *comparison, uint64_t address)
{
    struct ts_function function;
    if (!ts_function_at(&comparison->blind->code, address, &function))
        return false;
    if (function.entry.address != comparison->function.entry.address) {
        comparison->function = function;
        g_hash_table_remove_all(comparison->equal);
        ts_audit_function(&comparison->blind->code, &function,
                          &(struct ts_audit){comparison, orc_rule, note_verdict});
    }
    return g_hash_table_contains(comparison->equal, GSIZE_TO_POINTER(address));
}

static const char *compare(struct orc_comparison *comparison, uint64_t address,
                           const struct ts_rule *theirs, const struct ts_rule *ours)
{
    if (theirs->kind == TS_RULE_ROOT)
        return "end";
    if (ours && ours->kind == theirs->kind &&
        (ts_rules_find_same_caller(ours, theirs) ||
         (ours->source == TS_FROM_ENTRY && has_same_values(comparison, address))))
        return "agree";
    if (theirs->kind == TS_RULE_INTERRUPTED)
        return "registers";
    return ours ? "differ" : "none";
}

static void flush(struct orc_comparison *comparison)
{
    struct ts_rule_buffer theirs;
    if (!comparison->bytes || !orc_rule(comparison, comparison->start, &theirs))
        return;
    printf("%s\t%" PRIu64, comparison->outcome, comparison->bytes);
    if (strcmp(comparison->outcome, "agree") != 0) {
        const struct ts_abi *abi = comparison->blind->abi;
        g_autofree char *name =
            ts_name_at(comparison->blind->binary, &comparison->blind->code, comparison->start).text;
        theirs.rule.saved_count = 0;
        struct ts_rule ours = comparison->ours ? *comparison->ours : theirs.rule;
        ours.saved_count = 0;
        g_autofree char *our_text = ts_rule_text(abi, &ours),
                        *their_text = ts_rule_text(abi, &theirs.rule);
        printf("\t%s\t%#" PRIx64 "\t%s\t%s", name, comparison->start, their_text,
               comparison->ours ? our_text : "none");
    }
    putchar('\n');
    comparison->bytes = 0;
}

/* Padding and the traps after returns never run. */
static void compare_row(struct orc_comparison *comparison, const struct ts_rule_buffer *theirs)
{
    struct ts_instruction instruction;
    /* A row that starts inside an instruction is for an alternative that the kernel patches in. */
    if (comparison->decoded_to > theirs->row.start)
        printf("patched\t1\n");
    for (uint64_t at = MAX(theirs->row.start, comparison->decoded_to);
         at < theirs->row.end &&
         ts_image_decode(comparison->blind->image, (struct ts_place){at, 0}, &instruction);
         at += instruction.length) {
        comparison->decoded_to = at + instruction.length;
        if (instruction.flags & TS_PADDING)
            continue;
        const struct ts_site *site =
            ts_site_at(&comparison->blind->code, (struct ts_pc){.address = at}, 0);
        const struct ts_rule *ours = site ? site->rule : NULL;
        const char *outcome = compare(comparison, at, &theirs->rule, ours);
        if (outcome != comparison->outcome)
            flush(comparison);
        if (!comparison->bytes) {
            comparison->outcome = outcome;
            comparison->start = at;
            comparison->ours = ours;
        }
        comparison->bytes += instruction.length;
    }
    if (g_strcmp0(comparison->outcome, "agree") != 0)
        flush(comparison);
}

int main(int count, char **arguments)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(ts_binary) with = count == 2 ? ts_binary_open(arguments[1], NULL, &error) : NULL;
    g_autoptr(ts_binary) without =
        with
            ? ts_binary_open(arguments[1], &(struct ts_binary_options){.hide_tables = true}, &error)
            : NULL;
    if (!without) {
        fprintf(stderr, "%s\n", error ? error->message : "usage: tool_orc FILE");
        return 2;
    }
    g_autoptr(ts_subject) sighted = ts_subject_create(with), blind = ts_subject_create(without);
    g_autoptr(GHashTable) equal = g_hash_table_new(NULL, NULL);
    struct orc_comparison comparison = {blind, sighted, .equal = equal};
    size_t functions;
    ts_subject_functions(blind, &functions);
    ts_subject_covers(sighted, TS_FROM_ORC, 0); /* Opens its tables. */
    for (size_t i = 0; i < with->image.code_range_count; i++) {
        struct ts_rule_buffer theirs;
        for (uint64_t at = with->image.code_ranges[i].start; at < with->image.code_ranges[i].end;) {
            bool is_described = orc_rule(&comparison, at, &theirs);
            if (is_described)
                compare_row(&comparison, &theirs);
            at = is_described ? theirs.row.end : at + 1;
        }
    }
    flush(&comparison);
    return 0;
}
