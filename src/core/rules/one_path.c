#include "core/rules/one_path.h"

#include "core/flow/entry_flow.h"
#include "core/image/tables.h"
#include "core/isa/skim.h"
#include "core/rules/walked.h"
#include "core/values/derive.h"

enum { LARGE_FUNCTION = 512, BYTES_FOR_A_NODE = 2, NODES_FOR_A_SEARCH = 8 };

/* A table that saves a scratch register is that of a throw, which overwrites its own frame. */
static bool is_plain(const struct ts_abi *abi, const struct ts_rule *claim)
{
    uint64_t usual = abi->preserved | TS_BIT(abi->sp), saved = 0;
    if (ts_has_link_register(abi))
        usual |= TS_BIT(abi->link);
    for (unsigned i = 0; i < claim->saved_count; i++) {
        if (!ts_expression_is_in_frame(&claim->saved[i]) ||
            claim->saved[i].target >= TS_MAX_REGISTERS)
            return false;
        saved |= TS_BIT(claim->saved[i].target);
    }
    return claim->source == TS_FROM_CFI && claim->kind == TS_RULE_CALLED &&
           !((saved | ts_rule_inputs(claim)) & ~usual);
}

/* Tables go on naming a slot after it is popped, when a copy of the stack no longer has it. */
static void copy_without_popped(const struct ts_abi *abi, const struct ts_rule_buffer *table,
                                struct ts_rule_buffer *out)
{
    const struct ts_expression *cfa = &table->rule.cfa;
    out->rule = table->rule;
    out->rule.source = TS_FROM_ENTRY;
    out->rule.saved = out->saved;
    out->rule.saved_count = 0;
    out->row = table->row;
    for (const struct ts_expression *slot = table->saved;
         slot < table->saved + table->rule.saved_count; slot++) {
        if (cfa->base == abi->sp && (int64_t)cfa->offsets[0] + slot->offsets[0] < 0)
            out->rule.same |= TS_BIT(slot->target);
        else
            ts_rule_save(out, slot->target, *slot);
    }
}

static bool holds(struct ts_machine *machine, const struct ts_state *state,
                  const struct ts_rule *claim)
{
    const struct ts_abi *abi = machine->abi;
    struct ts_value cfa = ts_plus(&machine->terms, ts_initial(abi->sp), ts_abi_pushed_by_call(abi));
    uint64_t found = claim->same & ts_state_unchanged(machine, state);
    for (const struct ts_expression *where = claim->saved;
         where < claim->saved + claim->saved_count; where++)
        if (ts_same(ts_evaluate(machine, state, where, cfa), ts_initial(where->target)))
            found |= TS_BIT(where->target);
    uint64_t wanted = abi->preserved & ~TS_BIT(abi->sp);
    if (machine->pinned != TS_NO_REGISTER)
        wanted &= ~TS_BIT(machine->pinned);
    return !(wanted & ~found) && !state->facts.cloned &&
           ts_same(ts_evaluate(machine, state, &claim->cfa, cfa), cfa) &&
           ts_same(ts_evaluate(machine, state, &claim->return_address, cfa),
                   machine->return_address);
}

/* Returns how many instructions it looked at, or 0 if the claim does not hold. */
static uint32_t search(struct ts_code *code, const struct ts_function *function, uint64_t address,
                       const struct ts_rule *claim, uint32_t node_limit)
{
    size_t mark = code->scratch->used;
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    struct ts_flow *flow = ts_flow_create(code, &request, false, node_limit);
    const struct ts_state *state = flow ? ts_flow_seek(flow, address) : NULL;
    uint32_t count = state && holds(&flow->machine, state, claim) ? flow->nodes.count : 0;
    code->scratch->used = mark;
    return count;
}

/* A walk finds the same frame as this does, so it may take over once it would be cheaper. */
static bool holds_on_a_path(struct ts_code *code, const struct ts_function *function,
                            uint64_t address, const struct ts_rule *claim)
{
    uint64_t key = ts_place_key(function->entry), spent = ts_map_get(&code->searched, key);
    uint64_t allowed = (function->body.end - function->body.start) / BYTES_FOR_A_NODE;
    if (spent >= allowed || allowed > TS_MAX_FUNCTION_INSTRUCTIONS ||
        ts_walked_already(code, function))
        return false;
    uint32_t count = search(code, function, address, claim, (uint32_t)(allowed - spent));
    return count &&
           ts_map_put(&code->searched, code->cache, key, spent + count + NODES_FOR_A_SEARCH);
}

/* Whether nothing in a row but its last instruction changes a register that its rule rests on.
 * A return shows that part of the row has no frame, whatever the table says. */
