#include "core/flow/calls.h"

#include "core/flow/cases.h"
#include "core/flow/far_jumps.h"
#include "core/flow/joins.h"
#include "core/flow/jumps.h"
#include "core/isa/operations.h"

/* How near a callee must be for the call to be checked for being a jump. */
enum { NEAR = 1 << 12 };

/* Whether the frame cannot be found again if the callee keeps only what the ABI says. */
static bool relies_on_scratch(const struct ts_flow *flow, const struct ts_state *state)
{
    const struct ts_machine *machine = &flow->machine;
    return flow->mid_function || flow->code->walk_nesting ||
           !ts_state_holds_return_address(machine, state, machine->abi->preserved) ||
           !ts_is_in_first_frame(machine, ts_state_sp(machine, state));
}

static uint64_t link_registers(const struct ts_instruction *instruction)
{
    uint64_t registers = 0;
    TS_EACH_OP (op, instruction)
        if (op->flags & TS_OP_LINK && op->target < TS_TEMP0)
            registers |= TS_BIT(op->target);
    return registers;
}

static void run_link(struct ts_flow *flow, const struct ts_flow_node *node, struct ts_state *state)
{
    flow->buffer.op_count = 0;
    flow->buffer.spoiled_flags = 0;
    TS_EACH_OP (op, node->instruction) {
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
    ts_step_set_destination(node, TS_STEP_LOST_JUMP, routine);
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
    return flow->mid_function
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

bool ts_flow_call(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state,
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
            ts_flow_jump(flow, node, state, callee);
            return false;
        }
        routine = ts_routine_at(flow->code, callee);
        if (routine && routine->kind == TS_ROUTINE_SWITCH) {
            switch_by_routine(flow, node, state, callee);
            return false;
        }
        ts_step_set_destination(node, TS_STEP_CALL, callee);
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
    ts_step_set_destination(node, TS_STEP_CALL, callee);
    summary.kept |= flow->returns_through;
    node->visit.kept = summary.kept &= ~link_registers(node->instruction);
    if (machine->abi->callee_may_pop && !(routine && routine->saw_return)) {
        check_alignment(flow, node, state);
        summary.pops = node->pops_word ? machine->abi->word_size : 0;
    }
    if (!flow->mid_function && ts_has_link_register(machine->abi) && holds_context(machine, state))
        node->step.flags |= TS_STEP_EXPOSED;
    if (node->no_return || !summary.returns || flow->calls == TS_CALLS_END_PATHS)
        node->step.flags |= TS_STEP_NO_RETURN;
    if (node->step.flags & TS_STEP_NO_RETURN)
        return false;

    if (!flow->mid_function && ts_has_link_register(machine->abi))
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
