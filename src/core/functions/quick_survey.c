/* A survey in one pass over a function's bytes, for the plain compiled code that big files are made
 * of. It gives up on anything that would need dataflow, and never says that a function can move. */
#include "core/functions/survey.h"
#include "core/isa/operations.h"
#include "core/isa/skim.h"

/* What is known of the place at each byte of the body. Otherwise it is the depth there, plus DEPTH.
 */
enum { UNSEEN, NO_DEPTH, DEPTH, MAX_BODY = 1 << 20, MAX_DEPTH = 1 << 28 };

/* Fewer might all be in code that never runs. */
enum { FEWEST_BLOCKERS = 3 };

struct pass {
    struct ts_code *code;
    const struct ts_function *function;
    struct ts_survey *out;
    ts_skimmer *skim;
    uint32_t *places;
    uint32_t depth;      /* Plus DEPTH, or NO_DEPTH after `leave`, or UNSEEN after a jump. */
    uint32_t body_depth; /* At the latest branch with a frame: that of blocks that no jump names. */
    struct ts_range cold; /* The latest cold part that was found to push nothing. */
    uint32_t deepest;
    bool may_be_dead; /* Since a jump or a call, nothing has shown that this code runs. */
    bool has_guessed, is_blocked; /* Surely so: by something before the first guess. */
    struct ts_instruction instruction;
};

struct step {
    struct ts_skimmed skimmed;
    int64_t pushed;
    bool leaves; /* It sets sp from the frame pointer. */
};

static bool block(struct pass *pass, uint64_t address, enum ts_blocker_kind kind, uint64_t target)
{
    struct ts_blocker *added = TS_APPEND(pass->code->scratch, pass->out->blockers);
    if (added)
        *added = (struct ts_blocker){address, target, (uint8_t)kind};
    pass->is_blocked |= !pass->has_guessed;
    return added;
}

/* Puts a decoded instruction in the form of a skimmed one. False if it moves sp unforeseeably. */
static bool decode(struct pass *pass, uint64_t address, struct step *out)
{
    const struct ts_abi *abi = pass->code->image->abi;
    struct ts_instruction *instruction = &pass->instruction;
    if (!ts_image_decode(pass->code->image, (struct ts_place){address, 0}, instruction))
        return false;
    *out = (struct step){.skimmed = {instruction->destination, 0, 0, instruction->length,
                                     instruction->transfer, instruction->condition != TS_ALWAYS}};
    TS_EACH_OP (op, instruction) {
        if (ts_op_written(op) != abi->sp || instruction->transfer)
            continue;
        if (op->kind != TS_OP_ADD || op->b != TS_NO_REGISTER ||
            (op->a != abi->sp && op->a != abi->frame_pointer))
            return false;
        out->leaves |= op->a != abi->sp;
        out->pushed -= op->immediate;
    }
    return true;
}

/* What the next instruction does. `pass->instruction.op_count` is 0 if it was only skimmed. */
static bool read_step(struct pass *pass, const struct ts_table *bytes, uint64_t address,
                      struct step *out)
{
    uint64_t offset = address - bytes->address;

    if (offset + TS_SKIM_ROOM > bytes->size ||
        !pass->skim(bytes->bytes + offset, address, &out->skimmed) ||
        (out->skimmed.transfer && ts_environment_of(pass->code->image)->patches_itself))
        return decode(pass, address, out);
    pass->instruction.op_count = 0;
    out->pushed = out->skimmed.pushed;
    out->leaves = false;
    return true;
}

/* Of a call, or of any transfer through the slot of an import. */
static bool note_callee(struct pass *pass, const struct ts_skimmed *step)
{
    const struct ts_op *load = pass->instruction.ops;
    uint64_t callee = step->transfer == TS_TRANSFER_CALL ? step->destination : 0;
    if (step->transfer && pass->instruction.op_count && load->kind == TS_OP_LOAD &&
        load->flags & TS_OP_PC_RELATIVE &&
        ts_image_import(pass->code->image, (uint64_t)load->immediate))
        callee = (uint64_t)load->immediate;
    return !callee || ts_survey_add_callee(pass->code, pass->out, callee);
}

static bool pushes_nothing(struct pass *pass, struct ts_range part)
{
    struct ts_table bytes = ts_image_bytes_from(pass->code->image, part.start);
    struct step step;
    for (uint64_t at = part.start; at < part.end; at += step.skimmed.length)
        if (!read_step(pass, &bytes, at, &step) || (step.pushed > 0 && !step.leaves) ||
            !note_callee(pass, &step.skimmed))
            return false;
    pass->cold = part;
    return true;
}

static bool jump_out(struct pass *pass, uint64_t from, uint64_t to)
{
    struct ts_function other;
    bool is_tail_call = pass->depth <= DEPTH && ts_function_starts_at(pass->code, to);
    return ((is_tail_call && ts_survey_add_callee(pass->code, pass->out, to)) ||
            ts_range_holds(pass->cold, to) ||
            (ts_function_at(pass->code, to, &other) &&
             other.entry.address == pass->function->entry.address &&
             pushes_nothing(pass, other.part))) &&
           block(pass, from, TS_BLOCKER_JUMP, to);
}

static bool jump(struct pass *pass, uint64_t from, uint64_t to)
{
    struct ts_range body = pass->function->body;
    if (!ts_range_holds(body, to))
        return jump_out(pass, from, to);
    uint32_t *place = &pass->places[to - body.start];
    if (*place == UNSEEN && to > from)
        *place = pass->depth;
    return *place == pass->depth;
}

