#include "core/rules/trampolines.h"

#include "core/flow/entry_flow.h"
#include "core/functions/extents.h"
#include "core/isa/operations.h"
#include "core/rules/entry_frames.h"

enum { MAX_SIGNAL_INSTRUCTIONS = 4, MAX_SIGNAL_BYTES = 8, MAX_COROUTINE_INSTRUCTIONS = 24 };

static bool decode_before(const struct ts_image *image, struct ts_place end, unsigned length,
                          struct ts_instruction *out)
{
    return ts_image_decode(image, (struct ts_place){end.address - length, end.mode}, out) &&
           out->length == length;
}

/* `mov lr, pc`, before a jump of `length` bytes that ends at `place`. */
static bool links_to(const struct ts_image *image, struct ts_place place, unsigned length,
                     struct ts_instruction *buffer)
{
    if (!decode_before(image, (struct ts_place){place.address - length, place.mode}, length,
                       buffer))
        return false;
    TS_EACH_OP (op, buffer)
        if (op->kind == TS_OP_ADD && op->target == image->abi->link &&
            op->flags & TS_OP_PC_RELATIVE &&
            ts_place_of_pointer(image->abi, (uint64_t)op->immediate).address == place.address)
            return true;
    return false;
}

bool ts_call_before(struct ts_code *code, struct ts_place place, struct ts_place *callee)
{
    const struct ts_image *image = code->image;
    size_t mark = code->scratch->used;
    struct ts_instruction *instruction = ts_arena_take(code->scratch, 1, sizeof *instruction);
    bool found = false;
    *callee = (struct ts_place){0};
    TS_EACH_BIT (length, instruction ? image->abi->call_lengths : 0) {
        if (!decode_before(image, place, length, instruction))
            continue;
        if (instruction->transfer == TS_TRANSFER_CALL &&
            instruction->destination == place.address &&
            !ts_function_starts_at(code, place.address))
            continue; /* It only reads the pc. */
        if (instruction->transfer == TS_TRANSFER_CALL) {
            /* The tail of other instructions can read as a call, but hardly as one into the code.
             */
            const struct ts_segment *segment = ts_image_segment(image, instruction->destination);
            if (segment && segment->executable) {
                *callee = ts_destination(instruction);
                found = true;
                break;
            }
            found = true;
        } else if (instruction->transfer == TS_TRANSFER_INDIRECT_CALL) {
            found = true;
        } else if (instruction->transfer != TS_TRANSFER_NONE && ts_has_link_register(image->abi)) {
            found |= links_to(image, place, length, instruction);
        }
    }
    code->scratch->used = mark;
    return found;
}

static void describe_signal_frame(const struct ts_abi *abi, const struct ts_signal_frame *frame,
                                  int32_t sp_offset, struct ts_rule_buffer *out)
{
    struct ts_expression base = ts_expression_sum(abi->sp, sp_offset + frame->offset);
    base.loads = frame->indirect;
    ts_saved_registers_rule(abi, &abi->signal, base, out);
}

/* Whether the instruction two before a system call changes sp. */
static bool pops_before(const struct ts_machine *machine, struct ts_place call,
                        struct ts_instruction *buffer)
{
    call.address -= 2 * (uint64_t)machine->abi->instruction_alignment;
    return ts_image_decode(machine->terms.image, call, buffer) && buffer->op_count &&
           buffer->ops[0].target == machine->abi->sp;
}

/* Runs from `start`, and reckons sp from what it is at `place`. */
static bool run_to_signal_return(struct ts_machine *machine, struct ts_state *state,
                                 struct ts_instruction *instruction, struct ts_place start,
                                 struct ts_place place, struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = machine->abi;
    bool passed = false;
    ts_state_reset(machine, state, false);
    for (unsigned count = 0; count < MAX_SIGNAL_INSTRUCTIONS; count++) {
        if (start.address == place.address) {
            passed = true;
            state->registers[abi->sp] = ts_initial(abi->sp);
        }
        if (!ts_image_decode(machine->terms.image, start, instruction))
            return false;
        if (instruction->transfer != TS_TRANSFER_NONE)
            break;
        ts_state_run(machine, state, instruction, true);
        start = ts_place_after(start, instruction);
    }
    struct ts_value number = state->registers[abi->system_calls.number_register];
    struct ts_value sp = ts_state_sp(machine, state);
    if (!passed || instruction->transfer != TS_TRANSFER_SYSTEM_CALL || !ts_is_constant(number) ||
        !ts_is_in_first_frame(machine, sp) || sp.offset != (int16_t)sp.offset)
        return false;
    const struct ts_signal_frame *frame = abi->system_calls.signal_returns;
    if (frame[1].number == number.offset &&
        (frame[0].number != number.offset || !pops_before(machine, start, instruction)))
        frame++;
    if (!frame->number || frame->number != number.offset)
        return false;
    describe_signal_frame(abi, frame, (int32_t)sp.offset, out);
    return true;
}

