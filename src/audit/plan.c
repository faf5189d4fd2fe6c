#include "audit/plan.h"

#include "audit/rule_text.h"
#include "audit/spilled_adjustment.h"
#include "base/sort.h"
#include "core/base/sort.h"
#include "core/flow/passes.h"
#include "core/isa/operations.h"

/* The analysis says that a register is in its slot only once the function has changed it. People
 * say so from the store on, which also holds while a helper changes it. */
struct slot_finder {
    const struct ts_body *body;
    const struct ts_rule **rules; /* One for each step. */
    GPtrArray *buffers;
    uint64_t written;
    uint64_t reloaded; /* The registers that the function loads: their slots are saves. */
    const struct ts_rule *original, *made;
};

static void find_written(struct slot_finder *finder)
{
    const struct ts_flow *flow = finder->body->flow;
    for (uint32_t i = 0; i < flow->nodes.count; i++) {
        const struct ts_instruction *instruction = flow->nodes.items[i]->instruction;
        if (!flow->nodes.items[i]->visit.leader || !instruction)
            continue;
        finder->written |= ts_registers_written(instruction);
        TS_EACH_OP (op, instruction)
            if (op->kind == TS_OP_LOAD && op->target < TS_MAX_REGISTERS)
                finder->reloaded |= TS_BIT(op->target);
    }
}

/* The oldest slot in the frame that has the caller's value of `reg`. */
static bool find_slot(const struct ts_machine *machine, const struct ts_state *state,
                      const struct ts_step *step, unsigned reg, struct ts_expression *out)
{
    for (const struct ts_slot *slot = state->slots; slot < state->slots + state->slot_count;
         slot++) {
        bool is_live = step->depth == TS_DEPTH_UNKNOWN || slot->offset >= -step->depth;
        if (ts_same(slot->value, ts_initial(reg)) && is_live && slot->offset < 0 &&
            ts_is_in_first_frame(machine, (struct ts_value){.term = slot->term})) {
            *out = ts_expression_load(TS_CFA,
                                      slot->offset - (int32_t)ts_abi_pushed_by_call(machine->abi));
            return true;
        }
    }
    return false;
}

static const struct ts_rule *with_slots(struct slot_finder *finder, const struct ts_state *state,
                                        const struct ts_step *step)
{
    const struct ts_machine *machine = &finder->body->flow->machine;
    const struct ts_rule *rule = step->rule;
    struct ts_rule_buffer *buffer = g_new(struct ts_rule_buffer, 1);
    g_ptr_array_add(finder->buffers, buffer);
    buffer->rule = *rule;
    buffer->rule.saved = buffer->saved;
    buffer->rule.saved_count = 0;
    uint64_t candidates = machine->abi->preserved & finder->reloaded & rule->same;
    for (unsigned reg = 0; reg < machine->abi->register_count; reg++) {
        struct ts_expression where = ts_rule_register(rule, reg);
        if (candidates & TS_BIT(reg) && find_slot(machine, state, step, reg, &where))
            buffer->rule.same &= ~TS_BIT(reg);
        if (!(buffer->rule.same & TS_BIT(reg)) && where.base != TS_NO_REGISTER)
            ts_rule_save(buffer, reg, where);
    }
    return &buffer->rule;
}

static void add_slots(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct slot_finder *finder = context;
    const struct ts_body *body = finder->body;
    struct ts_machine *machine = &body->flow->machine;
    size_t index = ts_body_find(body, node->step.address);
    if (index == SIZE_MAX || !finder->rules[index] || !node->step.rule)
        return;
    if (machine->frame_changed || finder->original != node->step.rule)
        finder->made = with_slots(finder, state, &node->step);
    finder->original = node->step.rule;
    machine->watched = TS_BIT(machine->abi->sp);
    machine->frame_changed = false;
    finder->rules[index] = finder->made;
}

/* Code that only a lost jump reaches is as at that jump, for as long as its frame is. */
static const struct ts_saved_state *
state_for(const struct ts_saves *saves, const struct ts_step *step, const struct ts_step *lost_jump)
{
    const struct ts_saved_state *state = ts_saves_at(saves, step->address);
    if (state || !lost_jump || !step->rule || !lost_jump->rule ||
        !ts_expression_equal(&lost_jump->rule->cfa, &step->rule->cfa))
        return state;
    return ts_saves_at(saves, lost_jump->address);
}

static bool rules_agree(const struct ts_abi *abi, const struct ts_rule *a, const struct ts_rule *b)
{
    if (!ts_rules_find_same_caller(a, b))
        return false;
    TS_EACH_BIT (reg, abi->preserved & ~(a->same & b->same)) {
        struct ts_expression here = ts_rule_register(a, reg), there = ts_rule_register(b, reg);
        if (!ts_expression_equal(&here, &there))
            return false;
    }
    return true;
}

