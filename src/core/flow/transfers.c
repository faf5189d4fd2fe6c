#include "core/flow/transfers.h"

#include "core/flow/cases.h"
#include "core/flow/far_jumps.h"
#include "core/flow/joins.h"
#include "core/flow/jump_tables.h"

/* How near a callee must be for the call to be suspected of being a jump. */
enum { NEAR = 1 << 12 };

static void set_destination(struct ts_flow_node *node, enum ts_step_kind kind,
                            struct ts_place place)
{
    node->step.kind = (uint8_t)kind;
    node->step.destination = place.address;
    node->step.destination_mode = place.mode;
}

static void leave(struct ts_flow *flow, struct ts_flow_node *node, const struct ts_state *state,
                  struct ts_value destination)
{
    node->visit.kept = ts_state_unchanged(&flow->machine, state);
    if (flow->observer && flow->observer->leaving)
        flow->observer->leaving(flow->observer->context, node, state, destination);
}

static void tail_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                      struct ts_place callee, bool certain)
{
    set_destination(node, TS_STEP_TAIL_CALL, callee);
    leave(flow, node, state, ts_state_link(&flow->machine, state));
    node->visit.confirms = certain;
    uint64_t kept = flow->machine.abi->preserved;
    if (callee.address && flow->calls == TS_CALLS_SUMMARISED && flow->code->walk_nesting)
        kept |= flow->walk_callee(flow->code, callee).summary.kept;
    node->visit.kept &= kept;
}

static bool is_frameless(struct ts_flow *flow, struct ts_flow_node *node,
                         const struct ts_state *state)
{
    if (flow->outward || !ts_state_is_frameless(&flow->machine, state))
        return false;
    node->step.flags |= TS_STEP_FRAMELESS;
    return true;
}

bool ts_flow_leaves_for(const struct ts_flow *flow, struct ts_place place)
{
    if (!ts_flow_is_entry(flow, place.address))
        return false;
    /* Where calls push, a frameless jump to an epilogue would not work. */
    const struct ts_routine *routine =
        ts_call_pushes_return(flow->machine.abi) ? NULL : ts_routine_at(flow->code, place);
    return !routine || routine->kind != TS_ROUTINE_NO_CALL;
}

static void jump(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                 struct ts_place to)
{
    if (is_frameless(flow, node, state) && to.address != flow->request.entry.address &&
        (ts_flow_leaves_for(flow, to) || !ts_flow_is_code(flow, to.address))) {
        tail_call(flow, node, state, to, true);
        return;
    }
    set_destination(node, TS_STEP_JUMP, to);
    ts_flow_edge(flow, node, state, to);
}

/* Whether the frame cannot be found again if the callee keeps only what the ABI says. */
static bool relies_on_scratch(const struct ts_flow *flow, const struct ts_state *state)
{
    const struct ts_machine *machine = &flow->machine;
    return flow->outward || flow->code->walk_nesting ||
           !ts_state_holds_return_address(machine, state, machine->abi->preserved) ||
           !ts_is_in_first_frame(machine, ts_state_sp(machine, state));
}

static uint64_t link_registers(const struct ts_instruction *instruction)
{
    uint64_t registers = 0;
    for (unsigned i = 0; i < instruction->op_count; i++)
        if (instruction->ops[i].flags & TS_OP_LINK && instruction->ops[i].target < TS_TEMP0)
            registers |= TS_BIT(instruction->ops[i].target);
    return registers;
}

static void run_link(struct ts_flow *flow, const struct ts_flow_node *node, struct ts_state *state)
{
    flow->buffer.op_count = 0;
    flow->buffer.spoiled_flags = 0;
    for (unsigned i = 0; i < node->instruction->op_count; i++) {
        const struct ts_op *op = &node->instruction->ops[i];
        if (op->flags & TS_OP_LINK)
            flow->buffer.ops[flow->buffer.op_count++] = *op;
    }
    ts_state_run(&flow->machine, state, &flow->buffer, true);
}

/* The state in which a straight routine leaves, with its destination in TS_TEMP0. Or NULL. */
static struct ts_state *run_routine(struct ts_flow *flow, const struct ts_flow_node *node,
                                    const struct ts_state *state, struct ts_place callee)
{
    struct ts_machine *machine = &flow->machine;
    struct ts_state *trial = flow->merged;
    struct ts_reference accessed = machine->accessed, formed = machine->formed;
    ts_state_copy(machine, state, trial);
    run_link(flow, node, trial);
    bool ran = ts_run_straight(machine, trial, callee, &flow->buffer);
    machine->accessed = accessed;
    machine->formed = formed;
    return ran ? trial : NULL;
}