/* With no frame, only an indexed load of an absolute address tells a switch from a tail call. */
static bool jump_indirectly(struct pass *pass, uint64_t from)
{
    const struct ts_op *load = pass->instruction.ops;
    bool is_indexed =
        load->kind == TS_OP_LOAD && load->a == TS_NO_REGISTER && load->b != TS_NO_REGISTER;
    if (load->flags & TS_OP_PC_RELATIVE ||
        (!is_indexed && pass->depth <= DEPTH && !pass->code->image->position_independent))
        return pass->depth <= DEPTH;
    pass->body_depth = pass->depth;
    return (is_indexed || pass->depth > DEPTH) &&
           block(pass, from, TS_BLOCKER_JUMP_TABLE, is_indexed ? (uint64_t)load->immediate : 0);
}

static bool transfer(struct pass *pass, uint64_t address, const struct ts_skimmed *step)
{
    switch (step->transfer) {
    case TS_TRANSFER_JUMP:
        return jump(pass, address, step->destination);
    case TS_TRANSFER_CALL:
        if (pass->body_depth == DEPTH)
            pass->body_depth = pass->depth;
        return step->destination == pass->function->entry.address ||
               (!ts_range_holds(pass->function->body, step->destination) &&
                block(pass, address, TS_BLOCKER_CALL, step->destination));
    case TS_TRANSFER_INDIRECT_JUMP:
        return jump_indirectly(pass, address);
    case TS_TRANSFER_RETURN:
        return pass->depth <= DEPTH;
    default:
        return true;
    }
}

static bool refer(struct pass *pass, uint64_t address)
{
    const struct ts_instruction *instruction = &pass->instruction;
    TS_EACH_OP (op, instruction) {
        uint64_t target = (uint64_t)op->immediate;
        if (op->flags & TS_OP_PC_RELATIVE && !(op->flags & TS_OP_LINK))
            return !ts_range_holds(pass->function->body, target) &&
                   block(
                       pass, address,
                       ts_blocker_for_reference(pass->code->image, target, op->kind == TS_OP_LOAD),
                       target);
    }
    return true;
}

/* Takes on the depth that jumps bring to `offset`. After a call, the two need not agree. */
static bool arrive(struct pass *pass, uint64_t offset)
{
    uint32_t *place = &pass->places[offset];
    if (*place >= DEPTH && pass->depth >= DEPTH && *place != pass->depth && !pass->may_be_dead)
        return false;
    pass->has_guessed |= *place < DEPTH && pass->may_be_dead;
    pass->depth = *place >= DEPTH ? *place : pass->depth ? pass->depth : pass->body_depth;
    *place = pass->depth;
    return true;
}

/* Moves on past an instruction. False if the depth makes no sense. */
static bool advance(struct pass *pass, const struct step *step)
{
    uint8_t kind = step->skimmed.transfer;
    bool is_call = kind == TS_TRANSFER_CALL || kind == TS_TRANSFER_INDIRECT_CALL;
    if (step->leaves)
        pass->depth = NO_DEPTH;
    if (pass->depth >= DEPTH) {
        if ((uint64_t)(pass->depth - DEPTH + step->pushed) > MAX_DEPTH)
            return false;
        pass->depth += (uint32_t)step->pushed;
    }
    pass->deepest = pass->depth > pass->deepest ? pass->depth : pass->deepest;
    pass->may_be_dead = is_call || (pass->may_be_dead && !kind && !step->pushed);
    if (step->skimmed.conditional && pass->depth > DEPTH) {
        pass->body_depth = pass->depth;
    } else if (kind && !is_call && !step->skimmed.conditional && kind != TS_TRANSFER_SYSTEM_CALL) {
        pass->depth = UNSEEN;
        pass->may_be_dead = true;
    }
    return true;
}

static bool run(struct pass *pass)
{
    struct ts_range body = pass->function->body;
    struct ts_table bytes = ts_image_bytes_from(pass->code->image, body.start);
    struct step step;
    uint64_t at = body.start;
    for (; at < body.end; at += step.skimmed.length)
        if (!arrive(pass, at - body.start) || !read_step(pass, &bytes, at, &step) ||
            !refer(pass, at) || !note_callee(pass, &step.skimmed) ||
            !transfer(pass, at, &step.skimmed) || !advance(pass, &step))
            return false;
    pass->out->frame_size = pass->deepest - DEPTH + ts_abi_pushed_by_call(pass->code->image->abi);
    return at == body.end && pass->may_be_dead &&
           (pass->is_blocked || pass->out->blockers.count >= FEWEST_BLOCKERS);
}

bool ts_survey_quickly(struct ts_code *code, const struct ts_function *function,
                       struct ts_survey *out)
{
    const struct ts_abi *abi = code->image->abi;
    size_t mark = code->scratch->used;
    uint64_t size = function->body.end - function->body.start;
    struct pass pass = {.code = code,
                        .function = function,
                        .out = out,
                        .skim = abi->skim,
                        .depth = DEPTH,
                        .body_depth = DEPTH,
                        .deepest = DEPTH};
    *out = (struct ts_survey){.alignment = abi->instruction_alignment, .has_frame_size = true};
    if (pass.skim && function->certain && size < MAX_BODY &&
        (pass.places = TS_NEW(code->scratch, uint32_t, (size_t)size)) && run(&pass))
        return true;
    code->scratch->used = mark;
    return false;
}