static bool rows_agree(const struct ts_abi *abi, const struct ts_plan_row *a,
                       const struct ts_plan_row *b)
{
    return a->is_signed == b->is_signed && a->vectors.saved == b->vectors.saved &&
           ts_common_slots(&a->vectors, &b->vectors) == a->vectors.saved &&
           rules_agree(abi, &a->rule, &b->rule);
}

/* Whether only padding and data lie between a step and the one before it. */
static bool follows_on(const struct ts_body *body, const struct ts_step *step)
{
    struct ts_function holder;
    return ts_step_end(step - 1) == step->address ||
           (!body->incomplete && ts_function_at(&body->subject->code, step->address, &holder) &&
            ts_range_holds(holder.part, step[-1].address));
}

static void append_row(GArray *rows, struct ts_plan_row row)
{
    row.rule.saved = g_memdup2(row.rule.saved, row.rule.saved_count * sizeof *row.rule.saved);
    g_array_append_val(rows, row);
}

static void clear_row(void *row)
{
    g_free((void *)((struct ts_plan_row *)row)->rule.saved);
}

static GArray *create_rows(void)
{
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(struct ts_plan_row));
    g_array_set_clear_func(rows, clear_row);
    return rows;
}

static void add_rows(struct ts_frame_plan *plan, const struct ts_saves *saves,
                     const struct ts_rule *const *rules)
{
    const struct ts_body *body = saves->body;
    const struct ts_step *lost_jump = NULL;
    for (size_t i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        if (!rules[i])
            continue;
        const struct ts_saved_state *state = state_for(saves, step, lost_jump);
        lost_jump =
            step->kind == TS_STEP_LOST_JUMP && step->depth != TS_DEPTH_UNKNOWN ? step : lost_jump;
        struct ts_plan_row row = {{step->address, ts_step_end(step)},
                                  i && rules[i - 1] && follows_on(body, step),
                                  state && state->is_signed,
                                  *rules[i],
                                  state ? state->vectors : (struct ts_vector_slots){0}};
        struct ts_plan_row *last =
            plan->rows->len ? &g_array_index(plan->rows, struct ts_plan_row, plan->rows->len - 1)
                            : NULL;
        /* Instructions may overlap: `je 1f; lock; 1: inc`. */
        if (last && (last->range.end > step->address ||
                     (row.continues && rows_agree(body->subject->abi, last, &row))))
            last->range.end = MAX(last->range.end, row.range.end);
        else
            append_row(plan->rows, row);
    }
}

static uint64_t held_across(const struct ts_abi *abi, const struct ts_step *call)
{
    uint64_t held =
        ts_expression_inputs(&call->rule->cfa) | ts_expression_inputs(&call->rule->return_address);
    return held & ~(abi->preserved | TS_BIT(abi->sp) |
                    (ts_has_link_register(abi) ? TS_BIT(abi->link) : 0));
}

/* An epilogue may lose the entry's sp just before it gets it back. The return analysis knows. */
static void add_epilogues(const struct ts_body *body, const struct ts_rule **rules)
{
    enum { LONGEST_EPILOGUE = 8 };
    for (size_t i = body->steps->len, left = 0; i--; left -= left > 0) {
        const struct ts_step *step = ts_body_step(body, i);
        left =
            step->kind == TS_STEP_RETURN || step->kind == TS_STEP_SWITCH ? LONGEST_EPILOGUE : left;
        if (left && !rules[i] && !step->rule)
            rules[i] =
                ts_rule_from_code(body->subject, (struct ts_place){step->address, step->mode});
        if (rules[i] && rules[i]->kind != TS_RULE_CALLED)
            rules[i] = NULL;
    }
}

void ts_plan_init(struct ts_frame_plan *plan, const struct ts_saves *saves)
{
    const struct ts_body *body = saves->body;
    *plan =
        (struct ts_frame_plan){.rows = create_rows(), .uses_second_key = saves->uses_second_key};
    g_autofree const struct ts_rule **rules = g_new0(const struct ts_rule *, body->steps->len);
    for (size_t i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        if (!step->rule || step->rule->kind != TS_RULE_CALLED || step->flags & TS_STEP_AFTER_CLONE)
            continue;
        rules[i] = step->rule;
        if (step->kind == TS_STEP_CALL)
            plan->held_registers |= held_across(body->subject->abi, step);
    }
    g_autoptr(GPtrArray) buffers = g_ptr_array_new_with_free_func(g_free);
    struct slot_finder finder = {body, rules, .buffers = buffers};
    if (body->proved) {
        find_written(&finder);
        ts_flow_replay(body->flow, &(struct ts_observer){.context = &finder, .before = add_slots});
        if (body->walk.dynamic_frame)
            ts_find_spilled_adjustments(body, rules, buffers);
        add_epilogues(body, rules);
    }
    plan->changed_registers = body->proved ? finder.written : UINT64_MAX;
    add_rows(plan, saves, rules);
}

