/* How blocks end: branches, calls, returns and system calls. */
#include "trace/x86/region.h"

/* The code for a place that a branch can go straight to, or 0. */
static uint32_t known_code(const struct ts_region *region, uint64_t target, uint32_t step)
{
    if (step)
        return region->steps[step - 1].code;
    uint32_t index = ts_table_get(region->space->blocks_by_address, target);
    return index && ts_counted_of(region->space, index)->function == region->function.id
               ? ts_block(region->space, index)->code
               : 0;
}

void ts_emit_branch(struct ts_region *region, unsigned condition, const struct ts_x86_step *from,
                    uint64_t target, uint32_t step)
{
    struct ts_x86_emitter *a = assembler(region);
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
        end.site = ts_add_site_at(region, TS_SITE_JUMP, from, target);
        end.branch = ts_x86_site(region->space, end.site)->branch =
            live_branch(a, jump_opcode(condition), 0);
    }
    g_array_append_val(region->loose_ends, end);
}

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

/* Counting is the costliest code that we add. A branch's block needs none if both its edges are
 * counted. The taken edge must lead to a block of its own; the other has room for a count. */
static bool counts_edges(const struct ts_region *region, const struct ts_x86_step *last)
{
    return last->instruction.form == TS_FORM_BRANCH && !region->module->changeable &&
           own_successor(region, last, last->taken);
}

struct ts_ending ts_plan_ending(const struct ts_region *region, const struct ts_x86_step *last)
{
    struct ts_x86_space *space = region->space;
    const struct ts_x86_instruction *instruction = &last->instruction;
    bool calls = instruction->form == TS_FORM_CALL;
    struct ts_ending ending = {
        .starts_stack =
            (calls || instruction->form == TS_FORM_INDIRECT_CALL) && starts_stack(region, last),
        .returns = instruction->form == TS_FORM_RETURN ||
                   (instruction->form == TS_FORM_INDIRECT_JUMP && last->sp_loaded),
        .counts_edges = counts_edges(region, last)};
    if (ending.starts_stack ||
        !(calls || (instruction->form == TS_FORM_JUMP &&
                    !ts_range_holds(region->function.part, instruction->target))))
        return ending;
    struct ts_code_module *module = ts_module_at(space, instruction->target, false);
    if (module == &space->nowhere || (!calls && !module->traced.file))
        return ending;
    ending.callee = ts_function_of_target(space, module, instruction->target, 0, calls);
    struct ts_simple_stub stub;
    if (calls && ts_is_ordinary(&ending.callee)) {
        struct ts_counted_arc arc = {
            .site = instruction->address, .from = region->function.id, .to = ending.callee.id};
        ending.arc = ts_code_table_add_arc(&space->code, arc, true);
    } else if (ending.callee.id & TS_FUNCTION_STUB && !module->changeable &&
               ts_read_simple_stub(space, instruction->target, &stub)) {
        ending.slot = stub.slot;
    }
    return ending;
}

static struct ts_block *current_block(const struct ts_region *region)
{
    return ts_block(region->space, region->space->blocks->len - 1);
}

