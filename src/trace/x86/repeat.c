/* String instructions with a rep prefix, which count by their iterations. */
#include "trace/x86/region.h"

static uint32_t add_repeat_cell(struct ts_region *region, const struct ts_x86_step *step,
                                struct ts_counted_instruction costs)
{
    struct ts_code_table *code = &region->space->code;
    struct ts_counted_block block = {
        .address = step->instruction.address, .function = region->function.id, .count = 1};
    return ts_counted_block(code, ts_code_table_add_block(code, block, &costs))->cell;
}

static struct ts_x86_repeat describe_repeat(struct ts_region *region,
                                            const struct ts_x86_step *step)
{
    const struct ts_x86_instruction *instruction = &step->instruction;
    const struct ts_trace_request *request = region->space->request;
    struct ts_counted_instruction check = ts_x86_costs(instruction), iteration = check;
    struct ts_miss_site site = {.address = instruction->address, .function = region->function.id};
    struct ts_x86_repeat repeat = {.address = (uint16_t)instruction->address,
                                   .size = instruction->accesses[0].size,
                                   .condition = instruction->condition,
                                   .access_count = instruction->access_count,
                                   .counts_in_ecx = instruction->counts_in_ecx};
    for (unsigned i = 0; i < instruction->access_count; i++) {
        site.kind = repeat.kinds[i] = instruction->accesses[i].kind;
        repeat.uses_rdi[i] = instruction->accesses[i].memory.base == RDI;
        ++*(site.kind == TS_COST_DR ? &iteration.reads : &iteration.writes);
        if (request->simulates_caches)
            repeat.misses[i] = ts_code_table_add_misses(&region->space->code, site);
    }
    site.kind = TS_COST_BC;
    if (request->simulates_branches)
        repeat.mispredictions = ts_code_table_add_misses(&region->space->code, site);
    iteration.conditionals = repeat.condition ? 2 : 1;
    repeat.iterations = add_repeat_cell(region, step, iteration);
    repeat.stops = repeat.condition ? add_repeat_cell(region, step, check) : 0;
    return repeat;
}

/* It runs as it is, and what became of rcx then says how often. */
void ts_emit_repeat(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_x86_space *space = region->space;
    struct ts_x86_emitter *a = assembler(region);
    struct ts_x86_repeat repeat = describe_repeat(region, step);
    uint32_t index = ts_add_site_at(region, TS_SITE_REPEAT, step, space->repeats->len);
    g_array_append_val(space->repeats, repeat);
    ts_block(space, space->blocks->len - 1)->site = index;
    store(a, gs(TS_GS_REPEAT), RCX);
    ts_add_mark(region, TS_REPEATING);
    put_bytes(a, step->instruction.bytes, step->instruction.length);
    if (repeat.condition || repeat.counts_in_ecx || ts_simulates(space->request)) {
        ts_emit_exit(space, index);
        ts_x86_site(space, index)->resume = a->at;
        return;
    }
    load(a, RCX, gs(TS_GS_REPEAT));
    lea(a, R11, summed(R11, RCX));
    store(a, gs(TS_GS_BORROWED), R10);
    load(a, R10, gs(TS_GS_COUNTERS + repeat.iterations));
    lea(a, R10, summed(R10, RCX));
    store(a, gs(TS_GS_COUNTERS + repeat.iterations), R10);
    load(a, R10, gs(TS_GS_BORROWED));
    move_constant(a, RCX, 0);
}
