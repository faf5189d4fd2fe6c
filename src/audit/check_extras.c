#include "audit/check_extras.h"

#include "core/image/tables.h"
#include "core/isa/assembler.h"

struct extras_check {
    const struct ts_saves *saves;
    const struct ts_abi *abi;
    enum ts_rule_source table;
    struct ts_table_extras claim;
    uint32_t mentioned; /* The vector registers that some row of the table has a slot for. */
};

static bool read_claim(struct extras_check *check, const struct ts_step *step)
{
    /* An exidx entry speaks only for the calls. */
    if (!step->rule || (check->table == TS_FROM_EXIDX && step->kind != TS_STEP_CALL))
        return false;
    struct ts_code *code = &check->saves->body->subject->code;
    if (ts_range_holds(check->claim.row, step->address))
        return true;
    if (ts_spend(code, 1) &&
        ts_tables_extras_from(code->tables, check->table, step->address, &check->claim))
        return true;
    check->claim.row = (struct ts_range){0};
    return false;
}

static char *vector_fault(const struct extras_check *check, const struct ts_step *step,
                          const struct ts_saved_state *state, unsigned vector)
{
    uint32_t bit = (uint32_t)TS_BIT(vector);
    const struct ts_vector_slots *claimed = &check->claim.vectors, *real = &state->vectors;
    const char *table = ts_table_name(check->table);
    char letter = check->abi->assembler->vector_letter;
    if (!(claimed->saved & bit)) {
        bool matters = state->changed.vectors & bit ||
                       (step->kind == TS_STEP_CALL && !(check->mentioned & bit));
        return matters && real->saved & ~check->claim.other_vectors & bit
                   ? g_strdup_printf("%s does not say that the caller's %c%u is saved, but the "
                                     "code has it in [cfa%+d]",
                                     table, letter, vector, real->offsets[vector])
                   : NULL;
    }
    int32_t slot = claimed->offsets[vector];
    bool is_popped = step->depth != TS_DEPTH_UNKNOWN &&
                     -(int64_t)slot > (int64_t)step->depth + check->abi->red_zone;
    if (!is_popped &&
        (state->copied_vectors & bit || (real->saved & bit && real->offsets[vector] == slot)))
        return NULL;
    g_autofree char *truth = real->saved & bit
                                 ? g_strdup_printf("has it in [cfa%+d]", real->offsets[vector])
                                 : g_strdup(is_popped ? "has no frame there" : "has not saved it");
    return g_strdup_printf("%s says that the caller's %c%u is [cfa%+d], but the code %s", table,
                           letter, vector, slot, truth);
}

static char *signing_fault(const struct extras_check *check, const struct ts_saved_state *state)
{
    const struct ts_table_extras *claim = &check->claim;
    if (!check->abi->assembler->signings || claim->signing_is_computed)
        return NULL;
    if (claim->is_signed != state->is_signed)
        return g_strdup_printf("the CFI says that the return address is %s, but the code has %s",
                               claim->is_signed ? "signed" : "not signed",
                               state->is_signed ? "signed it" : "no signature on it");
    if (state->is_signed && claim->uses_second_key != check->saves->uses_second_key)
        return g_strdup_printf(
            "the CFI says that the return address is signed with key %c, but the code uses key %c",
            claim->uses_second_key ? 'B' : 'A', claim->uses_second_key ? 'A' : 'B');
    return NULL;
}

void ts_check_extras(const struct ts_saves *saves, enum ts_rule_source table, GArray *findings)
{
    const struct ts_body *body = saves->body;
    struct extras_check check = {saves, body->subject->abi, .table = table};
    uint32_t preserved = saves->states ? check.abi->assembler->preserved_vectors : 0;
    /* setcontext's table describes the frame that it is about to resume. */
    if (body->switches || (!preserved && !check.abi->assembler->signings))
        return;
    for (size_t i = 0; preserved && i < body->steps->len; i++)
        if (read_claim(&check, ts_body_step(body, i)))
            check.mentioned |= check.claim.vectors.saved;
    for (size_t i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        const struct ts_saved_state *state = ts_saves_at(saves, step->address);
        if (!state || !read_claim(&check, step))
            continue;
        char *fault = signing_fault(&check, state);
        TS_EACH_BIT (vector, preserved & (check.claim.vectors.saved | state->vectors.saved))
            fault = fault ? fault : vector_fault(&check, step, state, vector);
        if (fault) {
            struct ts_finding *finding =
                ts_findings_add(findings, body->function, TS_FINDING_WRONG, step->address, fault);
            finding->table = table;
            finding->shown = *step;
            return;
        }
    }
}
