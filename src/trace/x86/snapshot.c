/* Between the registers of translated code and the program's own. */
#include "trace/x86/task.h"

#include <elf.h>

bool ts_task_read(const struct ts_traced_task *task, struct user_regs_struct *out)
{
    return ts_tracee_read_set(task->tid, NT_PRSTATUS, out, sizeof *out) == sizeof *out;
}

void ts_task_write(const struct ts_traced_task *task, const struct user_regs_struct *registers)
{
    ts_tracee_write_set(task->tid, NT_PRSTATUS, registers, sizeof *registers);
}

/* The first mark at or after an address, in the block that holds it. Or NULL. */
static const struct ts_x86_mark *next_mark(const struct ts_x86_space *space, uint64_t address,
                                           uint32_t *block_out)
{
    uint64_t position = address - space->region.remote;
    uint32_t index = position < space->code_size ? ts_block_at(space, position) : 0;
    if (!index)
        return NULL;
    const struct ts_block *block = ts_block(space, *block_out = index);
    uint32_t end = index + 1 < space->blocks->len ? block[1].first_mark : space->marks->len;
    for (uint32_t i = block->first_mark; i < end; i++)
        if (g_array_index(space->marks, struct ts_x86_mark, i).offset >= position - block->code)
            return &g_array_index(space->marks, struct ts_x86_mark, i);
    return NULL;
}

static uint64_t address_in(const struct ts_x86_space *space, uint32_t index, unsigned done)
{
    const struct ts_counted_block *block = ts_counted_of(space, index);
    uint64_t address = block->address;
    for (unsigned i = 0; i < done; i++)
        address += ts_block_instructions(&space->code, block)[i].length;
    return address;
}

static unsigned long long *register_of(struct user_regs_struct *own, unsigned number)
{
    unsigned long long *const all[] = {
        &own->rax, &own->rcx, &own->rdx, &own->rbx, &own->rsp, &own->rbp, &own->rsi, &own->rdi,
        &own->r8,  &own->r9,  &own->r10, &own->r11, &own->r12, &own->r13, &own->r14, &own->r15};
    return all[number];
}

bool ts_snapshot_take(const struct ts_x86_space *space, const struct ts_area *area, uint64_t own_gs,
                      const struct user_regs_struct *registers, struct ts_snapshot *out)
{
    uint32_t index;
    const struct ts_x86_mark *mark = next_mark(space, registers->rip, &index);
    if (!mark ||
        ts_remote_code(space, ts_block(space, index)->code + mark->offset) != registers->rip)
        return false;
    const struct ts_bank *bank = ts_area_bank(area, registers->gs_base);
    *out = (struct ts_snapshot){*registers, *registers, bank->counters.clock[TS_COST_IR], index,
                                *mark};
    struct user_regs_struct *own = &out->own;
    own->rip = address_in(space, index, mark->done);
    own->gs_base = own_gs;
    if (!(mark->state & TS_OWN_R11)) {
        out->clock = registers->r11;
        own->r11 = bank->r11;
    }
    if (mark->state & TS_SPILLED_R10)
        own->r10 = bank->r10;
    if (mark->state & TS_SPILLED_RCX)
        own->rcx = bank->rcx;
    if (mark->state & TS_AFTER_SYSTEM_CALL)
        own->rcx = own->rip;
    unsigned borrowed = ts_borrowable[mark->state >> TS_BORROWED_SHIFT];
    if (borrowed != NO_REGISTER)
        *register_of(own, borrowed) = bank->borrowed;
    if (mark->scratch) {
        *register_of(own, mark->scratch % NO_REGISTER) = bank->scratch[0];
        *register_of(own, mark->scratch / NO_REGISTER) = bank->scratch[1];
    }
    return true;
}

uint32_t ts_snapshot_function(const struct ts_x86_space *space, const struct ts_snapshot *snapshot)
{
    return ts_counted_of(space, snapshot->block)->function;
}

