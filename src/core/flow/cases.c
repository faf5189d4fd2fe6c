#include "core/flow/cases.h"

#include "core/flow/joins.h"
#include "core/flow/jump_tables.h"
#include "core/image/tables.h"

enum {
    LIKELY_SIZE = 1 << 16,   /* How far code of unknown extent is taken to reach... */
    LIKELY_BEFORE = 1 << 12, /* ...and to reach back. */
    MAX_SWEEP = 1 << 18,
    MAX_STRAYS = 8, /* Entries in a row that may lead to a part that we do not know. */
};

/* The part that holds `address`, if that is the function's body or has a table entry. Otherwise
 * empty. */
static struct ts_range known_part(const struct ts_flow *flow, uint64_t address)
{
    struct ts_table_entry entry;
    if (ts_range_holds(flow->request.bounds, address))
        return flow->request.bounds;
    return flow->code->tables && ts_tables_entry(flow->code->tables, address, &entry) &&
                   entry.source == TS_FROM_CFI
               ? entry.range
               : (struct ts_range){0};
}

bool ts_flow_is_likely_case(const struct ts_flow *flow, const struct ts_flow_node *jump,
                            uint64_t address)
{
    uint64_t entry = flow->request.entry.address, at = jump->step.address;
    struct ts_range part = known_part(flow, at);
    if (!part.end) {
        part = (struct ts_range){at - (at < LIKELY_BEFORE ? at : LIKELY_BEFORE), at + LIKELY_SIZE};
        if (at - entry < LIKELY_SIZE && !flow->mid_function)
            part.start = entry;
    }
    return (ts_range_holds(part, address) || ts_range_holds(flow->request.bounds, address)) &&
           !ts_flow_is_entry(flow, address);
}

/* Where instructions differ in length, few false entries lead to the start of one. */
static bool is_inside_instruction(struct ts_flow *flow, uint64_t address)
{
    struct ts_arena *arena = flow->code->scratch;
    struct ts_range part = known_part(flow, address);
    if (flow->machine.abi->instruction_alignment > 1 || !part.end ||
        address - part.start > MAX_SWEEP)
        return false;
    uint64_t at = part.start + ts_map_get(&flow->swept_to, part.start);
    while (at <= address &&
           ts_image_decode(flow->code->image, (struct ts_place){at, 0}, &flow->buffer) &&
           ts_map_put(&flow->swept, arena, at, true))
        at += flow->buffer.length;
    if (at > part.start)
        ts_map_put(&flow->swept_to, arena, part.start, at - part.start);
    return at > address && !ts_map_get(&flow->swept, address);
}

enum entry_kind { CASE, STRAY, PAST_THE_END };

static enum entry_kind judge_proved(const struct ts_flow *flow, struct ts_place to)
{
    return ts_flow_is_code(flow, to.address) && (to.address == flow->request.entry.address ||
                                                 !ts_flow_is_entry(flow, to.address))
               ? CASE
               : STRAY;
}

static enum entry_kind judge_unproved(struct ts_flow *flow, const struct ts_flow_node *jump,
                                      const struct ts_jump_table *table, bool is_first,
                                      struct ts_place to)
{
    const struct ts_flow_node *known = (void *)ts_map_get(&flow->by_place, ts_place_key(to));
    bool was_read = !is_first && table->entry_size;
    if ((was_read && ts_map_get(&flow->data, table->entry_address)) ||
        (known && known->is_no_case) || !ts_flow_is_code(flow, to.address) ||
        ts_flow_is_entry(flow, to.address))
        return PAST_THE_END;
    if (!ts_flow_is_likely_case(flow, jump, to.address))
        return table->entry_size >= sizeof(uint32_t) ? STRAY : PAST_THE_END;
    return was_read && !known && is_inside_instruction(flow, to.address) ? PAST_THE_END : CASE;
}

static bool is_worth_following(const struct ts_flow *flow, const struct ts_jump_table *table,
                               bool frameless)
{
    if (table->proved || (table->of_pointers && flow->request.bounds.end))
        return true;
    /* The return analysis has no frame to check a doubtful entry against. And pointers with no
     * frame and no extent to go by are more likely `return handlers[i]()`. */
    return !flow->mid_function && !(table->of_pointers && frameless);
}