/* `bl __gnu_thumb1_case_uqi; .byte (1f - .) / 2, ...`. The step keeps the routine as its
 * destination. */
static void switch_by_routine(struct ts_flow *flow, struct ts_flow_node *node,
                              struct ts_state *state, struct ts_place routine)
{
    const struct ts_state *after = run_routine(flow, node, state, routine);
    set_destination(node, TS_STEP_LOST_JUMP, routine);
    node->step.flags &= (uint16_t)~TS_STEP_NO_RETURN;
    node->visit.kept = flow->machine.abi->preserved;
    if (!after)
        return;
    struct ts_value destination = after->registers[TS_TEMP0];
    ts_state_copy(&flow->machine, after, state);
    ts_flow_through_table(flow, node, state, destination, false);
}

/* Runs a routine in place, if it comes back to just after the call. */
static bool run_inline(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                       struct ts_place callee)
{
    struct ts_machine *machine = &flow->machine;
    const struct ts_state *trial = run_routine(flow, node, state, callee);
    if (!trial)
        return false;
    struct ts_value back = trial->registers[TS_TEMP0];
    if (!ts_is_constant(back) ||
        ts_place_of_pointer(machine->abi, ts_address_of(&machine->terms, back)).address !=
            node->step.address + node->step.length)
        return false;
    ts_state_copy(machine, trial, state);
    node->step.flags |= TS_STEP_IN_PLACE;
    return true;
}

/* Whether a callee that pops so much would take down just the caller's frame. */
static bool is_own_frame(const struct ts_flow *flow, const struct ts_state *state, int32_t pops)
{
    struct ts_value sp = ts_state_sp(&flow->machine, state);
    return flow->outward
               ? pops > 0
               : ts_is_in_first_frame(&flow->machine, sp) &&
                     sp.offset == (int64_t)ts_abi_pushed_by_call(flow->machine.abi) - pops;
}

static bool is_far_jump(struct ts_flow *flow, struct ts_place to)
{
    struct ts_code *code = flow->code;
    struct ts_range own = flow->request.bounds;
    enum ts_link_use use = ts_link_use_at(code, to);
    return use != TS_LINK_USED && !code->boundaries->starts_part(code, to.address) &&
           (use == TS_LINK_NO_FRAME ||
            (ts_range_holds(own, to.address) && code->boundaries->starts_part(code, own.start)));
}

/* False for a call that is really a jump. */
static bool learn_callee(struct ts_flow *flow, const struct ts_state *state, struct ts_place callee,
                         uint64_t from, struct ts_summary *summary)
{
    struct ts_code *code = flow->code;
    if (is_far_jump(flow, callee))
        return false;
    const struct ts_routine *routine =
        flow->calls >= TS_CALLS_SEARCHED || flow->machine.abi->callee_may_pop
            ? ts_routine_searched(code, callee)
            : ts_routine_at(code, callee);
    if (!routine) {
        flow->failed = true;
        return true;
    }
    *summary = (struct ts_summary){routine->kept, routine->pops, !routine->never_returns};
    bool near = callee.address - from + NEAR < 2 * (uint64_t)NEAR ||
                ts_range_holds(flow->request.bounds, callee.address);
    if (flow->calls != TS_CALLS_SUMMARISED || routine->kind == TS_ROUTINE_STUB ||
        routine->kind == TS_ROUTINE_INLINE || routine->kind == TS_ROUTINE_SWITCH ||
        !(near || relies_on_scratch(flow, state)))
        return routine->kind != TS_ROUTINE_NO_CALL;
    struct ts_callee walked = flow->walk_callee(code, callee);
    summary->kept |= walked.summary.kept;
    return routine->kind != TS_ROUTINE_NO_CALL &&
           (!walked.pops_frame || !is_own_frame(flow, state, walked.summary.pops));
}

/* The entry's sp, and the return address as both lr and pc: ARM's _Unwind_RaiseException. */
static bool holds_context(const struct ts_machine *machine, const struct ts_state *state)
{
    unsigned links = 0;
    bool has_sp = false;
    for (uint32_t i = 0; i < state->slot_count; i++) {
        links += ts_same(state->slots[i].value, machine->return_address);
        has_sp |= ts_same(state->slots[i].value, ts_initial(machine->abi->sp));
    }
    return links > 1 && has_sp && !machine->abi->frame_record.chains_sp;
}

