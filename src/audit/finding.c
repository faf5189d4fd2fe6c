#include "audit/finding.h"

static void clear_finding(void *finding)
{
    g_free(((struct ts_finding *)finding)->detail);
}

GArray *ts_findings_create(void)
{
    GArray *findings = g_array_new(FALSE, FALSE, sizeof(struct ts_finding));
    g_array_set_clear_func(findings, clear_finding);
    return findings;
}

struct ts_finding *ts_findings_add(GArray *findings, const struct ts_function *function,
                                   enum ts_finding_kind kind, uint64_t address, char *detail)
{
    struct ts_finding finding = {
        .address = address, .function = function, .kind = kind, .detail = detail};
    g_array_append_val(findings, finding);
    return &g_array_index(findings, struct ts_finding, findings->len - 1);
}

void ts_findings_move(GArray *from, GArray *to)
{
    size_t count;
    g_autofree struct ts_finding *moved = g_array_steal(from, &count);
    g_array_append_vals(to, moved, (unsigned)count);
}

const char *ts_table_name(enum ts_rule_source table)
{
    return table == TS_FROM_CFI ? "the CFI" : table == TS_FROM_ORC ? "ORC" : ".ARM.exidx";
}