bool ts_signal_rule(struct ts_code *code, struct ts_place place, bool inside,
                    struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = code->image->abi;
    size_t mark = code->scratch->used;
    struct ts_machine machine;
    ts_machine_init(&machine, code, false);
    struct ts_state *state = ts_state_create(&machine);
    struct ts_instruction *instruction = ts_arena_take(code->scratch, 1, sizeof *instruction);
    bool found = state && instruction &&
                 run_to_signal_return(&machine, state, instruction, place, place, out);
    /* At the system call itself, its number was set just before. */
    if (!found && inside && state && instruction &&
        ts_image_decode(code->image, place, instruction) &&
        instruction->transfer == TS_TRANSFER_SYSTEM_CALL)
        for (unsigned back = abi->instruction_alignment; !found && back <= MAX_SIGNAL_BYTES;
             back += abi->instruction_alignment)
            found = run_to_signal_return(&machine, state, instruction,
                                         (struct ts_place){place.address - back, place.mode}, place,
                                         out);
    code->scratch->used = mark;
    return found;
}

bool ts_signal_rule_past_end(struct ts_code *code, struct ts_place place,
                             struct ts_rule_buffer *out)
{
    enum { LONGEST_SYSTEM_CALL = 4 };
    size_t mark = code->scratch->used;
    struct ts_instruction *instruction = ts_arena_take(code->scratch, 1, sizeof *instruction);
    bool found = false;
    for (unsigned length = 2; instruction && !found && length <= LONGEST_SYSTEM_CALL; length += 2)
        found =
            decode_before(code->image, place, length, instruction) &&
            instruction->transfer == TS_TRANSFER_SYSTEM_CALL &&
            ts_signal_rule(code, (struct ts_place){place.address - length, place.mode}, true, out);
    code->scratch->used = mark;
    return found;
}

/* What a few instructions do, if that is all the code that a place leads to. */
struct short_code {
    bool returns, jumps_away, calls;
    unsigned branches;
};

/* With no symbols, nothing else says that `b exit` leaves. */
static bool is_far(void *start, uint64_t address)
{
    enum { NEAR = 64 };
    return address - *(const uint64_t *)start + NEAR > 2 * (uint64_t)NEAR;
}

static bool read_short_code(struct ts_code *code, struct ts_place place,
                            enum ts_calls_policy policy, struct short_code *out)
{
    size_t mark = code->scratch->used;
    struct ts_walk_request request = {
        .entry = place, .is_entry = is_far, .context = &place.address};
    struct ts_flow *flow = ts_flow_create(code, &request, false, MAX_COROUTINE_INSTRUCTIONS);
    bool is_short = flow && ts_flow_solve(flow, policy) && !flow->over_limit;
    *out = (struct short_code){0};
    for (uint32_t i = 0; is_short && i < flow->nodes.count; i++) {
        const struct ts_flow_node *node = flow->nodes.items[i];
        enum ts_step_kind kind = node->step.kind;
        if (!node->visit.leader)
            continue;
        is_short = node->instruction;
        out->returns |= kind == TS_STEP_RETURN;
        out->jumps_away |= kind == TS_STEP_TAIL_CALL || kind == TS_STEP_LOST_JUMP ||
                           kind == TS_STEP_SWITCH || node->step.flags & TS_STEP_FALLS_OUT;
        out->calls |= kind == TS_STEP_CALL || kind == TS_STEP_TAIL_CALL;
        out->branches += !!(node->step.flags & TS_STEP_CONDITIONAL);
    }
    code->scratch->used = mark;
    return is_short;
}

/* A function's entry, or a few instructions that do not use the stack as a function would:
 *
 *     mov (%rbx), %rdi; test %rdi, %rdi; je 1f; call setcontext; 1: call exit    glibc
 *     xor %rdi, %rdi; call _exit; hlt                                            Boost.Context
 */
bool ts_ends_coroutine(struct ts_code *code, struct ts_place place, bool follows_call)
{
    struct short_code seen;
    if (ts_function_starts_at(code, place.address))
        return true;
    if (!read_short_code(code, place, TS_CALLS_END_PATHS, &seen) || seen.returns)
        return false;
    return (seen.calls && seen.branches == 1) ||
           (!follows_call && read_short_code(code, place, TS_CALLS_SEARCHED, &seen) &&
            !seen.returns && !seen.jumps_away && !seen.branches);
}
