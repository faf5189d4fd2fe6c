#include "core/flow/transfers.h"

#include "core/flow/calls.h"
#include "core/flow/cases.h"
#include "core/flow/joins.h"
#include "core/flow/jump_tables.h"
#include "core/flow/jumps.h"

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
    if (flow->mid_function || ts_call_pushes_return(abi) || destination.offset ||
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
    if (!flow->mid_function && second != TS_NO_REGISTER &&
        ts_same(destination, ts_initial(second)) &&
        !ts_same(destination, machine->return_address)) {
        machine->return_address = destination; /* It is a save routine. */
        flow->must_restart = true;
    }
    return !flow->mid_function && ts_same(destination, machine->return_address);
}

/* A throw ends by moving sp up by what a callee returned. That callee has by then overwritten the
 * frame's saved registers, the return address among them, with those of the catcher. */
static void note_throw(struct ts_flow *flow, const struct ts_state *state)
{
    const struct ts_term *sum =
        ts_compound(&flow->machine.terms, ts_state_sp(&flow->machine, state).term);
    if (!flow->mid_function && sum && sum->kind == TS_OP_ADD && sum->scale == 1 &&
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

static void note_return(struct ts_flow *flow, struct ts_flow_node *node,
                        const struct ts_state *state, struct ts_value destination)
{
    const struct ts_machine *machine = &flow->machine;
    const struct ts_abi *abi = machine->abi;
    struct ts_value sp = ts_state_sp(machine, state);
    bool to_caller = ts_same(destination, machine->return_address) ||
                     (!flow->mid_function && is_switch_routine(flow));
    node->step.kind = TS_STEP_RETURN;
    ts_flow_exit(flow, node, state, destination);
    if (flow->mid_function)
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
    /* A helper with several exits, beside its plain return: `cbz w0, 1f; ret; 1: ret x14`. */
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
    bool frameless = ts_flow_mark_if_frameless(flow, node, state), has_slot;
    bool was_table = node->step.kind == TS_STEP_TABLE_JUMP;
    bool had_unlikely_case = node->step.kind == TS_STEP_JUMP &&
                             !ts_flow_is_likely_case(flow, node, node->step.destination);
    if (ts_is_constant(destination) && node->awaits_table)
        return;
    if (ts_is_constant(destination)) {
        ts_flow_jump(
            flow, node, state,
            ts_flow_pointed_place(flow, node, ts_address_of(&machine->terms, destination)));
        return;
    }
    uint64_t slot, label;
    if (!frameless && !flow->mid_function && ts_value_slot(&machine->terms, destination, &slot) &&
        ts_image_pointer(flow->code->image, slot, &label) &&
        ts_flow_is_likely_case(flow, node, label) &&
        ts_flow_is_code(flow, ts_flow_pointed_place(flow, node, label).address)) {
        ts_flow_jump(
            flow, node, state,
            ts_flow_pointed_place(flow, node, label)); /* The address of a label, from the GOT. */
        return;
    }
    node->step.destination = 0;
    /* The shared jump of a computed goto is found from the first edge into it, and stays so. */
    if (ts_flow_through_table(flow, node, state, destination, frameless)) {
        node->table = destination;
        flow->must_restart |= had_unlikely_case && !node->awaits_table;
        node->awaits_table |= had_unlikely_case;
        return;
    }
    if (was_table && ts_flow_through_table(flow, node, state, node->table, frameless))
        return;
    note_slot(flow, destination, &has_slot);
    bool is_return = node->instruction->transfer == TS_TRANSFER_RETURN;
    if (flow->mid_function ? is_known_tail_call(flow, node, state, destination, has_slot)
                           : frameless && (!is_return || was_put_there(machine, destination))) {
        ts_flow_tail_call(flow, node, state, (struct ts_place){0}, has_slot);
    } else if (!flow->mid_function && pops_and_passes_on(machine, state, destination, is_return)) {
        ts_flow_tail_call(flow, node, state, (struct ts_place){0}, false);
        node->visit.contradicts = true;
    } else if (is_return || (flow->mid_function && ts_same(destination, machine->return_address))) {
        note_return(flow, node, state, destination);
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
        ts_flow_jump(flow, node, state, ts_destination(instruction));
        return false;
    case TS_TRANSFER_CALL:
        return ts_flow_call(flow, node, state, ts_destination(instruction));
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
        note_return(flow, node, state, destination);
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
    return ts_flow_call(flow, node, state,
                        direct ? ts_flow_pointed_place(flow, node, address) : (struct ts_place){0});
}
