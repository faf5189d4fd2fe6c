/* Emits one block: its instructions much as they are, an addition to the clock, and one to its
 * cell. Marks say how to get the program's own state back at each instruction. */
#include "trace/x86/region.h"

void ts_add_mark(struct ts_region *region, unsigned more_state)
{
    struct ts_mark mark = {assembler(region)->at - region->block_code, region->done,
                           region->state | more_state};
    g_array_append_val(region->space->marks, mark);
}

uint32_t ts_begin_block(struct ts_region *region, struct ts_x86_step *first, unsigned count,
                        uint32_t cell)
{
    struct ts_x86_space *space = region->space;
    uint8_t lengths[TS_MAX_BLOCK_LENGTH];
    for (unsigned i = 0; i < count; i++)
        lengths[i] = first[i].instruction.length;
    struct ts_entry entry = {.kind = TS_ENTRY_BLOCK,
                             .address = first->instruction.address,
                             .from = region->function.id,
                             .flags = first->before ? TS_BLOCK_CONTINUES : 0,
                             .to = first->before,
                             .count = count,
                             .cell = cell};
    struct ts_block block = {
        .address = entry.address,
        .code = space->assembler.at,
        .entry = ts_ledger_add(space->ledger, &entry, lengths, count),
        .first_mark = space->marks->len,
        .region = region->first_block,
        .follows_call = first->follows_call,
        .reads_flags =
            first->flags_live || !region->module->traced.file || region->module->changeable,
        .unmapped = region->module == &space->nowhere,
    };
    if (!first->before) { /* Any other way in needs a copy of its own. */
        ts_table_put(space->blocks_by_address, block.address, space->blocks->len);
        g_array_append_val(region->module->blocks, space->blocks->len);
    }
    g_array_append_val(space->blocks, block);
    first->code = region->block_code = block.code;
    region->done = region->state = 0;
    ts_add_mark(region, 0);
    return ts_space_entry(space, block.entry)->cell;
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

/* Compares the program's bytes with those that were translated, four at a time. */
static void emit_check(struct ts_region *region, const struct ts_x86_step *first, unsigned count)
{
    struct ts_x86_emitter *a = assembler(region);
    uint8_t bytes[TS_MAX_BLOCK_LENGTH * TS_LONGEST_X86];
    int32_t size = 0;
    for (unsigned i = 0; i < count; size += first[i++].instruction.length)
        memcpy(bytes + size, first[i].instruction.bytes, first[i].instruction.length);
    ts_emit_save_flags(a);
    store(a, gs(TS_GS_R10), R10);
    move_constant(a, R10, first->instruction.address);
    uint32_t check = short_branch(a, OP_JUMP_SHORT), stale = a->at;
    ts_emit_restore_flags(a);
    load(a, R10, gs(TS_GS_R10));
    uint32_t site = ts_add_site_at(region, TS_SITE_STALE, first, first->instruction.address);
    ts_x86_site(region->space, site)->branch = region->block_code;
    ts_emit_exit(region->space, site);
    land_short(a, check);
    for (int32_t at = 0, step; at < size; at += step) {
        /* Aligned, since a program may turn on alignment checks, as the JVM does for a moment. */
        step = size - at >= 4 && (first->instruction.address + at) % 4 == 0 ? 4 : 1;
        if (step == 1)
            compare_constant_8(a, based(R10, at), bytes[at]);
        else
            compare_constant_32(a, based(R10, at), (int32_t)ts_load(bytes + at, 4, false));
        branch(a, jump_opcode(IF_NOT_EQUAL), stale);
    }
    ts_emit_restore_flags(a);
    load(a, R10, gs(TS_GS_R10));
}

void ts_emit_count(struct ts_x86_emitter *a, uint32_t cell, unsigned flags_live)
{
    if (flags_live & TS_OTHER_FLAGS)
        ts_emit_flagless_count(a, cell);
    else
        increment(a, gs(TS_GS_TALLY + cell));
}

/* The last instruction before which an increment spoils no flag, or else the first of all. */
static const struct ts_x86_step *place_to_count(const struct ts_x86_step *first, unsigned count)
{
    const struct ts_x86_step *step = first + count - 1;
    while (step > first && step->flags_live & TS_OTHER_FLAGS)
        step--;
    return step;
}

void ts_emit_block(struct ts_region *region, struct ts_x86_step *first, unsigned count,
                   const struct ts_x86_step *following)
{
    const struct ts_x86_step *last = first + count - 1, *last_with_r11 = NULL;
    const struct ts_x86_step *end = last + (last->instruction.form <= TS_FORM_NOTHING);
    struct ts_ending ending = ts_plan_ending(region, last);
    uint32_t cell = ts_begin_block(
        region, first, count, ending.arc ? ts_space_entry(region->space, ending.arc)->cell : 0);
    if (region->module->changeable)
        emit_check(region, first, count);
    ts_emit_clock(assembler(region), count);
    region->state = TS_CLOCKED;

    /* A call's arc counts its block, and so does the routine for returns. */
    const struct ts_x86_step *counting = ending.arc || ending.counts_ways_out || ending.returns
                                             ? NULL
                                             : place_to_count(first, count);
    unsigned written = 0;
    for (const struct ts_x86_step *step = first; step < end; step++) {
        last_with_r11 = step->instruction.registers & TS_BIT(R11) ? step : last_with_r11;
        written |= step->instruction.written;
    }
    for (const struct ts_x86_step *step = first; step <= last; step++) {
        region->done = step - first;
        if (step == counting) {
            ts_emit_count(assembler(region), cell, step->flags_live);
            region->state |= TS_COUNTED;
        }
        if (step == end) {
            ts_emit_ending(region, step, &ending, cell);
            break;
        }
        if (step->instruction.registers & TS_BIT(R11) && !(region->state & TS_OWN_R11))
            ts_emit_lend_r11(region);
        ts_emit_copy(region, &step->instruction);
        if (step == last_with_r11)
            ts_emit_reclaim_r11(region, written & TS_BIT(R11));
    }
    bool falls_in = last->next && &region->steps[last->next - 1] == following;
    if (ts_x86_goes_on(&last->instruction) && !falls_in)
        ts_emit_branch(region, ALWAYS, last, ts_x86_end(&last->instruction), last->next);
}
