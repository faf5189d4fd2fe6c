/* Emits one block: its instructions much as they are, an addition to the clock, and one to its
 * cell. Marks say how to get the program's own state back at each instruction. */
#include "trace/x86/region.h"

static struct ts_assembler *assembler(const struct ts_region *region)
{
    return &region->space->assembler;
}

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

/* The position that an address in the program has, seen from the cache. */
static int64_t position_of(const struct ts_region *region, uint64_t address)
{
    return (int64_t)(address - region->space->region.remote);
}

static bool is_in_reach(const struct ts_region *region, uint64_t address)
{
    int64_t distance = position_of(region, address) - assembler(region)->at;
    return fits_32(distance) && fits_32(distance - TS_LONGEST_X86);
}

static void emit_with_relative_operand(struct ts_region *region,
                                       const struct ts_x86_instruction *instruction)
{
    struct ts_assembler *a = assembler(region);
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
    bool left_out = instruction->form == TS_FORM_NOTHING;
    if (!left_out && instruction->relative_modrm && instruction->reg == NO_REGISTER) {
        emit_with_relative_operand(region, instruction);
        return;
    }
    ts_add_mark(region, 0);
    if (left_out)
        return;
    if (instruction->relative_modrm)
        move_constant(assembler(region), instruction->reg, instruction->target);
    else
        put_bytes(assembler(region), instruction->bytes, instruction->length);
}