static bool is_steady(struct ts_code *code, const struct ts_rule_buffer *claim)
{
    const struct ts_abi *abi = code->image->abi;
    struct ts_table bytes = ts_image_bytes_from(code->image, claim->row.start);
    struct ts_instruction *instruction = ts_arena_take(code->scratch, 1, sizeof *instruction);
    ts_skimmer *skim = abi->skim;
    uint64_t guarded = ts_rule_inputs(&claim->rule) | claim->rule.same, changed = 0;
    if (!instruction || abi->has_modes || abi->callee_may_pop)
        return false;
    if (abi->has_descriptors || abi->entry_pointer != TS_NO_REGISTER)
        guarded &= ~TS_BIT(abi->table_pointer);
    for (uint64_t offset = 0; offset < claim->row.end - claim->row.start;) {
        struct ts_skimmed skimmed;
        uint64_t address = claim->row.start + offset;
        if (changed)
            return false;
        if (skim && offset + TS_SKIM_ROOM <= bytes.size &&
            skim(bytes.bytes + offset, address, &skimmed) && !skimmed.pushed &&
            !(skimmed.named & guarded)) {
            offset += skimmed.length;
            continue;
        }
        if (!ts_image_decode(code->image, (struct ts_place){address, 0}, instruction) ||
            instruction->transfer == TS_TRANSFER_RETURN)
            return false;
        changed = ts_registers_written(instruction) & guarded;
        if (ts_is_call(instruction) && instruction->destination != address + instruction->length)
            changed &= ~TS_BIT(abi->sp);
        offset += instruction->length;
    }
    return true;
}

/* Whether the table has this very rule at the end of the prologue, where the code bears it out. */
static bool prologue_leads_to(struct ts_code *code, const struct ts_function *function,
                              const struct ts_rule *claim)
{
    enum { PROLOGUE_ROWS = 16, PROLOGUE_NODES = 256 };
    struct ts_rule_buffer *row = ts_arena_take(code->scratch, 1, sizeof *row);
    uint64_t address = function->entry.address, hash = ts_rule_hash(claim);
    for (unsigned i = 0;
         row && i < PROLOGUE_ROWS && ts_range_holds(function->body, address) &&
         ts_tables_rule(code->tables, address, row) && row->rule.source == TS_FROM_CFI;
         i++, address = row->row.end)
        if (ts_rule_hash(&row->rule) == hash)
            return search(code, function, address, claim, PROLOGUE_NODES);
    return false;
}

enum verdict { NOT_ASKED, YES, NO };

static bool remember(struct ts_code *code, uint64_t key, bool answer)
{
    return ts_note(code, TS_LEARNT_ROW, key, answer ? YES : NO) && answer;
}

/* A function's body has a row after each early return, all with the rule that its prologue leads
 * to. But a table that forgets to go back to that rule is left with the entry's, which saves
 * nothing. The answer depends on the row alone, never on what else has been asked. */
static bool is_body_row(struct ts_code *code, const struct ts_function *function,
                        const struct ts_rule_buffer *table)
{
    enum verdict row = ts_recall(code, TS_LEARNT_ROW, table->row.start);
    if (row != NOT_ASKED || !table->rule.saved_count)
        return row == YES;
    uint64_t rule_key = ts_hash(ts_rule_hash(&table->rule), function->entry.address);
    enum verdict rule = ts_recall(code, TS_LEARNT_ROW, rule_key);
    bool is_bodys = rule == NOT_ASKED
                        ? remember(code, rule_key, prologue_leads_to(code, function, &table->rule))
                        : rule == YES;
    return remember(code, table->row.start, is_bodys && is_steady(code, table));
}

bool ts_one_path_rule(struct ts_code *code, const struct ts_function *function, struct ts_pc pc,
                      const struct ts_rule_buffer *table, struct ts_rule_buffer *out)
{
    /* Functions that switch stacks or make threads need a walk to show it, and are all small. That
     * cannot matter to a call that is made with the frame in place. */
    bool is_large = function->body.end - function->body.start >= LARGE_FUNCTION;
    bool starts_program = function->entry.address - code->image->entry.address < TS_ENTRY_CODE_SIZE;
    if (!function->certain || code->only_site || !(is_large || (pc.is_return && !starts_program)) ||
        !is_plain(code->image->abi, &table->rule) ||
        (pc.is_return && !table->rule.return_address.loads))
        return false;
    size_t mark = code->scratch->used;
    copy_without_popped(code->image->abi, table, out);
    bool confirmed = (is_large && out->rule.saved_count == table->rule.saved_count &&
                      is_body_row(code, function, table)) ||
                     holds_on_a_path(code, function, ts_pc_inside(pc), &out->rule);
    code->scratch->used = mark;
    return confirmed;
}
