#include "core/functions/shape.h"

#include "core/base/sort.h"
#include "core/flow/callees.h"
#include "core/functions/boundaries.h"
#include "core/functions/hints.h"
#include "core/functions/linear.h"
#include "core/isa/linkage.h"
#include "core/isa/operations.h"

enum { CALL_ALIGNMENT = 16, MAX_LEAF_SCAN = 96, FAR = 1 << 15 };

struct signs {
    /* Calls with the stack as a function's own calls have it, and as its blocks would see it. */
    unsigned framed_calls, bare_calls;
    bool returns_itself, pushes, pops_others;
};

/* A function may have hundreds of cold blocks and unreached cases, which must not each walk all of
 * it. So the walk stops at the function before, and on jumping far into the middle of another. */
static bool stops_walk(void *context, uint64_t address)
{
    struct ts_trial *trial = context;
    const struct ts_image *image = trial->code->image;
    if (ts_range_holds(trial->before, address) ||
        (address != trial->local_entry && ts_function_starts_at(trial->code, address)))
        return true;
    if (address - trial->start.address + FAR < 2 * (uint64_t)FAR || trial->is_hint)
        return false;
    if (!trial->has_gone_far && image->abi->linkage.cold_parts)
        trial->is_cold =
            address % CALL_ALIGNMENT && ts_is_run_into(image, (struct ts_place){address, 0});
    trial->has_gone_far = true;
    return trial->is_cold &&
           !ts_range_holds((struct ts_range){trial->start.address, trial->limit}, address);
}

static bool moves_stack(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    TS_EACH_OP (op, instruction)
        if (op->kind == TS_OP_ADD && op->target == abi->sp)
            return true;
    return false;
}

/* Compilers and assembly both call routines of their own without aligning the stack. One that
 * builds a frame and then calls is not of those. */
static bool needs_aligned_stack(struct ts_code *code, const struct ts_step *call)
{
    struct ts_place place = {call->destination, call->destination_mode};
    struct ts_instruction instruction;
    uint64_t slot, furthest = 0;
    bool has_frame = false;
    if (!place.address || ts_stub_slot(code, place, &slot))
        return place.address;
    for (unsigned count = 0; count < MAX_LEAF_SCAN; count++) {
        if (!ts_image_decode(code->image, place, &instruction))
            return true;
        if (ts_is_call(&instruction))
            return has_frame;
        has_frame |= moves_stack(code->image->abi, &instruction);
        place = ts_place_after(place, &instruction);
        if (instruction.transfer == TS_TRANSFER_JUMP && instruction.destination > furthest)
            furthest = instruction.destination;
        if (instruction.transfer == TS_TRANSFER_RETURN && place.address > furthest)
            break;
    }
    return false;
}

static void note_call(struct ts_trial *trial, const struct ts_step *step, struct signs *signs)
{
    unsigned pushed = ts_abi_pushed_by_call(trial->code->image->abi);
    if (step->depth == TS_DEPTH_UNKNOWN || step->flags & TS_STEP_IN_PLACE)
        return;
    if (step->depth > 0 && (!pushed || (step->depth + pushed) % CALL_ALIGNMENT == 0)) {
        signs->framed_calls++;
    } else if (step->depth <= 0 || step->depth % CALL_ALIGNMENT == 0) {
        signs->bare_calls++;
        if (step->depth <= 0 && !trial->calls_bare && !trial->is_hint)
            trial->calls_bare =
                pushed ? needs_aligned_stack(trial->code, step) : !trial->walk.confirmed;
    }
}

/* and $-16, %esp */
static bool realigns_stack(const struct ts_trial *trial, const struct ts_step *step)
{
    const struct ts_image *image = trial->code->image;
    struct ts_instruction instruction;
    return ts_image_decode(image, (struct ts_place){step->address, step->mode}, &instruction) &&
           instruction.op_count && instruction.ops[0].kind == TS_OP_AND &&
           instruction.ops[0].target == image->abi->sp;
}

