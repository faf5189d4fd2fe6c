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
static const struct ts_mark *next_mark(const struct ts_x86_space *space, uint64_t address,
                                       uint32_t *block_out)
{
    uint64_t position = address - space->region.remote;
    uint32_t index = position < space->code_size ? ts_block_at(space, position) : 0;
    if (!index)
        return NULL;
    const struct ts_block *block = ts_block(space, *block_out = index);
    uint32_t end = index + 1 < space->blocks->len ? block[1].first_mark : space->marks->len;
    for (uint32_t i = block->first_mark; i < end; i++)
        if (g_array_index(space->marks, struct ts_mark, i).offset >= position - block->code)
            return &g_array_index(space->marks, struct ts_mark, i);
    return NULL;
}

static uint64_t address_in(const struct ts_entry *block, unsigned done)
{
    uint64_t address = block->address;
    for (unsigned i = 0; i < done; i++)
        address += block->data[i];
    return address;
}

bool ts_snapshot_take(const struct ts_x86_space *space, const struct ts_area *area, uint64_t own_gs,
                      const struct user_regs_struct *registers, struct ts_snapshot *out)
{
    uint32_t index;
    const struct ts_mark *mark = next_mark(space, registers->rip, &index);
    if (!mark ||
        ts_remote_code(space, ts_block(space, index)->code + mark->offset) != registers->rip)
        return false;
    const struct ts_bank *bank = ts_area_bank(area, registers->gs_base);
    *out = (struct ts_snapshot){*registers, *registers, bank->tally.clock, index, *mark};
    struct user_regs_struct *own = &out->own;
    own->rip = address_in(ts_space_entry(space, ts_block(space, index)->entry), mark->done);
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
        *(borrowed == RSI ? &own->rsi : borrowed == RDI ? &own->rdi : &own->rbx) = bank->borrowed;
    return true;
}

uint32_t ts_snapshot_function(const struct ts_x86_space *space, const struct ts_snapshot *snapshot)
{
    return ts_space_entry(space, ts_block(space, snapshot->block)->entry)->from;
}

/* The cell of a block's first `count` instructions. */
static uint32_t cell_of_start(struct ts_x86_space *space, uint32_t block_id, unsigned count)
{
    const struct ts_entry *block = ts_space_entry(space, block_id);
    uint64_t key = (uint64_t)count << 32 | block_id;
    uint32_t id = count == block->count ? block_id : ts_table_get(space->partial_blocks, key);
    if (!id) {
        struct ts_entry part = *block;
        part.count = count;
        part.cell = 0;
        id = ts_ledger_add(space->ledger, &part, block->data, count);
        ts_table_put(space->partial_blocks, key, id);
    }
    return ts_space_entry(space, id)->cell;
}

void ts_snapshot_abandon(struct ts_traced_task *task, struct ts_snapshot *snapshot)
{
    struct ts_x86_space *space = task->space;
    struct ts_tally *tally = &ts_area_bank(task->area, snapshot->translated.gs_base)->tally;
    uint32_t id = ts_block(space, snapshot->block)->entry;
    const struct ts_entry *block = ts_space_entry(space, id);
    struct ts_mark mark = snapshot->mark;
    if (mark.state & TS_CLOCKED)
        snapshot->clock -= block->count - mark.done;
    if (mark.state & TS_COUNTED)
        --*(uint64_t *)ts_tally_cell(tally, block->cell);
    if (mark.done || block->flags & TS_BLOCK_CONTINUES)
        ++*(uint64_t *)ts_tally_cell(tally, cell_of_start(space, id, mark.done));
    tally->clock = snapshot->clock;
}

void ts_task_send(struct ts_traced_task *task, struct user_regs_struct own, uint64_t clock,
                  uint64_t code)
{
    task->own_gs = own.gs_base;
    own.gs_base = (uintptr_t)task->area->thread->model.tally - TS_GS_TALLY;
    ts_area_bank(task->area, own.gs_base)->r11 = own.r11;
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
        const struct ts_mark *mark = next_mark(task->space, registers.rip, &index);
        if (!mark)
            return;
        uint64_t at_mark =
            ts_remote_code(task->space, ts_block(task->space, index)->code + mark->offset);
        bool exact = at_mark == registers.rip;
        registers.rip = at_mark;
        ts_snapshot_take(task->space, task->area, 0, &registers, &task->snapshot);
        if (!exact && !(mark[-1].state & TS_COUNTED))
            task->snapshot.mark.state &= ~TS_COUNTED;
        ts_snapshot_abandon(task, &task->snapshot);
    }
}
