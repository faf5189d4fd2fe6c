#include "trace/qemu/simulate.h"

static const struct ts_block_part *part_of(const struct ts_traced_block *block, uint32_t index)
{
    const struct ts_block_part *part = &block->first;
    for (; index >= part->count; part = part->next)
        index -= part->count;
    return part;
}

static uint32_t cell_of(const struct ts_qemu_simulation *simulation, struct ts_traced_block *block,
                        uint32_t index, enum ts_cost_kind kind)
{
    if (!block->miss_cells)
        block->miss_cells = ts_traced_blocks_own(simulation->blocks,
                                                 block->record->count * sizeof *block->miss_cells);
    uint32_t *cell = &block->miss_cells[index][kind == TS_COST_BC   ? TS_CELL_BC
                                               : kind == TS_COST_BI ? TS_CELL_BI
                                                                    : (unsigned)kind];
    if (!*cell) {
        struct ts_miss_site site = {.address = block->address,
                                    .function = part_of(block, index)->edge.to,
                                    .kind = kind,
                                    .counts_itself = kind != TS_COST_IR};
        for (uint32_t i = 0; i < index; i++)
            site.address += block->record->lengths[i];
        *cell = ts_code_table_add_misses(simulation->blocks->code, site);
    }
    return *cell;
}

/* Counts one access or branch, and gives its cell. */
static uint32_t count_run(const struct ts_qemu_simulation *simulation,
                          struct ts_traced_block *block, uint32_t index, enum ts_cost_kind kind)
{
    struct ts_counters *counters = simulation->model->counters;
    uint32_t cell = cell_of(simulation, block, index, kind);
    ((uint64_t *)ts_counters_cell(counters, cell))[TS_SITE_RUNS]++;
    counters->clock[kind]++;
    return cell;
}

void ts_qemu_simulate_start(struct ts_qemu_simulation *simulation, struct ts_traced_block *block)
{
    simulation->block = simulation->request->simulates_caches ? block : NULL;
    simulation->fetched = 0;
    simulation->address = block->address;
}

void ts_qemu_simulate_fetches(struct ts_qemu_simulation *simulation, uint32_t end)
{
    struct ts_traced_block *block = simulation->block;
    for (end = block ? MIN(end, block->record->count) : 0; simulation->fetched < end;
         simulation->fetched++) {
        unsigned length = MAX(block->record->lengths[simulation->fetched], 1);
        unsigned levels = ts_simulate_access(simulation->simulator, true, simulation->address,
                                             length, ++simulation->time);
        if (levels)
            ts_count_misses(simulation->model->counters,
                            cell_of(simulation, block, simulation->fetched, TS_COST_IR), TS_COST_IR,
                            levels);
        simulation->address += length;
    }
}

void ts_qemu_simulate_access(struct ts_qemu_simulation *simulation, uint32_t event,
                             uint64_t address)
{
    uint32_t index = (event - TS_EVENT_ACCESS) >> TS_ACCESS_INDEX_SHIFT;
    enum ts_cost_kind kind = event & TS_ACCESS_WRITES ? TS_COST_DW : TS_COST_DR;
    if (!simulation->block || index >= simulation->block->record->count)
        return;
    ts_qemu_simulate_fetches(simulation, index + 1);
    unsigned levels = ts_simulate_access(simulation->simulator, false, address,
                                         1U << (event & TS_ACCESS_SIZE_MASK), ++simulation->time);
    ts_count_misses(simulation->model->counters,
                    count_run(simulation, simulation->block, index, kind), kind, levels);
}

static void count_jump(const struct ts_qemu_simulation *simulation, struct ts_traced_block *from,
                       struct ts_traced_block *to)
{
    struct ts_code_table *code = simulation->blocks->code;
    struct ts_block_exit *exit = ts_block_exit(simulation->blocks, from, to);
    bool is_local = exit->kind == TS_EXIT_LOCAL ||
                    (exit->kind == TS_EXIT_INDIRECT && exit->edge.from == exit->edge.to);
    if (!is_local)
        return;
    if (!exit->jumps) {
        exit->jumps = ts_code_table_cells(code, sizeof(uint64_t));
        uint32_t executed =
            from->conditional ? part_of(from, from->record->count - 1)->cell : exit->jumps;
        struct ts_counted_jump jump = {exit->edge.site, exit->edge.target, exit->edge.from,
                                       exit->edge.to,   executed,          exit->jumps};
        g_array_append_val(code->jumps, jump);
    }
    ++*(uint64_t *)ts_counters_cell(simulation->model->counters, exit->jumps);
}

void ts_qemu_simulate_transfer(struct ts_qemu_simulation *simulation, struct ts_traced_block *from,
                               struct ts_traced_block *to)
{
    struct ts_counters *counters = simulation->model->counters;
    uint32_t last = from->record->count - 1;
    uint64_t address = from->last_instruction;
    bool taken = to->address != from->end;
    bool indirect =
        from->transfer == TS_TRANSFER_INDIRECT_JUMP || from->transfer == TS_TRANSFER_INDIRECT_CALL;
    /* A signal came between, and the transfer is seen after its handler. */
    if (to->is_handler && taken && to->address != from->destination)
        return;
    if (simulation->request->counts_jumps && taken &&
        (from->transfer == TS_TRANSFER_JUMP || from->transfer == TS_TRANSFER_INDIRECT_JUMP))
        count_jump(simulation, from, to);
    if (!simulation->request->simulates_branches)
        return;
    /* The predictors take the lowest bits of an address that differ between instructions. */
    address /= simulation->request->abi->instruction_alignment;
    if (from->conditional || from->record->repeats)
        ts_count_branch(counters, count_run(simulation, from, last, TS_COST_BC), TS_COST_BC,
                        ts_simulate_branch(simulation->simulator, address, taken));
    if (indirect && (taken || !from->conditional))
        ts_count_branch(counters, count_run(simulation, from, last, TS_COST_BI), TS_COST_BI,
                        ts_simulate_indirect(simulation->simulator, address, to->address));
}
