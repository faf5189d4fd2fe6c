/* Emits one block: its instructions much as they are, an addition to the clock, and one to its
 * cell. */
#include "trace/x86/region.h"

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
    uint32_t cell = ts_begin_block(region, first, count,
                                   ts_counted_arc(&region->space->code, ending.arc)->cell);
    bool probed = ts_simulates(region->space->request);
    if (region->module->changeable)
        emit_check(region, first, count);
    ts_emit_clock(assembler(region), count);
    region->state = TS_CLOCKED;

    /* A call's arc counts its block, and so does the routine for returns. */
    const struct ts_x86_step *counting =
        ending.arc || ending.counts_edges || ending.returns ? NULL : place_to_count(first, count);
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
        if (probed && step->instruction.form != TS_FORM_BRANCH)
            ts_simulate_step(region, step, last);
        if (step == end) {
            if (step->instruction.form != TS_FORM_BRANCH)
                ts_probes_give_back(&region->probes);
            ts_emit_ending(region, step, &ending, cell);
            break;
        }
        if (step->instruction.registers & TS_BIT(R11) && !(region->state & TS_OWN_R11))
            ts_emit_lend_r11(region);
        ts_emit_copy(region, &step->instruction);
        if (step == last_with_r11 ||
            (probed && region->state & TS_OWN_R11)) /* Probes need the clock. */
            ts_emit_reclaim_r11(region, written & TS_BIT(R11));
    }
    ts_probes_give_back(&region->probes);
    bool falls_in = last->next && &region->steps[last->next - 1] == following;
    if (ts_x86_goes_on(&last->instruction) && !falls_in)
        ts_emit_branch(region, ALWAYS, last, ts_x86_end(&last->instruction), last->next);
}