static void emit_call(struct ts_region *region, const struct ts_x86_step *step,
                      const struct ts_ending *ending)
{
    struct ts_x86_space *space = region->space;
    struct ts_x86_emitter *a = assembler(region);
    uint32_t entry = ending->arc ? ts_table_get(space->entries, ending->callee.id) : 0;
    store(a, gs(TS_GS_R10), R10);
    if (ending->arc) {
        store_constant_32(a, gs(TS_GS_OPERAND), ts_counted_arc(&space->code, ending->arc)->cell);
        move_constant(a, R10, ts_x86_end(&step->instruction));
    }
    if (!entry)
        align_branch(a, OP_CALL);
    ts_add_mark(region, TS_SPILLED_R10);
    uint32_t distance = branch(a, OP_CALL, entry ? entry : space->routines.unlinked_call);
    if (entry)
        return;
    uint32_t index = ts_add_site_at(region, TS_SITE_CALL, step, step->instruction.target);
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
    struct ts_x86_emitter *a = assembler(region);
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
    struct ts_x86_emitter *a = assembler(region);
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

/* The target is in r10. */
static void predict_target(struct ts_region *region, const struct ts_x86_step *step)
{
    if (!region->space->request->simulates_branches)
        return;
    ts_probes_begin(&region->probes, true);
    ts_probe_indirect(&region->probes, step->instruction.address, R10);
    ts_probes_end(&region->probes);
}

static void emit_indirect(struct ts_region *region, const struct ts_x86_step *step,
                          const struct ts_ending *ending, bool calls)
{
    struct ts_x86_space *space = region->space;
    uint32_t index = ts_add_site_at(region, calls ? TS_SITE_INDIRECT_CALL : TS_SITE_INDIRECT_JUMP,
                                    step, ending->slot ? step->instruction.target : 0);
    emit_target(region, &step->instruction, ending->slot);
    if (!ending->slot)
        predict_target(region, step);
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
    struct ts_x86_emitter *a = assembler(region);
    const struct ts_x86_instruction *instruction = &step->instruction;
    bool pops = instruction->form == TS_FORM_RETURN;
    bool copies = ts_table_get(space->stack_copiers, region->function.id);
    bool slow = !pops || copies || instruction->popped;
    current_block(region)->site =
        ts_add_site_at(region, pops ? TS_SITE_RETURN : TS_SITE_SWITCH, step, 0);
    if (pops) {
        store(a, gs(TS_GS_R10), R10);
        ts_add_mark(region, 0);
        load(a, R10, based(RSP, 0)); /* If sp is bad, the fault is here. */
    } else {
        emit_target(region, instruction, 0);
        predict_target(region, step);
    }
    if (slow)
        store(a, gs(TS_GS_TARGET), R10);
    if (copies)
        store_constant_32(a, gs(TS_GS_MAYBE_COPIED), true);
    if (slow && pops)
        lea(a, RSP, based(RSP, instruction->popped + (int32_t)sizeof(uint64_t)));
    uint64_t function = ts_function_cell(region->function.id);
    move_constant(a, R10, function << 32 | (cell + TS_RETURN_KEY));
    jump(a, slow ? space->routines.slow_return
                 : space->routines.quick_return[ts_simulates(space->request)]
                                               [space->request->layout.max_contexts != 0]);
}

/* The kernel changes rcx and r11, so both are free before it. */
static void emit_system_call(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_x86_space *space = region->space;
    struct ts_x86_emitter *a = assembler(region);
    uint32_t index = ts_add_site_at(region, TS_SITE_SYSTEM_CALL, step, 0);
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
    uint32_t index = ts_add_site_at(region, kind, step, 0);
    ts_x86_site(region->space, index)->branch = assembler(region)->at;
    ts_add_mark(region, 0);
    ts_emit_exit(region->space, index);
    ts_x86_site(region->space, index)->resume = assembler(region)->at;
}

/* loop 1f; jmp 2f; 1: jmp target; 2: */
static void emit_short_branch(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_x86_emitter *a = assembler(region);
    ts_add_mark(region, 0);
    put_bytes(a, step->instruction.bytes, step->instruction.length - 1);
    put_number(a, JUMP_SIZE, 1);
    uint32_t not_taken = jump(a, 0);
    ts_simulate_outcome(region, step, true);
    ts_emit_branch(region, ALWAYS, step, step->instruction.target, step->taken);
    aim(a, not_taken, a->at);
    ts_simulate_outcome(region, step, false);
}

static void emit_local_call(struct ts_region *region, const struct ts_x86_step *step)
{
    struct ts_x86_emitter *a = assembler(region);
    store(a, gs(TS_GS_R10), R10);
    move_constant(a, R10, ts_x86_end(&step->instruction));
    ts_add_mark(region, TS_SPILLED_R10);
    push(a, R10);
    load(a, R10, gs(TS_GS_R10));
    ts_emit_branch(region, ALWAYS, step, step->instruction.target, step->taken);
}

static void continue_in(const struct ts_region *region, struct ts_x86_step *step)
{
    step->before = current_block(region)->counted;
    step->fetched = region->probes.fetched;
    step->scratch[0] = region->probes.first;
    step->scratch[1] = region->probes.second;
}

static void count_edges(struct ts_region *region, const struct ts_x86_step *branch)
{
    struct ts_code_table *code = &region->space->code;
    struct ts_counted_block way = {.function = region->function.id,
                                   .before = current_block(region)->counted};
    struct ts_x86_step *next = own_successor(region, branch, branch->next);
    continue_in(region, &region->steps[branch->taken - 1]);
    if (next) {
        continue_in(region, next);
        region->probes.first = region->probes.second = 0;
    } else {
        ts_probes_give_back(&region->probes);
        ts_emit_count(assembler(region),
                      ts_counted_block(code, ts_code_table_add_block(code, way, NULL))->cell,
                      branch->next ? region->steps[branch->next - 1].flags_live : TS_ALL_FLAGS);
    }
}

static void emit_conditional(struct ts_region *region, const struct ts_x86_step *step,
                             const struct ts_ending *ending)
{
    const struct ts_trace_request *request = region->space->request;
    unsigned condition = step->instruction.condition;
    if (ts_simulates(request) || request->counts_jumps)
        condition = ts_simulate_branch_step(region, step);
    else
        ts_add_mark(region, 0);
    if (!ending->counts_edges || !ts_simulates(request))
        ts_probes_give_back(&region->probes);
    ts_emit_branch(region, condition, step, step->instruction.target, step->taken);
    if (ending->counts_edges)
        count_edges(region, step);
}

void ts_emit_ending(struct ts_region *region, const struct ts_x86_step *step,
                    const struct ts_ending *ending, uint32_t cell)
{
    const struct ts_x86_instruction *instruction = &step->instruction;
    enum ts_form form = instruction->form;
    if (ending->returns) {
        emit_return(region, step, cell);
    } else if (ending->slot || form == TS_FORM_INDIRECT_CALL || form == TS_FORM_INDIRECT_JUMP) {
        emit_indirect(region, step, ending, ts_x86_goes_on(instruction));
    } else if (form == TS_FORM_BRANCH) {
        emit_conditional(region, step, ending);
    } else if (form == TS_FORM_JUMP) {
        ts_note_jump(region, step);
        ts_add_mark(region, 0);
        ts_emit_branch(region, ALWAYS, step, instruction->target, step->taken);
    } else if (form == TS_FORM_REPEAT) {
        ts_emit_repeat(region, step);
    } else if (form == TS_FORM_CALL) {
        emit_call(region, step, ending);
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
