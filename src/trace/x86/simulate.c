/* Puts probes among a block's instructions, with registers that those leave alone. */
#include "trace/x86/region.h"

/* Takes the two whose next use is furthest, unless those that it has will do. The first few have
 * the shortest encodings. */
static void take_registers(struct ts_region *region, const struct ts_x86_step *step,
                           const struct ts_x86_step *last)
{
    static const uint8_t order[] = {RSI, RDI, RCX, RDX, R8, R9, R10, RBX, RBP, 12, 13, 14, 15};
    if (region->probes.first)
        return;
    unsigned free = UINT16_MAX & ~(TS_BIT(RAX) | TS_BIT(RSP) | TS_BIT(R11)), chosen[2], count = 0;
    for (; step <= last && __builtin_popcount(free & ~step->instruction.registers) >= 2; step++)
        free &= ~step->instruction.registers;
    for (size_t i = 0; count < TS_COUNT(chosen); i++)
        if (free & TS_BIT(order[i]))
            chosen[count++] = order[i];
    ts_probes_take(&region->probes, chosen[0], chosen[1]);
}

static void probe(struct ts_region *region, const struct ts_x86_step *step,
                  const struct ts_x86_step *last)
{
    const struct ts_counted_block *block = ts_current_counts(region);
    if (step->starts_block && ts_simulates(region->space->request))
        ts_probe_costs(&region->probes, ts_block_instructions(&region->space->code, block),
                       block->count);
    ts_probe_memory(&region->probes, &step->instruction, last - step);
}

void ts_simulate_step(struct ts_region *region, const struct ts_x86_step *step,
                      const struct ts_x86_step *last)
{
    struct ts_probes *probes = &region->probes;
    const struct ts_x86_instruction *instruction = &step->instruction;
    bool retries = instruction->retries && region->space->request->simulates_branches;
    if (probes->first && instruction->registers & (TS_BIT(probes->first) | TS_BIT(probes->second)))
        ts_probes_give_back(probes);
    if (retries || ts_probes_access(probes, instruction))
        take_registers(region, step, last);
    else if (!step->starts_block && !ts_probes_fetch(probes, instruction))
        return;
    ts_probes_begin(probes, step->flags_live);
    probe(region, step, last);
    if (retries) {
        move_constant(assembler(region), probes->second, TS_NOT_TAKEN);
        ts_probe_branch(probes, instruction->address);
    }
    ts_probes_end(probes);
}

uint32_t ts_note_jump(const struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_code_table *code = &region->space->code;
    const struct ts_x86_instruction *instruction = &step->instruction;
    if (!region->space->request->counts_jumps)
        return 0;
    struct ts_code_module *module = ts_module_at(region->space, instruction->target, false);
    if (module != region->module)
        return 0;
    struct ts_traced_function to = ts_function_of_target(region->space, module, instruction->target,
                                                         region->function.id, false);
    if (to.enters && to.id != region->function.id) /* A tail call. */
        return 0;
    uint32_t executed = ts_current_counts(region)->cell;
    struct ts_counted_jump jump = {
        instruction->address,
        instruction->target,
        region->function.id,
        to.id,
        executed,
        instruction->form == TS_FORM_JUMP ? executed : ts_code_table_cells(code, sizeof(uint64_t))};
    g_array_append_val(code->jumps, jump);
    return jump.taken;
}

unsigned ts_simulate_branch_step(struct ts_region *region, const struct ts_x86_step *step)
{
    const struct ts_trace_request *request = region->space->request;
    struct ts_x86_emitter *a = assembler(region);
    struct ts_probes *probes = &region->probes;
    if (!request->simulates_branches && !request->counts_jumps) {
        ts_simulate_step(region, step, step);
        return step->instruction.condition;
    }
    take_registers(region, step, step);
    unsigned outcome = probes->second;
    uint32_t taken = ts_note_jump(region, step);
    emit_between_registers(a, OP_SET_IF | step->instruction.condition, BITS_8, 0, outcome);
    ts_probes_begin(probes, step->flags_live_after);
    probe(region, step, step);
    emit_between_registers(a, OP_NEGATE_BYTE, BITS_8, NEGATE, outcome);
    if (request->simulates_branches)
        ts_probe_branch(probes, step->instruction.address);
    if (taken) {
        emit_between_registers(a, OP_LOAD_SIGNED_BYTE, BITS_64, probes->first, outcome);
        emit(a, OP_SUBTRACT_FROM_MEMORY, BITS_64, probes->first, gs(TS_GS_COUNTERS + taken));
    }
    if (!step->flags_live_after)
        emit_between_registers(a, OP_TEST_BYTE, BITS_8, outcome, outcome);
    ts_probes_end(probes);
    return step->flags_live_after ? step->instruction.condition : IF_NOT_EQUAL;
}

void ts_simulate_outcome(struct ts_region *region, const struct ts_x86_step *step, bool taken)
{
    struct ts_probes *probes = &region->probes;
    uint32_t cell = taken ? ts_note_jump(region, step) : 0;
    if (cell)
        ts_emit_flagless_count(assembler(region), cell);
    if (!region->space->request->simulates_branches)
        return;
    take_registers(region, step, step);
    ts_probes_begin(probes, true);
    move_constant(assembler(region), probes->second, (uint8_t)(taken ? TS_TAKEN : TS_NOT_TAKEN));
    ts_probe_branch(probes, step->instruction.address);
    ts_probes_end(probes);
    ts_probes_give_back(probes);
}
