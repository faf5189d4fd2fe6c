#include "audit/repair.h"

#include "audit/check_symbol.h"
#include "audit/check_tables.h"
#include "audit/rule_text.h"
#include "audit/step_effects.h"
#include "audit/visit.h"
#include "base/sort.h"
#include "core/image/exidx.h"
#include "core/isa/assembler.h"

/* What perf record --call-graph dwarf copies of the stack, unless it is told otherwise. */
enum { PERF_STACK_COPY = 8192 };

struct repair_finder {
    bool plans_all;
    GPtrArray *repairs;
};

static void free_repair(void *item)
{
    struct ts_repair *repair = item;
    ts_plan_deinit(&repair->plan);
    g_clear_pointer(&repair->exidx, g_array_unref);
    ts_plan_deinit(&repair->visited);
    g_clear_pointer(&repair->visited_exidx, g_array_unref);
    g_free(repair);
}

static void find_faults(const struct ts_saves *saves, struct ts_repair *repair)
{
    g_autoptr(GArray) findings = ts_findings_create();
    ts_check_tables(saves, findings);
    ts_check_symbol(saves->body, findings);
    for (unsigned i = 0; i < findings->len; i++) {
        const struct ts_finding *finding = &g_array_index(findings, struct ts_finding, i);
        *(finding->kind == TS_FINDING_SYMBOL ? &repair->has_wrong_symbol
          : finding->table == TS_FROM_EXIDX  ? &repair->has_wrong_exidx
                                             : &repair->needs_cfi) = true;
    }
}

static void find_perf_obstacles(const struct ts_body *body, struct ts_repair *repair)
{
    const struct ts_abi *abi = body->subject->abi;
    for (size_t i = body->steps->len; i--;) {
        const struct ts_step *step = ts_body_step(body, i);
        const struct ts_expression *ra = step->rule ? &step->rule->return_address : NULL;
        int32_t slot;
        if (!ra)
            continue;
        if (step->depth >= PERF_STACK_COPY)
            repair->too_deep = step->address;
        if ((step->rule->cfa.loads && step->rule->cfa.base == abi->sp &&
             step->rule->cfa.offsets[0] < 0) ||
            (ts_is_frame_slot(ra, &slot) && step->depth != TS_DEPTH_UNKNOWN &&
             -slot > step->depth + (int32_t)ts_abi_pushed_by_call(abi)))
            repair->below_sp = step->address;
        if (step->kind == TS_STEP_CALL && ts_is_register_sum(ra) &&
            TS_BIT(ra->base) & repair->plan.held_registers) {
            repair->in_scratch = step->address;
            repair->scratch_register = ra->base;
        }
    }
}

static void plan_visits(const struct ts_saves *saves, bool with_exidx, struct ts_repair *repair)
{
    struct ts_body visits = *saves->body;
    struct ts_saves their_saves = *saves;
    const char *reason;
    visits.steps = visits.visited;
    their_saves.body = &visits;
    ts_plan_init(&repair->visited, &their_saves);
    if (with_exidx)
        repair->visited_exidx = ts_plan_exidx(&repair->visited, &visits, &reason);
}

/* Where the entry proves nothing, the return analysis may still give each instruction its rule. */
static void plan_by_returns(struct ts_body *body, struct ts_repair *repair)
{
    g_array_set_size(body->steps, 0);
    body->incomplete = true;
    ts_body_add_unreached(body);
    for (size_t i = 0; i < body->steps->len; i++)
        if (ts_signing_at(body, ts_body_step(body, i)))
            return;
    ts_plan_init(&repair->plan, &(struct ts_saves){.body = body});
    repair->proved = repair->is_by_returns = repair->plan.rows->len > 0;
    repair->why_no_exidx = "it is entered with a frame that the code does not show";
}

/* `adr x14, 1f; bl helper`, where the helper may go on there. */
static bool points_into_gap(const struct ts_body *body)
{
    for (uint32_t i = 0; i < body->walk.reference_count; i++) {
        struct ts_reference reference = body->walk.references[i];
        uint64_t address = ts_place_of_pointer(body->subject->abi, reference.address).address;
        if (reference.kind == TS_REFERENCE_ADDRESS &&
            ts_range_holds(body->function->body, address) &&
            ts_body_find(body, address) == SIZE_MAX)
            return true;
    }
    return false;
}