static struct signs read_signs(struct ts_trial *trial)
{
    const struct ts_walk *walk = &trial->walk;
    struct ts_range before = trial->before;
    struct signs signs = {0};
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        bool rejoins = step->kind != TS_STEP_CALL && ts_range_holds(before, step->destination) &&
                       step->destination > before.start + TS_LOCAL_ENTRY;
        trial->rejoins |= rejoins;
        trial->returns |= (step->kind == TS_STEP_RETURN && walk->confirmed) ||
                          (step->kind == TS_STEP_TAIL_CALL && !rejoins);
        signs.pops_others |= step->depth < 0 && step->depth != TS_DEPTH_UNKNOWN;
        signs.pushes |= step->depth > 0;
        signs.returns_itself |= step->kind == TS_STEP_RETURN && trial->walk.confirmed;
        if (step->kind == TS_STEP_CALL)
            note_call(trial, step, &signs);
        else if (step > walk->steps && step->depth == TS_DEPTH_UNKNOWN && step[-1].depth >= 0)
            signs.framed_calls += realigns_stack(trial, step - 1);
    }
    return signs;
}

/* A call with no frame comes first in what follows a call that never returns. If the walk went past
 * such a call, what it says of returns is about the next function. */
static bool starts_with_bare_call(const struct ts_trial *trial)
{
    for (uint32_t i = 0; trial->calls_bare && i < trial->count && !trial->steps[i].depth; i++)
        if (trial->steps[i].kind == TS_STEP_CALL && !(trial->steps[i].flags & TS_STEP_IN_PLACE))
            return true;
    return false;
}

static enum ts_shape shape_of(struct ts_trial *trial)
{
    const struct ts_walk *walk = &trial->walk;
    struct signs signs = read_signs(trial);
    bool is_framed = signs.framed_calls > signs.bare_calls;
    if (walk->undecodable && !trial->returns && !trial->rejoins && !is_framed)
        return TS_SHAPE_JUNK;
    if (trial->rejoins || (trial->is_cold && !signs.framed_calls && !signs.returns_itself) ||
        starts_with_bare_call(trial) || (trial->calls_bare && !is_framed))
        return TS_SHAPE_FRAGMENT;
    if (trial->returns && !walk->contradicted && !walk->undecodable)
        return signs.pushes ? TS_SHAPE_FRAMED : TS_SHAPE_RETURNS;
    if (is_framed && (!signs.pops_others || trial->returns))
        return TS_SHAPE_FRAMED;
    return walk->contradicted || signs.pops_others || signs.bare_calls ? TS_SHAPE_FRAGMENT
                                                                       : TS_SHAPE_UNCLEAR;
}

bool ts_trial_walk(struct ts_trial *trial)
{
    struct ts_walk *walk = &trial->walk;
    uint64_t start = trial->start.address;
    struct ts_walk_request request = {.entry = trial->start,
                                      .bounds = {start, trial->limit},
                                      .is_entry = stops_walk,
                                      .context = trial,
                                      .check_callees = true};
    uint64_t pointer = ts_pointer_to(trial->code, start);
    trial->is_hint = ts_hint_at(trial->code, start).trust ||
                     (pointer && pointer - start + FAR >= 2 * (uint64_t)FAR);
    trial->local_entry = start + ts_local_entry_offset(trial->code->image, start);
    if (!ts_walk(trial->code, &request, walk) || !(trial->steps = ts_walk_step_at(walk, start)))
        return false;
    size_t end =
        ts_count_up_to(walk->steps, walk->step_count, sizeof *walk->steps, trial->limit - 1);
    trial->count = (uint32_t)(walk->steps + end - trial->steps);

    trial->shape = shape_of(trial);
    return true;
}

enum ts_shape ts_shape_at(const struct ts_trial *outer, struct ts_place place, uint32_t *size)
{
    struct ts_code *code = outer->code;
    size_t mark = code->scratch->used;
    struct ts_trial trial = {.code = code,
                             .start = place,
                             .limit = outer->limit,
                             .before = {outer->start.address, place.address}};
    ts_trial_walk(&trial);
    code->scratch->used = mark;
    *size = trial.count;
    return trial.shape;
}
