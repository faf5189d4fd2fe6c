#include "core/rules/compact.h"

/* Tables count a slot from the CFA. The analysis may count it from what the CFA counts from. */
static struct ts_compact_place place_of(const struct ts_abi *abi, const struct ts_expression *cfa,
                                        const struct ts_expression *value)
{
    const struct ts_compact_place lost = {TS_COMPACT_LOST, 0};
    if (value->scale)
        return lost;
    if (value->base < TS_MAX_REGISTERS && !value->loads && !value->offsets[0])
        return (struct ts_compact_place){TS_COMPACT_IN_REGISTER, value->base};
    unsigned loads = value->base == TS_CFA ? 0 : cfa->loads;
    int64_t distance = value->offsets[loads];
    if (value->base != TS_CFA) {
        if (value->base != cfa->base || (loads && value->offsets[0] != cfa->offsets[0]))
            return lost;
        distance -= cfa->offsets[loads];
    }
    if (value->loads != loads + 1 || value->offsets[loads + 1] || distance != (int32_t)distance ||
        (int32_t)distance % abi->word_size)
        return lost;
    return (struct ts_compact_place){TS_COMPACT_IN_FRAME, (int32_t)distance};
}

struct ts_compact_place ts_compact_place_of(const struct ts_abi *abi, const struct ts_rule *rule,
                                            unsigned reg)
{
    const struct ts_expression *saved = ts_rule_saved(rule, reg);
    if (saved)
        return place_of(abi, &rule->cfa, saved);
    return rule->same & TS_BIT(reg)
               ? (struct ts_compact_place){TS_COMPACT_IN_REGISTER, (int32_t)reg}
               : (struct ts_compact_place){TS_COMPACT_LOST, 0};
}

bool ts_rule_compact(const struct ts_abi *abi, const struct ts_rule *rule, unsigned frame_register,
                     struct ts_compact_rule *out)
{
    const struct ts_expression *cfa = &rule->cfa;
    *out = (struct ts_compact_rule){.form = TS_COMPACT_ROOT};
    if (rule->kind == TS_RULE_ROOT || rule->kind == TS_RULE_COROUTINE)
        return true;
    if (rule->kind != TS_RULE_CALLED || (cfa->base != abi->sp && cfa->base != frame_register) ||
        cfa->scale || cfa->loads > 1 || cfa->offsets[0] % abi->word_size || cfa->offsets[1] ||
        ts_rule_saved(rule, abi->sp))
        return false;
    if (cfa->base == abi->sp)
        out->form = cfa->loads ? TS_COMPACT_AT_SP : TS_COMPACT_SP;
    else
        out->form = cfa->loads ? TS_COMPACT_AT_FRAME : TS_COMPACT_FRAME;
    out->offset = cfa->offsets[0];
    out->return_address = place_of(abi, cfa, &rule->return_address);
    out->frame = ts_compact_place_of(abi, rule, frame_register);
    return out->return_address.where != TS_COMPACT_LOST;
}