/* An interpreter jumps through one table of labels from hundreds of places. Most of those have
 * nothing to tell its cases that another has not told them already. */
static bool adds_nothing(struct ts_flow *flow, const struct ts_flow_node *jump,
                         const struct ts_state *state, uint64_t table)
{
    struct ts_dispatch *dispatch = &flow->dispatch;
    struct ts_machine *machine = &flow->machine;
    if (dispatch->table.address != table ||
        dispatch->part != known_part(flow, jump->step.address).start || state->facts.just_called ||
        !ts_same(ts_state_sp(machine, state), ts_state_sp(machine, dispatch->state))) {
        dispatch->table.address = 0;
        return false;
    }
    return flow->observer || !ts_state_merge(machine, dispatch->state, state, 0, true);
}

static void remember_dispatch(struct ts_flow *flow, const struct ts_flow_node *jump,
                              const struct ts_state *state, struct ts_reference table)
{
    struct ts_dispatch *dispatch = &flow->dispatch;
    uint64_t part = known_part(flow, jump->step.address).start;
    if (!dispatch->table.address && part && !state->facts.just_called &&
        (dispatch->state = ts_state_save(&flow->machine, state, dispatch->state)))
        *dispatch = (struct ts_dispatch){table, part, dispatch->state};
}

static void note_table(struct ts_flow *flow, struct ts_flow_node *jump,
                       const struct ts_jump_table *table, struct ts_reference reference)
{
    if (table->entry_size) {
        flow->machine.accessed.address = 0;
        ts_flow_refer(flow, jump, reference);
    }
    jump->step.kind = TS_STEP_TABLE_JUMP;
    jump->step.flags |= table->proved ? 0 : TS_STEP_UNBOUNDED;
}

bool ts_flow_through_table(struct ts_flow *flow, struct ts_flow_node *jump,
                           const struct ts_state *state, struct ts_value destination,
                           bool frameless)
{
    struct ts_jump_table table;
    if (!ts_jump_table_open(&flow->machine.terms, destination, &table) ||
        !is_worth_following(flow, &table, frameless))
        return false;
    struct ts_reference reference = {.kind = TS_REFERENCE_TABLE};
    uint64_t pointer, first_case = UINT64_MAX;
    uint32_t followed = 0, strays_in_a_row = 0;
    bool calls_others = false;
    jump->guesses_cases = !table.proved;
    bool is_dispatch = table.of_pointers && !table.proved &&
                       ts_jump_table_entry(&table, 0, &pointer) && table.entry_address;
    if (is_dispatch && adds_nothing(flow, jump, state, table.entry_address)) {
        note_table(flow, jump, &table, flow->dispatch.table);
        return true;
    }
    for (uint32_t i = 0; i < table.limit && ts_jump_table_entry(&table, i, &pointer); i++) {
        struct ts_place to = ts_flow_pointed_place(flow, jump, pointer);
        /* clang points the cases that cannot happen just past the function. */
        enum entry_kind kind = to.address == flow->request.bounds.end && !table.of_pointers ? CASE
                               : table.proved ? judge_proved(flow, to)
                                              : judge_unproved(flow, jump, &table, !i, to);
        if (!i)
            reference.address = table.entry_address;
        strays_in_a_row = kind == STRAY ? strays_in_a_row + 1 : 0;
        /* A table among the code ends where its first case begins. */
        if (kind == PAST_THE_END || (i && table.entry_size && table.entry_address >= first_case) ||
            (strays_in_a_row > MAX_STRAYS && !table.proved && !table.of_pointers))
            break;
        if (kind == STRAY) {
            calls_others |= table.proved && frameless && ts_flow_is_code(flow, to.address);
            continue;
        }
        if (to.address > reference.address && to.address < first_case)
            first_case = to.address;
        reference.size = (uint32_t)(table.entry_address + table.entry_size - reference.address);
        if (to.address != flow->request.bounds.end)
            ts_flow_edge(flow, jump, state, to);
        flow->runs++;
        followed++;
    }
    if (!followed)
        return false;
    if (is_dispatch)
        remember_dispatch(flow, jump, state, reference);
    note_table(flow, jump, &table, reference);
    return !calls_others;
}