static void *examine(void *context, struct ts_body *body)
{
    const struct repair_finder *finder = context;
    struct ts_subject *subject = body->subject;
    struct ts_repair *repair = g_new(struct ts_repair, 1);
    *repair = (struct ts_repair){body->function, ts_body_end(body), .proved = body->proved};
    repair->needs_cfi = !ts_subject_covers(subject, TS_FROM_CFI, body->function->entry.address);
    if (!body->proved) {
        if (!body->function->stub && (repair->needs_cfi || finder->plans_all))
            plan_by_returns(body, repair);
        return repair;
    }
    g_auto(ts_saves) saves;
    ts_saves_init(&saves, body, NULL);
    find_faults(&saves, repair);
    repair->confirmed = body->walk.confirmed;
    bool with_exidx = subject->abi->assembler->uses_exidx && finder->plans_all;
    if (body->visited->len)
        plan_visits(&saves, with_exidx, repair);
    if (!repair->needs_cfi && !finder->plans_all)
        return repair;
    body->incomplete |= points_into_gap(body);
    if (body->incomplete)
        ts_body_add_unreached(body);
    ts_plan_init(&repair->plan, &saves);
    if (with_exidx)
        repair->exidx = ts_plan_exidx(&repair->plan, body, &repair->why_no_exidx);
    find_perf_obstacles(body, repair);
    return repair;
}

static void take_repair(void *context, void *repair)
{
    g_ptr_array_add(((struct repair_finder *)context)->repairs, repair);
}

static int compare_entries(const void *left, const void *right)
{
    const struct ts_function *a = (*(struct ts_repair *const *)left)->function;
    const struct ts_function *b = (*(struct ts_repair *const *)right)->function;
    return (a > b) - (a < b);
}