/* Compilers align sp for every call of unseen code, so one that is a word off after another that
 * was not shows that the other popped it. */
static void check_alignment(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state)
{
    enum { CALL_ALIGNMENT = 16 };
    struct ts_machine *machine = &flow->machine;
    struct ts_value *sp = &state->registers[machine->abi->sp];
    unsigned word = machine->abi->word_size;
    if (state->facts.called_aligned && ts_is_in_first_frame(machine, *sp) &&
        sp->offset % CALL_ALIGNMENT == 0 && ts_flow_infer_pop(flow, state))
        *sp = ts_plus(&machine->terms, *sp, word);
    state->facts.called_aligned =
        ts_is_in_first_frame(machine, *sp) && ((uint64_t)sp->offset - word) % CALL_ALIGNMENT == 0;
    node->visit.unseen = true;
}

/* The operations that leave the return address have not run. */
static bool call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                 struct ts_place callee)
{
    struct ts_machine *machine = &flow->machine;
    struct ts_summary summary = {.kept = machine->abi->preserved, .returns = true};
    const struct ts_routine *routine = NULL;
    if (callee.address == node->step.address + node->step.length &&
        callee.address != flow->request.bounds.end &&
        !flow->code->boundaries->starts_function(flow->code, callee.address)) {
        run_link(flow, node, state); /* Only reads the pc: `bcl 20, 31, 1f; 1: mflr r30`. */
        node->step.flags &= (uint16_t)~TS_STEP_NO_RETURN;
        return true;
    }
    if (callee.address) {
        if (node->is_jump || !learn_callee(flow, state, callee, node->step.address, &summary)) {
            node->is_jump = true;
            node->step.flags &= (uint16_t)~TS_STEP_NO_RETURN;
            run_link(flow, node, state);
            jump(flow, node, state, callee);
            return false;
        }
        routine = ts_routine_at(flow->code, callee);
        if (routine && routine->kind == TS_ROUTINE_SWITCH) {
            switch_by_routine(flow, node, state, callee);
            return false;
        }
        set_destination(node, TS_STEP_CALL, callee);
        if (routine && routine->restores_link && ts_has_link_register(machine->abi)) {
            state->registers[machine->abi->link] =
                ts_state_word(machine, state, ts_state_sp(machine, state));
            ts_state_after_call(
                machine, state,
                (struct ts_summary){.kept = summary.kept | TS_BIT(machine->abi->link),
                                    .pops = machine->abi->word_size});
            node->step.flags |= TS_STEP_IN_PLACE;
            return true;
        }
        if (routine && routine->kind == TS_ROUTINE_INLINE &&
            !(node->step.flags & TS_STEP_NO_RETURN) && run_inline(flow, node, state, callee))
            return true;
    }
    set_destination(node, TS_STEP_CALL, callee);
    summary.kept |= flow->returns_through;
    node->visit.kept = summary.kept &= ~link_registers(node->instruction);
    if (machine->abi->callee_may_pop && !(routine && routine->saw_return)) {
        check_alignment(flow, node, state);
        summary.pops = node->pops_word ? machine->abi->word_size : 0;
    }
    if (!flow->outward && ts_has_link_register(machine->abi) && holds_context(machine, state))
        node->step.flags |= TS_STEP_EXPOSED;
    if (node->no_return || !summary.returns || flow->calls == TS_CALLS_END_PATHS)
        node->step.flags |= TS_STEP_NO_RETURN;
    if (node->step.flags & TS_STEP_NO_RETURN)
        return false;

    if (!flow->outward && ts_has_link_register(machine->abi))
        node->visit.doubtful =
            !ts_state_holds_return_address(machine, state, summary.kept) &&
            ts_state_holds_return_address(machine, state, ~link_registers(node->instruction));
    ts_state_after_call(machine, state, summary);
    if (state->facts.last_call != node->number)
        node->visit.call_before = state->facts.last_call;
    state->facts.last_call = node->number;
    state->facts.just_called = true;
    return true;
}

static void note_slot(struct ts_flow *flow, struct ts_value destination, bool *has_slot)
{
    uint64_t slot;
    *has_slot = ts_value_slot(&flow->machine.terms, destination, &slot);
    if (*has_slot)
        flow->machine.accessed =
            (struct ts_reference){.address = slot,
                                  .size = flow->machine.abi->word_size,
                                  .kind = TS_REFERENCE_SLOT,
                                  .pc_relative = flow->code->image->position_independent};
}