void ts_plan_deinit(struct ts_frame_plan *plan)
{
    g_clear_pointer(&plan->rows, g_array_unref);
}

/* The last row that starts at or before `address`, or NULL. */
static const struct ts_plan_row *row_up_to(const struct ts_frame_plan *plan, uint64_t address)
{
    size_t count = plan->rows ? ts_count_up_to(plan->rows->data, plan->rows->len,
                                               sizeof(struct ts_plan_row), address)
                              : 0;
    return count ? ts_plan_row(plan, count - 1) : NULL;
}

const struct ts_plan_row *ts_plan_row_at(const struct ts_frame_plan *plan, uint64_t address)
{
    const struct ts_plan_row *row = row_up_to(plan, address);
    return row && ts_range_holds(row->range, address) ? row : NULL;
}

size_t ts_plan_fde_end(const struct ts_frame_plan *plan, size_t first)
{
    while (++first < plan->rows->len && ts_plan_row(plan, first)->continues) {}
    return first;
}

bool ts_plan_overlaps(const struct ts_frame_plan *plan, struct ts_range range)
{
    const struct ts_plan_row *row = range.start < range.end ? row_up_to(plan, range.end - 1) : NULL;
    return row && row->range.end > range.start;
}

void ts_plan_cut(struct ts_frame_plan *plan, struct ts_range range)
{
    GArray *rows = create_rows();
    bool is_past = false;
    for (size_t i = 0; i < plan->rows->len; i++) {
        struct ts_plan_row before = *ts_plan_row(plan, i), after = before;
        before.range.end = MIN(before.range.end, range.start);
        after.range.start = MAX(after.range.start, range.end);
        after.continues &= is_past;
        if (before.range.start < before.range.end)
            append_row(rows, before);
        if (after.range.start < after.range.end)
            append_row(rows, after);
        is_past |= after.range.start < after.range.end;
    }
    g_array_unref(plan->rows);
    plan->rows = rows;
}

/* Appends to `added` the parts of `row` that the plan has nothing for. */
static void add_missing_parts(const struct ts_frame_plan *plan, struct ts_plan_row row,
                              GArray *added, GArray *conflicts)
{
    const struct ts_plan_row *first = row_up_to(plan, row.range.start);
    for (size_t i = first ? (size_t)(first - ts_plan_row(plan, 0)) : 0;
         i < plan->rows->len && ts_plan_row(plan, i)->range.start < row.range.end; i++) {
        const struct ts_plan_row *known = ts_plan_row(plan, i);
        struct ts_range common = {MAX(known->range.start, row.range.start),
                                  MIN(known->range.end, row.range.end)};
        if (common.start >= common.end)
            continue;
        if (conflicts && !ts_rules_find_same_caller(&known->rule, &row.rule))
            g_array_append_val(conflicts, common);
        struct ts_plan_row before = row;
        before.range.end = common.start;
        if (before.range.start < before.range.end)
            append_row(added, before);
        row.range.start = common.end;
    }
    if (row.range.start < row.range.end)
        append_row(added, row);
}

void ts_plan_merge(struct ts_frame_plan *plan, const struct ts_frame_plan *other,
                   struct ts_range range, GArray *conflicts)
{
    g_autoptr(GArray) added = g_array_new(FALSE, FALSE, sizeof(struct ts_plan_row));
    plan->rows = plan->rows ? plan->rows : create_rows();
    for (size_t i = 0; i < other->rows->len; i++) {
        struct ts_plan_row row = *ts_plan_row(other, i);
        row.range =
            (struct ts_range){MAX(row.range.start, range.start), MIN(row.range.end, range.end)};
        if (row.range.start < row.range.end)
            add_missing_parts(plan, row, added, conflicts);
    }
    if (!added->len)
        return;
    g_array_append_vals(plan->rows, added->data, added->len);
    ts_sort_array(plan->rows);
    struct ts_plan_row *rows = (void *)plan->rows->data;
    for (size_t i = 0; i < plan->rows->len; i++)
        rows[i].continues = i &&
                            (rows[i].continues || rows[i - 1].range.end == rows[i].range.start) &&
                            (rows[i - 1].range.end == rows[i].range.start ||
                             !ts_plan_row_at(other, rows[i].range.start) ||
                             ts_plan_row_at(other, rows[i - 1].range.end - 1));
    plan->changed_registers |= other->changed_registers;
    plan->held_registers |= other->held_registers;
    plan->uses_second_key |= other->uses_second_key;
}