/* The index of the first function whose body ends after `address`. */
static size_t first_ending_after(const GPtrArray *repairs, uint64_t address)
{
    size_t low = 0;
    for (size_t high = repairs->len; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (((const struct ts_repair *)repairs->pdata[middle])->function->body.end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* For each function, an array of those that jump into it, or NULL. */
static GPtrArray **find_visitors(const GPtrArray *repairs)
{
    GPtrArray **visitors = g_new0(GPtrArray *, repairs->len);
    for (unsigned i = 0; i < repairs->len; i++) {
        struct ts_repair *visitor = repairs->pdata[i];
        for (size_t row = 0; visitor->visited.rows && row < visitor->visited.rows->len; row++) {
            struct ts_range range = ts_plan_row(&visitor->visited, row)->range;
            for (size_t j = first_ending_after(repairs, range.start);
                 j < repairs->len &&
                 ((struct ts_repair *)repairs->pdata[j])->function->body.start < range.end;
                 j++) {
                visitors[j] = visitors[j] ? visitors[j] : g_ptr_array_new();
                if (!visitors[j]->len || visitors[j]->pdata[visitors[j]->len - 1] != visitor)
                    g_ptr_array_add(visitors[j], visitor);
            }
        }
    }
    return visitors;
}

/* Assembly gives a function's symbol to a shared body, which others jump to with their frames
 * built. Such code gets the rows that they agree on, and so does any that only they reach. */
static void take_visitors_rows(struct ts_repair *repair, const GPtrArray *visitors)
{
    struct ts_frame_plan agreed = {0};
    g_autoptr(GArray) conflicts = g_array_new(FALSE, FALSE, sizeof(struct ts_range));
    const struct ts_repair *first = NULL;
    for (unsigned i = 0; i < visitors->len; i++) {
        const struct ts_repair *visitor = visitors->pdata[i];
        ts_plan_merge(&agreed, &visitor->visited, repair->function->body, conflicts);
        if (!first && ts_plan_row_at(&visitor->visited, repair->function->entry.address))
            first = visitor;
    }
    for (unsigned i = 0; i < conflicts->len; i++)
        if (ts_plan_overlaps(&agreed, g_array_index(conflicts, struct ts_range, i)))
            ts_plan_cut(&agreed, g_array_index(conflicts, struct ts_range, i));
    struct ts_frame_plan own = {0};
    if (first && !repair->confirmed) {
        own = repair->plan;
        repair->plan = (struct ts_frame_plan){0};
        g_clear_pointer(&repair->exidx, g_array_unref);
        repair->exidx =
            first->visited_exidx && !conflicts->len ? g_array_copy(first->visited_exidx) : NULL;
        for (unsigned i = 0; repair->exidx && i < repair->exidx->len; i++)
            g_array_index(repair->exidx, struct ts_exidx_directive, i).address = repair->end;
    }
    repair->proved |= agreed.rows->len > 0;
    ts_plan_merge(&repair->plan, &agreed, repair->function->body, NULL);
    if (own.rows && repair->is_by_returns)
        ts_plan_merge(&repair->plan, &own, repair->function->body, NULL);
    ts_plan_deinit(&own);
    ts_plan_deinit(&agreed);
}

struct fde_span {
    struct ts_range range;
    struct ts_frame_plan *plan;
};

/* Linkers refuse FDEs that overlap. Where one function lies inside another, the inner one's stays.
 */
static void separate_plans(const GPtrArray *repairs)
{
    g_autoptr(GArray) spans = g_array_new(FALSE, FALSE, sizeof(struct fde_span));
    for (unsigned i = 0; i < repairs->len; i++) {
        struct ts_frame_plan *plan = &((struct ts_repair *)repairs->pdata[i])->plan;
        for (size_t first = 0, end; plan->rows && first < plan->rows->len; first = end) {
            end = ts_plan_fde_end(plan, first);
            struct fde_span span = {
                {ts_plan_row(plan, first)->range.start, ts_plan_row(plan, end - 1)->range.end},
                plan};
            g_array_append_val(spans, span);
        }
    }
    ts_sort_array(spans);
    const struct fde_span *all = (const void *)spans->data;
    for (unsigned i = 0; i < spans->len; i++)
        for (unsigned j = i + 1; j < spans->len && all[j].range.start < all[i].range.end; j++)
            ts_plan_cut(all[i].plan, all[j].range);
}

GPtrArray *ts_repairs_find(struct ts_subject *subject, bool plans_all)
{
    struct repair_finder finder = {plans_all, g_ptr_array_new_with_free_func(free_repair)};
    /* The first to run some nameless code may not run all of it. */
    subject->shares_adopted = true;
    ts_subject_visit(subject, &(struct ts_visitor){&finder, examine, .take = take_repair});
    subject->shares_adopted = false;
    g_ptr_array_sort(finder.repairs, compare_entries);
    g_autofree GPtrArray **visitors = find_visitors(finder.repairs);
    for (unsigned i = 0; i < finder.repairs->len; i++) {
        g_autoptr(GPtrArray) of_this = visitors[i];
        if (of_this)
            take_visitors_rows(finder.repairs->pdata[i], of_this);
    }
    separate_plans(finder.repairs);
    return finder.repairs;
}

uint64_t ts_repairs_held_registers(const GPtrArray *repairs)
{
    uint64_t held = 0;
    for (unsigned i = 0; i < repairs->len; i++)
        held |= ((const struct ts_repair *)repairs->pdata[i])->plan.held_registers;
    return held;
}

static bool meets_fixed_fde(const struct ts_repair *repair, const struct ts_old_fde *fdes,
                            size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fdes[i].is_fixed && ts_plan_overlaps(&repair->plan, fdes[i].range))
            return true;
    return false;
}

GPtrArray *ts_repairs_replace(GPtrArray *repairs, struct ts_old_fde *fdes, size_t count)
{
    GPtrArray *blocked = g_ptr_array_new();
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    for (unsigned i = 0; i < repairs->len; i++) {
        struct ts_repair *repair = repairs->pdata[i];
        if (!repair->needs_cfi || !repair->proved)
            continue;
        repair->needs_cfi = !meets_fixed_fde(repair, fdes, count);
        g_ptr_array_add(repair->needs_cfi ? pending : blocked, repair);
    }
    while (pending->len) {
        const struct ts_repair *repair = g_ptr_array_steal_index(pending, pending->len - 1);
        for (struct ts_old_fde *fde = fdes; fde && fde < fdes + count; fde++) {
            if (fde->is_replaced || !ts_plan_overlaps(&repair->plan, fde->range))
                continue;
            fde->is_replaced = true;
            for (unsigned i = 0; i < repairs->len; i++) {
                struct ts_repair *other = repairs->pdata[i];
                if (!other->needs_cfi && ts_plan_overlaps(&other->plan, fde->range) &&
                    !meets_fixed_fde(other, fdes, count)) {
                    other->needs_cfi = true;
                    g_ptr_array_add(pending, other);
                }
            }
        }
    }
    return blocked;
}

bool ts_repairs_has_exidx(const GPtrArray *repairs, size_t index, const struct ts_image *image)
{
    const struct ts_repair *repair = repairs->pdata[index];
    uint64_t entry = repair->function->entry.address;
    struct ts_code_range section;
    size_t found;
    if (!ts_exidx_find(image, repair->function->body.end - 1, &found) ||
        !ts_image_code_range(image, entry, &section))
        return false;
    uint64_t free_from = index ? ((const struct ts_repair *)repairs->pdata[index - 1])->end : 0;
    struct ts_exidx_entry covering = ts_exidx_entry(image, found);
    /* An entry with a personality routine knows which calls it is for. */
    return covering.range.start >= section.start &&
           (covering.range.start >= MIN(free_from, entry) || covering.exception_table);
}

void ts_repair_perf_notes(const struct ts_repair *repair, const struct ts_abi *abi,
                          void (*note)(void *context, uint64_t address, const char *text),
                          void *context)
{
    if (repair->too_deep)
        note(context, repair->too_deep,
             "its frame is larger than the 8192 bytes of stack that perf copies; "
             "use --call-graph dwarf,65528, which is the most that it can");
    if (repair->below_sp)
        note(context, repair->below_sp,
             "what leads to the caller is saved below the stack pointer, which perf does not copy");
    if (!repair->in_scratch)
        return;
    g_autofree char *text = g_strdup_printf(
        "the return address stays in %s across this call; gdb follows that, but perf "
        "does not with frame pointers, nor where its unwinder drops scratch registers",
        abi->register_names[repair->scratch_register]);
    note(context, repair->in_scratch, text);
}