/* Assembly keeps its return address in a scratch register across calls of its own helpers, which
 * may be through pointers or in other files. No result comes back in such a register, so they kept
 * it. The copy may also have been made before a jump here:
 *
 *     f:  mov x15, x30;  b g          g:  blr x4;  ret x15
 */
static void infer_scratch_link(struct ts_flow *flow, const struct ts_flow_node *node,
                               const struct ts_state *state, struct ts_value destination)
{
    enum { RESULT_REGISTERS = 4 };
    struct ts_machine *machine = &flow->machine;
    const struct ts_abi *abi = machine->abi;
    if (flow->outward || ts_call_pushes_return(abi) || destination.offset ||
        !ts_same(ts_state_sp(machine, state), ts_initial(abi->sp)) ||
        ts_state_holds_return_address(machine, state, UINT64_MAX))
        return;
    bool was_clobbered = ts_left_by_call(destination);
    unsigned reg = was_clobbered ? destination.term % TS_BIT(TS_REGISTER_BITS)
                                 : destination.term - TS_TERM_REGISTER;
    if (reg >= abi->register_count || reg == abi->link || abi->preserved & TS_BIT(reg) ||
        reg - abi->system_calls.result_register < RESULT_REGISTERS)
        return;
    if (was_clobbered) {
        flow->must_restart |= !(flow->returns_through & TS_BIT(reg));
        flow->returns_through |= TS_BIT(reg);
    } else if (node->instruction->transfer == TS_TRANSFER_RETURN &&
               ts_same(machine->return_address, ts_initial(abi->link))) {
        machine->return_address = destination;
        flow->must_restart = true;
    }
}

static bool is_return_address(struct ts_flow *flow, struct ts_value destination)
{
    struct ts_machine *machine = &flow->machine;
    uint8_t second = machine->abi->second_link;
    if (!flow->outward && second != TS_NO_REGISTER && ts_same(destination, ts_initial(second)) &&
        !ts_same(destination, machine->return_address)) {
        machine->return_address = destination; /* It is a save routine. */
        flow->must_restart = true;
    }
    return !flow->outward && ts_same(destination, machine->return_address);
}

/* A throw ends by moving sp up by what a callee returned. That callee has by then overwritten the
 * frame's saved registers, the return address among them, with those of the catcher. */
static void note_throw(struct ts_flow *flow, const struct ts_state *state)
{
    const struct ts_term *sum =
        ts_compound(&flow->machine.terms, ts_state_sp(&flow->machine, state).term);
    if (!flow->outward && sum && sum->kind == TS_OP_ADD && sum->scale == 1 &&
        sum->base == ts_initial(flow->machine.abi->sp).term && ts_left_by_call(sum->operand))
        flow->overwriting_call = ts_left_by_call(sum->operand);
}

static bool is_switch_routine(const struct ts_flow *flow)
{
    const struct ts_routine *routine = flow->machine.abi->linkage.jumps_far_by_call
                                           ? ts_routine_at(flow->code, flow->request.entry)
                                           : NULL;
    return routine && routine->kind == TS_ROUTINE_SWITCH;
}

static void judge_return(struct ts_flow *flow, struct ts_flow_node *node,
                         const struct ts_state *state, struct ts_value destination)
{
    const struct ts_machine *machine = &flow->machine;
    const struct ts_abi *abi = machine->abi;
    struct ts_value sp = ts_state_sp(machine, state);
    bool to_caller = ts_same(destination, machine->return_address) ||
                     (!flow->outward && is_switch_routine(flow));
    node->step.kind = TS_STEP_RETURN;
    leave(flow, node, state, destination);
    if (flow->outward)
        return;
    if (!ts_is_in_first_frame(machine, sp) || sp.offset != (int32_t)sp.offset) {
        node->visit.doubtful = ts_is_blurred(sp);
        if (!to_caller && !ts_is_blurred(sp))
            node->step.kind = TS_STEP_SWITCH;
        return;
    }
    int64_t surplus = sp.offset - ts_abi_pushed_by_call(abi);
    bool by_second_link =
        ts_has_second_link(abi) && ts_same(destination, ts_initial(abi->second_link));
    if (surplus - ts_extra_pops(abi, node->instruction) == -abi->word_size)
        ts_flow_infer_pop(flow, state);
    node->visit.sp_after = (int32_t)surplus;
    node->visit.confirms =
        to_caller && (!surplus || by_second_link || (surplus > 0 && ts_abi_pushed_by_call(abi)));
    /* A helper with several ways on, beside its plain return: `cbz w0, 1f; ret; 1: ret x14`. */
    node->visit.goes_elsewhere = !node->visit.confirms && ts_has_link_register(abi) && !surplus &&
                                 ts_is_initial(destination) &&
                                 ts_same(state->registers[abi->link], machine->return_address);
    node->visit.contradicts = !node->visit.confirms && !node->visit.goes_elsewhere;
    node->visit.return_call = state->facts.last_call;
}

