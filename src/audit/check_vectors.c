/* CFI for the vector registers that a callee must keep. The analysis does not track their values,
 * so this compares the table with where the function first stores each one. */
#include "audit/check.h"
#include "audit/plan.h"
#include "audit/rule_text.h"
#include "core/image/tables.h"
#include "core/isa/assembler.h"

/* The image under an ABI in which the vectors' columns stand for the first general registers, so
 * that its tables' rules tell of them. */
struct ts_vector_view {
    struct ts_abi abi;
    struct ts_image image;
    struct ts_tables *tables;
};

static unsigned stand_in(const struct ts_assembler *assembler, unsigned vector)
{
    return vector - (unsigned)__builtin_ctz(assembler->preserved_vectors);
}

static struct ts_tables *open_view(struct ts_subject *subject, const struct ts_assembler *assembler)
{
    struct ts_code *code = &subject->code;
    if (subject->vectors)
        return subject->vectors->tables;
    unsigned count = assembler->first_vector_column + TS_VECTOR_COUNT;
    if (count > UINT8_MAX) /* More columns than a layout can have. */
        return NULL;
    struct ts_vector_view *view = TS_NEW(code->cache, struct ts_vector_view, 1);
    uint8_t *slots = TS_NEW(code->cache, uint8_t, count);
    if (!view || !slots)
        return NULL;
    memset(slots, TS_NO_REGISTER, count);
    for (unsigned column = 0; column < subject->abi->dwarf.count; column++)
        slots[column] = subject->abi->dwarf.slots[column];
    TS_EACH_BIT (vector, assembler->preserved_vectors) {
        slots[stand_in(assembler, vector)] = TS_NO_REGISTER;
        slots[assembler->first_vector_column + vector] = stand_in(assembler, vector);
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
    finding->table = TS_WITNESS_CFI;
    finding->culprit = *step;
}

static bool judge(const struct ts_plan *plan, const struct ts_tables *tables,
                  const struct ts_assembler *assembler, unsigned vector, GArray *findings)
{
    const struct ts_body *body = plan->body;
    int32_t slot = plan->vector_slots[vector], claimed;
    size_t first_saved = SIZE_MAX;
    bool mentioned = false;
    for (size_t i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        struct ts_rule_buffer claim;
        if (!plan->rows[i].rule || !ts_tables_rule(tables, step->address, &claim) ||
            claim.rule.witness != TS_WITNESS_CFI)
            continue;
        if (plan->rows[i].saved_vectors & TS_BIT(vector))
            first_saved = MIN(first_saved, i);
        struct ts_expression where = ts_rule_register(&claim.rule, stand_in(assembler, vector));
        if (!ts_is_frame_slot(&where, &claimed))
            continue;
        mentioned = true;
        bool is_gone = step->depth != TS_DEPTH_UNKNOWN && -claimed > step->depth;
        if (is_gone || (claimed != slot && plan->rows[i].saved_vectors & TS_BIT(vector))) {
            g_autofree char *truth = is_gone ? g_strdup("has no frame there")
                                             : g_strdup_printf("has it in [cfa%+d]", slot);
            accuse(
                body, i,
                g_strdup_printf("the CFI says that the caller's d%u is [cfa%+d], but the code %s",
                                vector, claimed, truth),
                findings);
            return false;
        }
    }
    if (mentioned || first_saved == SIZE_MAX)
        return true;
    accuse(body, first_saved,
           g_strdup_printf(
               "the CFI never says that the caller's d%u is saved, but the code has it in [cfa%+d]",
               vector, slot),
           findings);
    return false;
}

void ts_check_vectors(struct ts_subject *subject, const struct ts_body *body, GArray *findings)
{
    const struct ts_assembler *assembler = ts_assembler_of(subject->abi);
    const struct ts_tables *tables =
        assembler->preserved_vectors ? open_view(subject, assembler) : NULL;
    if (!tables)
        return;
    g_auto(ts_plan) plan;
    ts_plan_init(&plan, subject, body, false);
    TS_EACH_BIT (vector, assembler->preserved_vectors)
        if (plan.vector_slots[vector] && !judge(&plan, tables, assembler, vector, findings))
            return;
}
