#include "core/rules/one_path.h"

#include "core/flow/entry_flow.h"
#include "core/isa/skim.h"
#include "core/rules/walked.h"
#include "core/values/derive.h"

/* Functions that switch stacks or make threads need a walk to show it, and are all smaller. */
enum { SMALLEST_FUNCTION = 512, BYTES_FOR_A_NODE = 2, NODES_FOR_A_SEARCH = 8 };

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

static bool holds_on_a_path(struct ts_code *code, const struct ts_function *function,
                            uint64_t address, const struct ts_rule *claim)
{
    uint64_t key = ts_place_key(function->entry), spent = ts_map_get(&code->searched, key);
    uint64_t allowed = (function->body.end - function->body.start) / BYTES_FOR_A_NODE;
    if (spent >= allowed || allowed > TS_MAX_FUNCTION_INSTRUCTIONS)
        return false;
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    struct ts_flow *flow = ts_flow_create(code, &request, false, (uint32_t)(allowed - spent));
    const struct ts_state *state = flow ? ts_flow_seek(flow, address) : NULL;
    return state && holds(&flow->machine, state, claim) &&
           ts_map_put(&code->searched, code->cache, key,
                      spent + flow->nodes.count + NODES_FOR_A_SEARCH);
}

/* Whether nothing in a row but its last instruction changes a register that its rule rests on. */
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
        if (!ts_image_decode(code->image, (struct ts_place){address, 0}, instruction))
            return false;
        changed = ts_registers_written(instruction) & guarded;
        if (ts_is_call(instruction) ? instruction->destination != address + instruction->length
                                    : instruction->transfer == TS_TRANSFER_RETURN)
            changed &= ~TS_BIT(abi->sp);
        offset += instruction->length;
    }
    return true;
}

enum standing { UNSEEN, HOLDS_SOMEWHERE, HOLDS_THROUGHOUT, UNSTEADY };

/* A function's body has a row after each early return, all with one rule. But a table that forgets
 * to go back to that rule is left with the entry's, so that one is sought out in every row. */
static bool confirm(struct ts_code *code, const struct ts_function *function, uint64_t address,
                    const struct ts_rule_buffer *claim)
{
    uint64_t rule_key = ts_hash(ts_rule_hash(&claim->rule), function->entry.address);
    uintptr_t known = ts_recall(code, TS_LEARNT_ROW, claim->row.start), row = known;
    if (known == HOLDS_SOMEWHERE ||
        (known == UNSEEN && claim->rule.saved_count && ts_recall(code, TS_LEARNT_ROW, rule_key)))
        row = is_steady(code, claim) ? HOLDS_THROUGHOUT : UNSTEADY;
    else if (known == UNSEEN)
        row = HOLDS_SOMEWHERE;
    if (row != HOLDS_THROUGHOUT && !(holds_on_a_path(code, function, address, &claim->rule) &&
                                     ts_note(code, TS_LEARNT_ROW, rule_key, HOLDS_SOMEWHERE)))
        return false;
    return row == known || ts_note(code, TS_LEARNT_ROW, claim->row.start, row);
}

bool ts_one_path_rule(struct ts_code *code, const struct ts_function *function, struct ts_pc pc,
                      const struct ts_rule_buffer *table, struct ts_rule_buffer *out)
{
    if (function->body.end - function->body.start < SMALLEST_FUNCTION || !function->certain ||
        !is_plain(code->image->abi, &table->rule) ||
        (pc.is_return && !table->rule.return_address.loads) || code->only_site ||
        ts_walked_already(code, function))
        return false;
    size_t mark = code->scratch->used;
    copy_without_popped(code->image->abi, table, out);
    bool confirmed = confirm(code, function, ts_pc_inside(pc), out);
    code->scratch->used = mark;
    return confirmed;
}