/* The loader's lazy resolver is entered with words pushed, and pops them before it goes on. */
static bool pops_and_passes_on(const struct ts_machine *machine, const struct ts_state *state,
                               struct ts_value destination, bool is_return)
{
    struct ts_value sp = ts_state_sp(machine, state);
    return ts_is_in_first_frame(machine, sp) && sp.offset > 0 &&
           (!is_return || ts_left_by_call(destination));
}

/* From mid-function, few indirect jumps can be told from a jump table: one through the slot of an
 * import, and one that takes a frame down and goes where a callee said to. */
static bool is_known_tail_call(const struct ts_flow *flow, const struct ts_flow_node *node,
                               const struct ts_state *state, struct ts_value destination,
                               bool has_slot)
{
    const struct ts_machine *machine = &flow->machine;
    struct ts_value sp = ts_state_sp(machine, state);
    if (has_slot)
        return ts_image_import(flow->code->image, machine->accessed.address);
    bool is_result = ts_left_by_call(destination) ||
                     (flow->starts_at_return &&
                      ts_same(destination, ts_initial(machine->abi->system_calls.result_register)));
    return node->step.address == flow->tail_jump ||
           (is_result && ts_is_initial(sp) && sp.offset > 0);
}

/* Whether a return's destination was put in place to be jumped to, as by `push %rax; ret`, and is
 * not just what a frame held or a caller left in a register. */
static bool was_put_there(const struct ts_machine *machine, struct ts_value destination)
{
    if (!ts_is_initial(destination))
        return !ts_is_blurred(destination) || ts_left_by_call(destination);
    return ts_call_pushes_return(machine->abi) && destination.term >= TS_TERM_REGISTER &&
           !(machine->abi->preserved & TS_BIT(destination.term - TS_TERM_REGISTER));
}

static bool keeps_frame(const struct ts_machine *machine, const struct ts_state *state)
{
    struct ts_value sp = ts_state_sp(machine, state);
    return ts_state_holds_return_address(machine, state, UINT64_MAX) &&
           (ts_is_in_first_frame(machine, sp) || ts_is_blurred(sp) ||
            ts_is_in_first_frame(machine, state->registers[machine->abi->frame_pointer]));
}

static void jump_indirectly(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                            struct ts_value destination)
{
    struct ts_machine *machine = &flow->machine;
    bool frameless = is_frameless(flow, node, state), has_slot;
    bool was_table = node->step.kind == TS_STEP_TABLE_JUMP;
    bool went_astray = node->step.kind == TS_STEP_JUMP &&
                       !ts_flow_is_likely_case(flow, node, node->step.destination);
    if (ts_is_constant(destination) && node->awaits_table)
        return;
    if (ts_is_constant(destination)) {
        jump(flow, node, state,
             ts_flow_pointed_place(flow, node, ts_address_of(&machine->terms, destination)));
        return;
    }
    uint64_t slot, label;
    if (!frameless && !flow->outward && ts_value_slot(&machine->terms, destination, &slot) &&
        ts_image_pointer(flow->code->image, slot, &label) &&
        ts_flow_is_likely_case(flow, node, label) &&
        ts_flow_is_code(flow, ts_flow_pointed_place(flow, node, label).address)) {
        jump(flow, node, state,
             ts_flow_pointed_place(flow, node, label)); /* The address of a label, from the GOT. */
        return;
    }
    node->step.destination = 0;
    /* The shared jump of a computed goto is found from the first edge into it, and stays so. */
    if (ts_flow_through_table(flow, node, state, destination, frameless)) {
        node->table = destination;
        flow->must_restart |= went_astray && !node->awaits_table;
        node->awaits_table |= went_astray;
        return;
    }
    if (was_table && ts_flow_through_table(flow, node, state, node->table, frameless))
        return;
    note_slot(flow, destination, &has_slot);
    bool is_return = node->instruction->transfer == TS_TRANSFER_RETURN;
    if (flow->outward ? is_known_tail_call(flow, node, state, destination, has_slot)
                      : frameless && (!is_return || was_put_there(machine, destination))) {
        tail_call(flow, node, state, (struct ts_place){0}, has_slot);
    } else if (!flow->outward && pops_and_passes_on(machine, state, destination, is_return)) {
        tail_call(flow, node, state, (struct ts_place){0}, false);
        node->visit.contradicts = true;
    } else if (is_return || (flow->outward && ts_same(destination, machine->return_address))) {
        judge_return(flow, node, state, destination);
    } else {
        node->step.kind = keeps_frame(machine, state) ? TS_STEP_LOST_JUMP : TS_STEP_SWITCH;
        uint64_t distance = ts_map_get(&flow->landings, node->step.address);
        if (distance)
            ts_flow_edge(
                flow, node, state,
                (struct ts_place){node->step.address + distance, node->instruction->next_mode});
    }
}

