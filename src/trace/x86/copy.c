/* Starts blocks, and copies instructions into them. Marks say how to get the program's own state
 * back at each instruction. */
#include "trace/x86/region.h"

void ts_add_mark(struct ts_region *region, unsigned more_state)
{
    struct ts_x86_mark mark = {assembler(region)->at - region->block_code, region->done,
                               region->probes.first | region->probes.second << 4,
                               region->state | more_state};
    g_array_append_val(region->space->marks, mark);
}

uint32_t ts_begin_block(struct ts_region *region, struct ts_x86_step *first, unsigned count,
                        uint32_t cell)
{
    struct ts_x86_space *space = region->space;
    struct ts_counted_instruction instructions[TS_MAX_BLOCK_LENGTH];
    for (unsigned i = 0; i < count; i++)
        instructions[i] = ts_x86_costs(&first[i].instruction);
    struct ts_counted_block counted = {.address = first->instruction.address,
                                       .function = region->function.id,
                                       .cell = cell,
                                       .count = count,
                                       .before = first->before};
    struct ts_block block = {
        .address = counted.address,
        .code = space->assembler.at,
        .counted = ts_code_table_add_block(&space->code, counted, instructions),
        .first_mark = space->marks->len,
        .region = region->first_block,
        .follows_call = first->follows_call,
        .reads_flags =
            first->flags_live || !region->module->traced.file || region->module->changeable,
        .unmapped = region->module == &space->nowhere,
    };
    if (!first->before) { /* Any other entry needs a copy of its own. */
        ts_table_put(space->blocks_by_address, block.address, space->blocks->len);
        g_array_append_val(region->module->blocks, space->blocks->len);
    }
    g_array_append_val(space->blocks, block);
    first->code = region->block_code = block.code;
    region->done = region->state = 0;
    region->probes.fetched = first->fetched;
    region->probes.first = first->scratch[0];
    region->probes.second = first->scratch[1];
    ts_add_mark(region, 0);
    return ts_current_counts(region)->cell;
}

void ts_emit_lend_r11(struct ts_region *region)
{
    store(assembler(region), gs(TS_GS_CLOCK), R11);
    load(assembler(region), R11, gs(TS_GS_R11));
    region->state |= TS_OWN_R11;
}

void ts_emit_reclaim_r11(struct ts_region *region, bool changed)
{
    if (changed)
        store(assembler(region), gs(TS_GS_R11), R11);
    load(assembler(region), R11, gs(TS_GS_CLOCK));
    region->state &= ~TS_OWN_R11;
}

static void emit_with_relative_operand(struct ts_region *region,
                                       const struct ts_x86_instruction *instruction)
{
    struct ts_x86_emitter *a = assembler(region);
    unsigned modrm = instruction->relative_modrm, rest = modrm + 1 + sizeof(int32_t);
    unsigned reg = instruction->bytes[modrm] >> 3, choice = 0;
    bool in_reach = is_in_reach(region, instruction->target);
    if (!in_reach && instruction->target > INT32_MAX) {
        while (instruction->registers & TS_BIT(ts_borrowable[++choice])) {}
        store(a, gs(TS_GS_BORROWED), ts_borrowable[choice]);
        move_constant(a, ts_borrowable[choice], instruction->target);
    }
    ts_add_mark(region, choice << TS_BORROWED_SHIFT);
    uint32_t end = a->at + instruction->length;
    put_bytes(a, instruction->bytes, modrm);
    if (in_reach) {
        put_number(a, instruction->bytes[modrm], 1);
        put_number(a, position_of(region, instruction->target) - end, sizeof(int32_t));
    } else if (choice) {
        put_number(a, fields(MODE_NO_OFFSET, reg, ts_borrowable[choice]), 1);
    } else {
        put_number(a, fields(MODE_NO_OFFSET, reg, RSP), 1);
        put_number(a, fields(0, RSP, RBP), 1);
        put_number(a, instruction->target, sizeof(int32_t));
    }
    put_bytes(a, instruction->bytes + rest, instruction->length - rest);
    if (choice)
        load(a, ts_borrowable[choice], gs(TS_GS_BORROWED));
}

void ts_emit_copy(struct ts_region *region, const struct ts_x86_instruction *instruction)
{
    if (instruction->form == TS_FORM_NOTHING)
        return;
    if (instruction->relative_modrm && instruction->reg == NO_REGISTER) {
        emit_with_relative_operand(region, instruction);
        return;
    }
    ts_add_mark(region, 0);
    if (instruction->relative_modrm)
        move_constant(assembler(region), instruction->reg, instruction->target);
    else
        put_bytes(assembler(region), instruction->bytes, instruction->length);
}

void ts_emit_count(struct ts_x86_emitter *a, uint32_t cell, unsigned flags_live)
{
    if (flags_live & TS_OTHER_FLAGS)
        ts_emit_flagless_count(a, cell);
    else
        increment(a, gs(TS_GS_COUNTERS + cell));
}

uint32_t ts_add_site_at(const struct ts_region *region, enum ts_site_kind kind,
                        const struct ts_x86_step *step, uint64_t target)
{
    struct ts_x86_site site = {
        .address = step->instruction.address,
        .target = target,
        .function = region->function.id,
        .kind = kind,
        .flags = step->sp_loaded ? TS_SITE_LOADS_SP : 0,
        .length = step->instruction.length,
    };
    return ts_add_site(region->space, &site);
}
