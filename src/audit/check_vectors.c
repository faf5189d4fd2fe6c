/* CFI for the vector registers that a callee must keep. The analysis does not track their values,
 * so this compares the table with where the function first stores each one. */
#include "audit/check.h"
#include "audit/plan.h"
#include "audit/rule_text.h"
#include "core/image/tables.h"
#include "core/isa/assembler.h"

/* The image under an ABI in which the vectors' columns stand for general registers, so
 * that its tables' rules tell of them. */
struct ts_vector_view {
    struct ts_abi abi;
    struct ts_image image;
    struct ts_tables *tables;
};

/* Any register will do that the CFA and the return address are not found from. */
static unsigned stand_in(const struct ts_abi *abi, unsigned vector)
{
    unsigned skipped =
        (unsigned)__builtin_popcountll(abi->assembler->preserved_vectors & (TS_BIT(vector) - 1));
    for (unsigned reg = 0;; reg++)
        if (reg != abi->sp && reg != abi->frame_pointer && reg != abi->link &&
            reg != abi->vector_length && !skipped--)
            return reg;
}

static struct ts_tables *open_view(struct ts_subject *subject, const struct ts_assembler *assembler)
{
    struct ts_code *code = &subject->code;
    if (subject->vectors)
        return subject->vectors->tables;
    unsigned count =
        MAX(assembler->first_vector_column + TS_VECTOR_COUNT, subject->abi->dwarf.count);
    if (count > UINT8_MAX) /* More columns than a layout can have. */
        return NULL;
    struct ts_vector_view *view = TS_NEW(code->cache, struct ts_vector_view, 1);
    uint8_t *slots = TS_NEW(code->cache, uint8_t, count);
    if (!view || !slots)
        return NULL;
    const struct ts_register_layout *own = &subject->abi->dwarf;
    memset(slots, TS_NO_REGISTER, count);
    memcpy(slots, own->slots, own->count);
    TS_EACH_BIT (vector, assembler->preserved_vectors) {
        unsigned reg = stand_in(subject->abi, vector);
        for (unsigned column = 0; column < own->count; column++)
            slots[column] = own->slots[column] == reg ? TS_NO_REGISTER : slots[column];
        slots[assembler->first_vector_column + vector] = reg;
    }
    *view = (struct ts_vector_view){*subject->abi, *subject->image, NULL};
    view->abi.dwarf = (struct ts_register_layout){slots, count};
    view->image.abi = &view->abi;
    subject->vectors = view;
    ts_tables_open(&view->image, code->cache, code->scratch, &view->tables);
    return view->tables;
}

static void accuse(const struct ts_body *body, size_t index, char *detail, GArray *findings)
{
    const struct ts_step *step = ts_body_step(body, index);
    struct ts_finding *finding =
        ts_findings_add(findings, body, TS_FINDING_WRONG, step->address, detail);
    finding->table = TS_FROM_CFI;
    finding->culprit = *step;
}

static bool judge(const struct ts_plan *plan, const struct ts_tables *tables,
                  const struct ts_abi *abi, unsigned vector, GArray *findings)
{
    const struct ts_body *body = plan->body;
    int32_t slot = plan->vector_slots[vector], claimed;
    unsigned reg = stand_in(abi, vector);
    char letter = abi->assembler->vector_letter;
    size_t first_saved = SIZE_MAX;
    bool mentioned = false;
    for (size_t i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        struct ts_rule_buffer claim;
        if (!plan->rows[i].rule || !ts_tables_rule(tables, step->address, &claim) ||
            claim.rule.source != TS_FROM_CFI)
            continue;
        if (plan->rows[i].saved_vectors & TS_BIT(vector))
            first_saved = MIN(first_saved, i);
        struct ts_expression where = ts_rule_register(&claim.rule, reg);
        if (!ts_is_frame_slot(&where, &claimed))
            continue;
        mentioned = true;
        bool is_gone = step->depth != TS_DEPTH_UNKNOWN &&
                       -(int64_t)claimed > (int64_t)step->depth + abi->red_zone;
        if (is_gone || (claimed != slot && plan->rows[i].saved_vectors & TS_BIT(vector))) {
            g_autofree char *truth = is_gone ? g_strdup("has no frame there")
                                             : g_strdup_printf("has it in [cfa%+d]", slot);
            accuse(
                body, i,
                g_strdup_printf("the CFI says that the caller's %c%u is [cfa%+d], but the code %s",
                                letter, vector, claimed, truth),
                findings);
            return false;
        }
    }
    if (mentioned || first_saved == SIZE_MAX)
        return true;
    accuse(
        body, first_saved,
        g_strdup_printf(
            "the CFI never says that the caller's %c%u is saved, but the code has it in [cfa%+d]",
            letter, vector, slot),
        findings);
    return false;
}

void ts_check_vectors(struct ts_subject *subject, const struct ts_body *body, GArray *findings)
{
    const struct ts_assembler *assembler = subject->abi->assembler;
    const struct ts_tables *tables =
        assembler->preserved_vectors ? open_view(subject, assembler) : NULL;
    if (!tables)
        return;
    g_auto(ts_plan) plan;
    ts_plan_init(&plan, subject, body, false);
    TS_EACH_BIT (vector, assembler->preserved_vectors)
        if (plan.vector_slots[vector] && !judge(&plan, tables, subject->abi, vector, findings))
            return;
}