static bool system_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
                        struct ts_value number)
{
    const struct ts_system_calls *calls = &flow->machine.abi->system_calls;
    if (ts_system_call_ends(flow->machine.abi, number)) {
        node->step.kind = TS_STEP_STOP;
        return false;
    }
    node->step.kind = TS_STEP_PLAIN;
    state->facts.cloned |= ts_is_constant(number) && number.offset &&
                           (number.offset == calls->clone || number.offset == calls->clone3);
    return true;
}

/* `mov lr, pc; bx r3` */
static bool has_just_linked(const struct ts_flow *flow, const struct ts_flow_node *node,
                            const struct ts_state *state)
{
    const struct ts_machine *machine = &flow->machine;
    if (ts_call_pushes_return(machine->abi))
        return false;
    struct ts_value link = state->registers[machine->abi->link];
    return link.term == TS_TERM_ADDRESS &&
           ts_place_of_pointer(machine->abi, ts_address_of(&machine->terms, link)).address ==
               node->step.address + node->step.length;
}

/*     auipc t1, HIGH; jalr ra, 0(t1)       the low part happens to be 0 */
static bool follows_its_high_part(const struct ts_flow *flow, const struct ts_flow_node *node,
                                  uint64_t destination)
{
    struct ts_instruction before;
    struct ts_place place = {node->step.address - node->step.length, 0};
    return ts_image_decode(flow->code->image, place, &before) && before.op_count == 1 &&
           before.ops->flags & TS_OP_PAGE && (uint64_t)before.ops->immediate == destination;
}

bool ts_flow_transfer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state)
{
    const struct ts_instruction *instruction = node->instruction;
    struct ts_machine *machine = &flow->machine;
    struct ts_value number = state->registers[machine->abi->system_calls.number_register];
    ts_state_run(machine, state, instruction, false);
    if (!(instruction->flags & TS_PREDICATED))
        ts_state_assume(machine, state, instruction->flag_set, instruction->condition);
    struct ts_value destination = state->registers[TS_TEMP0];
    node->visit.confirms = node->visit.contradicts = node->visit.doubtful = false;

    switch (instruction->transfer) {
    case TS_TRANSFER_JUMP:
        jump(flow, node, state, ts_destination(instruction));
        return false;
    case TS_TRANSFER_CALL:
        return call(flow, node, state, ts_destination(instruction));
    case TS_TRANSFER_SYSTEM_CALL:
        return system_call(flow, node, state, number);
    case TS_TRANSFER_TRAP:
        node->step.kind = TS_STEP_STOP;
        return false;
    default:
        break;
    }
    bool is_call = ts_is_call(instruction) || has_just_linked(flow, node, state), has_slot;
    if (!is_call) {
        note_throw(flow, state);
        infer_scratch_link(flow, node, state, destination);
    }
    if (is_return_address(flow, destination) &&
        (!is_call || ts_same(ts_state_sp(machine, state), ts_initial(machine->abi->sp)))) {
        judge_return(flow, node, state, destination);
        return false;
    }
    if (!is_call) {
        jump_indirectly(flow, node, state, destination);
        return false;
    }
    note_slot(flow, destination, &has_slot);
    /* Only `auipc; jalr` and its like are as good as direct: other pointers may have changed. */
    uint64_t address = ts_address_of(&machine->terms, destination);
    bool direct = destination.term == TS_TERM_ADDRESS &&
                  (machine->formed.address || follows_its_high_part(flow, node, address));
    if (direct)
        machine->formed.address = 0;
    return call(flow, node, state,
                direct ? ts_flow_pointed_place(flow, node, address) : (struct ts_place){0});
}
