#include "audit/rule_text.h"

struct ts_expression ts_rule_register(const struct ts_rule *rule, unsigned reg)
{
    struct ts_expression where =
        ts_expression_sum(rule->same & TS_BIT(reg) ? reg : TS_NO_REGISTER, 0);
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].target == reg)
            where = rule->saved[i];
    where.target = 0;
    return where;
}

char *ts_expression_text(const struct ts_abi *abi, const struct ts_expression *expression)
{
    if (expression->base == TS_NO_REGISTER)
        return g_strdup("unknown");
    GString *text =
        g_string_new(expression->base == TS_CFA ? "cfa" : abi->register_names[expression->base]);
    if (expression->scale)
        g_string_append_printf(text, "%+d*%s", expression->scale,
                               abi->register_names[expression->index]);
    for (unsigned i = 0; i <= expression->loads; i++) {
        if (i)
            g_string_append_c(g_string_prepend_c(text, '['), ']');
        if (expression->offsets[i])
            g_string_append_printf(text, "%+d", expression->offsets[i]);
    }
    return g_string_free(text, FALSE);
}

static void append_part(GString *text, const struct ts_abi *abi, const char *name,
                        const struct ts_expression *expression)
{
    g_autofree char *value = ts_expression_text(abi, expression);
    g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", name, value);
}

char *ts_rule_text(const struct ts_abi *abi, const struct ts_rule *rule)
{
    static const char *const kinds[] = {
        [TS_RULE_CALLED] = "",
        [TS_RULE_INTERRUPTED] = "interrupted:",
        [TS_RULE_SWITCHED] = "switched:",
        [TS_RULE_ROOT] = "root",
        [TS_RULE_COROUTINE] = "coroutine root",
    };
    GString *text = g_string_new(kinds[rule->kind]);
    if (rule->kind != TS_RULE_ROOT && rule->kind != TS_RULE_COROUTINE) {
        append_part(text, abi, "cfa", &rule->cfa);
        append_part(text, abi, "ra", &rule->return_address);
        for (unsigned i = 0; i < rule->saved_count; i++) {
            unsigned target = rule->saved[i].target;
            append_part(text, abi,
                        target == TS_SLOT_STATUS ? "status" : abi->register_names[target],
                        &rule->saved[i]);
        }
    }
    return g_string_free(text, FALSE);
}

const char *ts_rule_source_name(enum ts_rule_source source)
{
    static const char *const names[] = {
        [TS_FROM_ENTRY] = "entry",     [TS_FROM_RETURNS] = "returns",
        [TS_FROM_CFI] = "CFI",         [TS_FROM_EXIDX] = "exidx",
        [TS_FROM_RUNTIME] = "runtime", [TS_FROM_FRAME_POINTER] = "frame pointer",
        [TS_FROM_ORC] = "ORC",
    };
    return names[source];
}