/* The cell of a block's first `count` instructions. */
static uint32_t cell_of_start(struct ts_x86_space *space, uint32_t counted, unsigned count)
{
    struct ts_counted_block part = *ts_counted_block(&space->code, counted);
    uint64_t key = (uint64_t)count << 32 | counted;
    uint32_t index = count == part.count ? counted : ts_table_get(space->partial_blocks, key);
    if (!index) {
        part.count = count;
        part.cell = 0;
        index = ts_code_table_add_block(&space->code, part, NULL);
        ts_table_put(space->partial_blocks, key, index);
    }
    return ts_counted_block(&space->code, index)->cell;
}

/* The iterations that a rep instruction has made are counted, though not simulated. */
static void count_iterations(const struct ts_x86_space *space, const struct ts_snapshot *snapshot,
                             struct ts_bank *bank, uint64_t *costs)
{
    const struct ts_x86_site *site = ts_x86_site(space, ts_block(space, snapshot->block)->site);
    const struct ts_x86_repeat *repeat =
        &g_array_index(space->repeats, struct ts_x86_repeat, site->target);
    uint64_t iterations = ts_repeat_iterations(repeat, bank->repeat, snapshot->translated.rcx);
    *(uint64_t *)ts_counters_cell(&bank->counters, repeat->iterations) += iterations;
    costs[TS_COST_IR] += iterations;
    costs[TS_COST_BC] += iterations * (repeat->condition ? 2 : 1);
    for (unsigned i = 0; i < repeat->access_count; i++)
        costs[repeat->kinds[i]] += iterations;
}

void ts_snapshot_abandon(struct ts_traced_task *task, struct ts_snapshot *snapshot)
{
    struct ts_x86_space *space = task->space;
    struct ts_bank *bank = ts_area_bank(task->area, snapshot->translated.gs_base);
    struct ts_counters *counters = &bank->counters;
    uint32_t counted = ts_block(space, snapshot->block)->counted;
    struct ts_counted_block block = *ts_counted_block(&space->code, counted);
    struct ts_x86_mark mark = snapshot->mark;
    counters->clock[TS_COST_IR] = snapshot->clock;
    if (mark.state & TS_CLOCKED)
        ts_add_instruction_costs(counters->clock,
                                 ts_block_instructions(&space->code, &block) + mark.done,
                                 block.count - mark.done, UINT64_MAX);
    if (mark.state & TS_REPEATING)
        count_iterations(space, snapshot, bank, counters->clock);
    if (mark.state & TS_COUNTED)
        --*(uint64_t *)ts_counters_cell(counters, block.cell);
    if (mark.done || block.before)
        ++*(uint64_t *)ts_counters_cell(counters, cell_of_start(space, counted, mark.done));
    snapshot->clock = counters->clock[TS_COST_IR];
}

void ts_task_send(struct ts_traced_task *task, struct user_regs_struct own, uint64_t clock,
                  uint64_t code)
{
    task->own_gs = own.gs_base;
    own.gs_base = (uintptr_t)task->area->thread->model.counters - TS_GS_COUNTERS;
    ts_area_bank(task->area, own.gs_base)->r11 = own.r11;
    ts_area_bank(task->area, own.gs_base)->fs = own.fs_base;
    own.r11 = clock;
    own.rip = code;
    own.orig_rax = UINT64_MAX; /* There is no system call for the kernel to restart. */
    ts_task_write(task, &own);
}

void ts_task_settle(struct ts_traced_task *task)
{
    struct user_regs_struct registers;
    uint32_t index;
    if (task->state == TS_TASK_DELIVERING || task->state == TS_TASK_NATIVE) {
        ts_snapshot_abandon(task, &task->snapshot);
    } else if (task->state >= TS_TASK_RUNNING && ts_task_read(task, &registers)) {
        /* Between marks there is only code of ours, which is as good as finished. */
        const struct ts_x86_mark *mark = next_mark(task->space, registers.rip, &index);
        if (!mark)
            return;
        uint64_t at_mark =
            ts_remote_code(task->space, ts_block(task->space, index)->code + mark->offset);
        bool exact = at_mark == registers.rip;
        registers.rip = at_mark;
        ts_snapshot_take(task->space, task->area, 0, &registers, &task->snapshot);
        if (!exact && !(mark[-1].state & TS_COUNTED))
            task->snapshot.mark.state &= ~TS_COUNTED;
        if (!exact)
            task->snapshot.mark.state &= ~TS_REPEATING;
        ts_snapshot_abandon(task, &task->snapshot);
    }
}
