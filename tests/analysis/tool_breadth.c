/* tool_analysis_breadth FILE < ADDRESSES: derives rules with a file's unwind tables hidden, and
 * compares them with the tables at each address that those cover. Lists each run of addresses that
 * have no rule or a different one. Then prints the counts of addresses, of those with a rule, and
 * of those that agree. */
#include "base/reserve.h"
#include "core/image/tables.h"
#include "core/rules/rules.h"
#include "symbols/binary.h"

#include <inttypes.h>
#include <stdio.h>

static struct ts_tables *tables;
static GHashTable *audited;

/* The addresses at which the entry analysis bears out the tables' rules, and ours. */
static GHashTable *theirs_hold, *ours_hold;

static const struct ts_site *site_at(struct ts_code *code, uint64_t address)
{
    return ts_site_at(code, (struct ts_pc){address, false},
                      code->image->abi->has_modes ? TS_MODE_UNKNOWN : 0);
}

static bool claim_theirs(void *context, uint64_t address, struct ts_rule_buffer *out)
{
    (void)context;
    return ts_tables_rule(tables, address, out);
}

static bool claim_ours(void *code, uint64_t address, struct ts_rule_buffer *out)
{
    const struct ts_site *site = site_at(code, address);
    if (site && site->rule)
        out->rule = *site->rule;
    return site && site->rule;
}

static void judged(void *context, const struct ts_step *step, const struct ts_rule *claim,
                   struct ts_verdict verdict)
{
    (void)context;
    if (verdict.cfa == TS_AGREE && verdict.return_address == TS_AGREE)
        g_hash_table_add(claim->source == TS_FROM_CFI ? theirs_hold : ours_hold,
                         (void *)(uintptr_t)step->address);
}

/* Two rules can be right and look different, so they are compared by their values. */
static bool agrees(struct ts_code *code, uint64_t address, const struct ts_rule *ours,
                   const struct ts_rule *theirs)
{
    struct ts_function function;
    if (ours->kind != TS_RULE_CALLED || theirs->kind != TS_RULE_CALLED)
        return ours->kind == theirs->kind;
    if (ts_rules_find_same_caller(ours, theirs))
        return true;
    if (ts_function_at(code, address, &function) &&
        g_hash_table_add(audited, (void *)(uintptr_t)function.entry.address)) {
        ts_audit_function(code, &function, &(struct ts_audit){code, claim_theirs, judged});
        ts_audit_function(code, &function, &(struct ts_audit){code, claim_ours, judged});
    }
    return g_hash_table_contains(theirs_hold, (void *)(uintptr_t)address) &&
           g_hash_table_contains(ours_hold, (void *)(uintptr_t)address);
}

static void survey(struct ts_code *code)
{
    uint64_t address, instructions = 0, with_rule = 0, agreeing = 0, run_start = 0, run_length = 0;
    const char *run = NULL;
    struct ts_rule_buffer theirs;
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        address = g_ascii_strtoull(line, NULL, 16);
        if (!ts_tables_rule(tables, address, &theirs) || theirs.rule.source != TS_FROM_CFI)
            continue;
        const struct ts_site *site = site_at(code, address);
        const struct ts_rule *ours =
            site && (!site->needs_proof || site->certain) ? site->rule : NULL;
        const char *outcome = !ours                                       ? "none"
                              : agrees(code, address, ours, &theirs.rule) ? NULL
                                                                          : "differs";
        instructions++;
        with_rule += ours != NULL;
        agreeing += !outcome;
        if (outcome != run) {
            if (run)
                printf("%s %" PRIu64 " %#" PRIx64 "\n", run, run_length, run_start);
            run = outcome;
            run_start = address;
            run_length = 0;
        }
        run_length++;
    }
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", instructions, with_rule, agreeing);
}

int main(int count, char **arguments)
{
    if (count < 2)
        return 2;
    g_autoptr(GError) error = NULL;
    struct ts_binary_options options = {.no_debug_files = true};
    g_autoptr(ts_binary) whole = ts_binary_open(arguments[1], &options, &error);
    if (!whole) {
        ts_warn("%s", error->message);
        return 2;
    }
    options.hide_tables = true;
    g_autoptr(ts_binary) bare = ts_binary_open(arguments[1], &options, NULL);
    struct ts_arenas arenas;
    struct ts_code code;
    ts_arenas_init(&arenas);
    ts_code_init(&code, &bare->image, &arenas.cache, &arenas.scratch);
    ts_tables_open(&whole->image, &arenas.cache, &arenas.scratch, &tables);
    theirs_hold = g_hash_table_new(NULL, NULL);
    ours_hold = g_hash_table_new(NULL, NULL);
    audited = g_hash_table_new(NULL, NULL);
    survey(&code);
    ts_arenas_deinit(&arenas);
    return 0;
}