static uint32_t add_site(const struct ts_region *region, enum ts_site_kind kind,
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

/* The code for a place that a branch can go straight to, or 0. */
static uint32_t known_code(const struct ts_region *region, uint64_t target, uint32_t step)
{
    if (step)
        return region->steps[step - 1].code;
    uint32_t index = ts_table_get(region->space->blocks_by_address, target);
    const struct ts_block *block = ts_block(region->space, index);
    return index && ts_space_entry(region->space, block->entry)->from == region->function.id
               ? block->code
               : 0;
}

void ts_emit_branch(struct ts_region *region, unsigned condition, const struct ts_x86_step *from,
                    uint64_t target, uint32_t step)
{
    struct ts_assembler *a = assembler(region);
    uint32_t code = known_code(region, target, step);
    if (code && fits_8((int64_t)code - (a->at + SHORT_JUMP_SIZE))) {
        short_branch_back(a, condition == ALWAYS ? OP_JUMP_SHORT : OP_JUMP_IF_SHORT | condition,
                          code);
        return;
    }
    if (code) {
        branch(a, jump_opcode(condition), code);
        return;
    }
    struct ts_loose_end end = {.step = step};
    if (step) {
        end.branch = branch(a, jump_opcode(condition), 0);
    } else {
        end.site = add_site(region, TS_SITE_JUMP, from, target);
        end.branch = ts_x86_site(region->space, end.site)->branch =
            live_branch(a, jump_opcode(condition), 0);
    }
    g_array_append_val(region->loose_ends, end);
}

/* Compares the program's bytes with those that were translated, four at a time. */
static void emit_check(struct ts_region *region, const struct ts_x86_step *first, unsigned count)
{
    struct ts_assembler *a = assembler(region);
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
    uint32_t site = add_site(region, TS_SITE_STALE, first, first->instruction.address);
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

/* What is known of a block's direct call or jump before the block is emitted. */
struct ending {
    struct ts_traced_function callee;
    uint32_t arc;  /* If the call needs no model. Its count of calls is the block's count too. */
    uint64_t slot; /* If it goes to a PLT stub that can be folded into it. */
    bool starts_stack;
    bool counts_ways_out; /* It is a conditional branch, and they count the block. */
};

/* Code that calls a function on another stack and comes back puts sp back at once. */
static bool starts_stack(const struct ts_region *region, const struct ts_x86_step *call)
{
    if (!call->sp_loaded)
        return false;
    for (const struct ts_x86_step *step = call; step->next;) {
        step = &region->steps[step->next - 1];
        if (step->instruction.loads_sp || step->instruction.sp_from_frame_pointer)
            return false;
        if (step->instruction.form > TS_FORM_BRANCH)
            break;
    }
    return true;
}

/* The block that only this branch leads to, and that is emitted after it. Or NULL. */
static struct ts_x86_step *own_successor(const struct ts_region *region,
                                         const struct ts_x86_step *branch, uint32_t index)
{
    struct ts_x86_step *step = index ? &region->steps[index - 1] : NULL;
    return step && step->predecessors == 1 && !step->code &&
                   step->instruction.address > branch->instruction.address
               ? step
               : NULL;
}

/* Counts are the dearest thing that we add. A branch's block needs none if both ways out have one.
 * The way that is taken must lead to a block of its own; on the other there is room for a count. */
static bool counts_ways_out(const struct ts_region *region, const struct ts_x86_step *last)
{
    return last->instruction.form == TS_FORM_BRANCH && !region->module->changeable &&
           own_successor(region, last, last->taken);
}

static struct ending plan_ending(const struct ts_region *region, const struct ts_x86_step *last)
{
    struct ts_x86_space *space = region->space;
    const struct ts_x86_instruction *instruction = &last->instruction;
    bool calls = instruction->form == TS_FORM_CALL;
    struct ending ending = {.starts_stack = (calls || instruction->form == TS_FORM_INDIRECT_CALL) &&
                                            starts_stack(region, last),
                            .counts_ways_out = counts_ways_out(region, last)};
    if (ending.starts_stack || space->request->limits.max_contexts ||
        !(calls || (instruction->form == TS_FORM_JUMP &&
                    !ts_range_holds(region->function.part, instruction->target))))
        return ending;
    struct ts_code_module *module = ts_module_at(space, instruction->target, false);
    if (module == &space->nowhere || (!calls && !module->traced.file))
        return ending;
    ending.callee = ts_function_of_target(space, module, instruction->target, 0, calls);
    struct ts_simple_stub stub;
    if (calls && ts_is_ordinary(space, &ending.callee)) {
        struct ts_entry arc = {.kind = TS_ENTRY_ARC,
                               .flags = TS_ARC_RESERVED,
                               .address = instruction->address,
                               .from = region->function.id,
                               .to = ending.callee.id};
        ending.arc = ts_ledger_add(space->ledger, &arc, NULL, 0);
    } else if (ts_space_entry(space, ending.callee.id)->flags & TS_FUNCTION_STUB &&
               !module->changeable && ts_read_simple_stub(space, instruction->target, &stub)) {
        ending.slot = stub.slot;
    }
    return ending;
}

static struct ts_block *current_block(const struct ts_region *region)
{
    return ts_block(region->space, region->space->blocks->len - 1);
}

static void emit_call(struct ts_region *region, const struct ts_x86_step *step,
                      const struct ending *ending)
{
    struct ts_x86_space *space = region->space;
    struct ts_assembler *a = assembler(region);
    uint32_t entry = ending->arc ? ts_table_get(space->entries, ending->callee.id) : 0;
    store(a, gs(TS_GS_R10), R10);
    if (ending->arc) {
        store_constant_32(a, gs(TS_GS_OPERAND), ts_space_entry(space, ending->arc)->cell);
        move_constant(a, R10, ts_x86_end(&step->instruction));
    }
    if (!entry)
        align_branch(a, OP_CALL);
    ts_add_mark(region, TS_SPILLED_R10);
    uint32_t distance = branch(a, OP_CALL, entry ? entry : space->routines.unlinked_call);
    if (entry)
        return;
    uint32_t index = add_site(region, TS_SITE_CALL, step, step->instruction.target);
    struct ts_x86_site *site = ts_x86_site(space, index);
    current_block(region)->site = index;
    site->branch = distance;
    site->resume = a->at;
    site->arc = ending->arc;
    site->flags |= ending->starts_stack ? TS_SITE_STARTS_STACK : 0;
    if (ending->arc) {
        site->next_waiting = ts_table_get(space->waiting_calls, ending->callee.id);
        ts_table_put(space->waiting_calls, ending->callee.id, index);
    }
}

static void emit_load_absolute(struct ts_region *region, uint64_t address)
{
    struct ts_assembler *a = assembler(region);
    bool in_reach = is_in_reach(region, address);
    if (!in_reach)
        move_constant(a, R10, address);
    ts_add_mark(region, TS_SPILLED_R10);
    if (in_reach)
        emit_relative(a, OP_LOAD, R10, position_of(region, address));
    else
        load(a, R10, based(R10, 0));
}

/* Spills r10, and puts the target there. */
static void emit_target(struct ts_region *region, const struct ts_x86_instruction *instruction,
                        uint64_t slot)
{
    struct ts_assembler *a = assembler(region);
    store(a, gs(TS_GS_R10), R10);
    if (slot || instruction->relative_modrm) {
        emit_load_absolute(region, slot ? slot : instruction->target);
    } else if (instruction->reg == R11) {
        load(a, R10, gs(TS_GS_R11));
    } else if (instruction->reg != NO_REGISTER) {
        move(a, R10, instruction->reg);
    } else {
        bool uses_r11 = instruction->registers & TS_BIT(R11);
        if (uses_r11)
            ts_emit_lend_r11(region);
        ts_add_mark(region, 0);
        load(a, R10, instruction->memory);
        if (uses_r11)
            ts_emit_reclaim_r11(region, false);
    }
}

static void emit_indirect(struct ts_region *region, const struct ts_x86_step *step,
                          const struct ending *ending, bool calls)
{
    struct ts_x86_space *space = region->space;
    uint32_t index = add_site(region, calls ? TS_SITE_INDIRECT_CALL : TS_SITE_INDIRECT_JUMP, step,
                              ending->slot ? step->instruction.target : 0);
    emit_target(region, &step->instruction, ending->slot);
    struct ts_memory slot = ts_emit_slot(space, index);
    ts_add_mark(region, TS_SPILLED_R10 | TS_SPILLED_RCX);
    emit(assembler(region), OP_UNARY, BITS_32, calls ? UNARY_CALL : UNARY_JUMP, slot);
    struct ts_x86_site *site = ts_x86_site(space, index);
    site->resume = assembler(region)->at;
    site->flags |= ending->starts_stack ? TS_SITE_STARTS_STACK : 0;
    for (const struct ts_x86_step *before = step; !before->starts_block;)
        if ((--before)->instruction.written & TS_BIT(RSP))
            site->flags |= TS_SITE_MOVES_SP;
}

static void emit_return(struct ts_region *region, const struct ts_x86_step *step, uint32_t cell)
{
    struct ts_x86_space *space = region->space;
    struct ts_assembler *a = assembler(region);
    current_block(region)->site = add_site(region, TS_SITE_RETURN, step, 0);
    store(a, gs(TS_GS_R10), R10);
    ts_add_mark(region, 0);
    load(a, R10, based(RSP, 0)); /* If sp is bad, the fault is here. */
    bool slow = step->instruction.popped || space->request->limits.max_contexts;
    if (slow) {
        store(a, gs(TS_GS_TARGET), R10);
        lea(a, RSP, based(RSP, step->instruction.popped + (int32_t)sizeof(uint64_t)));
    }
    uint64_t function = ts_space_entry(space, region->function.id)->cell;
    move_constant(a, R10, function << 32 | (cell + TS_RETURN_KEY));
    jump(a, slow ? space->routines.slow_return : space->routines.quick_return);
}

/* The kernel changes rcx and r11, so both are free before it. */
static void emit_system_call(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_x86_space *space = region->space;
    struct ts_assembler *a = assembler(region);
    uint32_t index = add_site(region, TS_SITE_SYSTEM_CALL, step, 0);
    ts_x86_site(space, index)->branch = a->at;
    ts_add_mark(region, 0);
    emit_between_registers(a, OP_LOAD_BYTE, BITS_32, RCX, RAX);
    emit(a, OP_LOAD_BYTE, BITS_32, RCX, gs_based(RCX, TS_GS_SYSTEM_CALLS));
    uint32_t unwatched = short_branch(a, OP_JUMP_IF_RCX_ZERO);
    ts_emit_exit(space, index);
    land_short(a, unwatched);
    ts_x86_site(space, index)->target = a->at;
    store(a, gs(TS_GS_CLOCK), R11);
    region->state |= TS_OWN_R11;
    ts_add_mark(region, 0);
    put_opcode(a, OP_SYSCALL);
    region->done++;
    ts_add_mark(region, TS_AFTER_SYSTEM_CALL);
    ts_emit_reclaim_r11(region, true);
    ts_x86_site(space, index)->resume = a->at;
    move_constant(a, RCX, ts_x86_end(&step->instruction));
}

static void emit_runtime_call(struct ts_region *region, const struct ts_x86_step *step,
                              enum ts_site_kind kind)
{
    uint32_t index = add_site(region, kind, step, 0);
    ts_x86_site(region->space, index)->branch = assembler(region)->at;
    ts_add_mark(region, 0);
    ts_emit_exit(region->space, index);
    ts_x86_site(region->space, index)->resume = assembler(region)->at;
}

/* loop 1f; jmp 2f; 1: jmp target; 2: */
static void emit_short_branch(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_assembler *a = assembler(region);
    ts_add_mark(region, 0);
    put_bytes(a, step->instruction.bytes, step->instruction.length - 1);
    put_number(a, SHORT_JUMP_SIZE, 1);
    uint32_t not_taken = short_branch(a, OP_JUMP_SHORT);
    ts_emit_branch(region, ALWAYS, step, step->instruction.target, step->taken);
    land_short(a, not_taken);
}

static void emit_local_call(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_assembler *a = assembler(region);
    store(a, gs(TS_GS_R10), R10);
    move_constant(a, R10, ts_x86_end(&step->instruction));
    ts_add_mark(region, TS_SPILLED_R10);
    push(a, R10);
    load(a, R10, gs(TS_GS_R10));
    ts_emit_branch(region, ALWAYS, step, step->instruction.target, step->taken);
}

static void emit_count(struct ts_assembler *a, uint32_t cell, unsigned flags_live)
{
    if (flags_live & TS_OTHER_FLAGS)
        ts_emit_flagless_count(a, cell);
    else
        increment(a, gs(TS_GS_TALLY + cell));
}

static void count_ways_out(const struct ts_region *region, const struct ts_x86_step *branch)
{
    struct ts_x86_space *space = region->space;
    struct ts_entry way = {.kind = TS_ENTRY_BLOCK,
                           .flags = TS_BLOCK_CONTINUES,
                           .from = region->function.id,
                           .to = current_block(region)->entry};
    struct ts_x86_step *next = own_successor(region, branch, branch->next);
    region->steps[branch->taken - 1].before = way.to;
    if (next)
        next->before = way.to;
    else
        emit_count(assembler(region),
                   ts_space_entry(space, ts_ledger_add(space->ledger, &way, NULL, 0))->cell,
                   branch->next ? region->steps[branch->next - 1].flags_live : TS_ALL_FLAGS);
}

static void emit_ending(struct ts_region *region, const struct ts_x86_step *step,
                        const struct ending *ending, uint32_t cell)
{
    const struct ts_x86_instruction *instruction = &step->instruction;
    enum ts_form form = instruction->form;
    if (ending->slot || form == TS_FORM_INDIRECT_CALL || form == TS_FORM_INDIRECT_JUMP) {
        emit_indirect(region, step, ending, ts_x86_goes_on(instruction));
    } else if (form == TS_FORM_BRANCH || form == TS_FORM_JUMP) {
        ts_add_mark(region, 0);
        ts_emit_branch(region, form == TS_FORM_JUMP ? ALWAYS : instruction->condition, step,
                       instruction->target, step->taken);
        if (ending->counts_ways_out)
            count_ways_out(region, step);
    } else if (form == TS_FORM_CALL) {
        emit_call(region, step, ending);
    } else if (form == TS_FORM_RETURN) {
        emit_return(region, step, cell);
    } else if (form == TS_FORM_SYSTEM_CALL) {
        emit_system_call(region, step);
    } else if (form == TS_FORM_SHORT_BRANCH) {
        emit_short_branch(region, step);
    } else if (form == TS_FORM_LOCAL_CALL) {
        emit_local_call(region, step);
    } else if (form == TS_FORM_ABORTED_TRANSACTION) {
        move_constant(assembler(region), RAX, 0);
        ts_emit_branch(region, ALWAYS, step, instruction->target, 0);
    } else if (form == TS_FORM_TRAP) {
        ts_add_mark(region, 0);
        put_bytes(assembler(region), instruction->bytes, instruction->length);
    } else {
        emit_runtime_call(region, step,
                          form == TS_FORM_NATIVE ? TS_SITE_NATIVE : TS_SITE_CLIENT_REQUEST);
    }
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
    struct ending ending = plan_ending(region, last);
    uint32_t cell = ts_begin_block(
        region, first, count, ending.arc ? ts_space_entry(region->space, ending.arc)->cell : 0);
    if (region->module->changeable)
        emit_check(region, first, count);
    ts_emit_clock(assembler(region), count);
    region->state = TS_CLOCKED;

    /* A call's arc counts its block, and so does the routine for returns. */
    const struct ts_x86_step *counting =
        ending.arc || ending.counts_ways_out || last->instruction.form == TS_FORM_RETURN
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
            emit_count(assembler(region), cell, step->flags_live);
            region->state |= TS_COUNTED;
        }
        if (step == end) {
            emit_ending(region, step, &ending, cell);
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
