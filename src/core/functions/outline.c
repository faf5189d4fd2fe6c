#include "core/functions/outline.h"

#include "core/base/sort.h"
#include "core/functions/hints.h"
#include "core/functions/jump_search.h"
#include "core/functions/literals.h"
#include "core/functions/padding.h"
#include "core/isa/linkage.h"

enum {
    ALIGNMENT = 16,
    WIDEST_HOLE = 512,    /* Of unreached code in a function that has no frame, */
    WIDEST_SWITCH = 8192, /* and in one that has an indirect jump too. */
    MODE_SWITCH = 4,      /* bx pc; nop */
    LONGEST_CASE = 16,    /* Steps in a case of a switch that could be taken for a function. */
};

/* The place before a step. A tie is an edge that can be no tail call: it is conditional, or has a
 * frame, or leads into the midst of other code. */
struct joint {
    int32_t ties; /* How many cross it. */
    bool jumped_to, jumped_to_from_before, tied_to;
};

struct outliner {
    const struct ts_trial *trial;
    const struct ts_step *steps;
    struct joint *joints;
    bool jumps_indirectly;
};

static struct ts_place place_after(const struct ts_step *step)
{
    return (struct ts_place){ts_step_end(step), step->mode & TS_MODE_POINTER_BIT};
}

static bool goes_on(const struct ts_step *step)
{
    return step->kind == TS_STEP_PLAIN || step->flags & TS_STEP_CONDITIONAL ||
           (step->kind == TS_STEP_CALL && !(step->flags & TS_STEP_NO_RETURN));
}

static bool is_run_into(const struct outliner *outliner, uint32_t index)
{
    const struct ts_step *step = &outliner->steps[index];
    return index && goes_on(step - 1) && ts_step_end(step - 1) >= step->address;
}

/* The index of the step that `jump` leads to, or 0 if that is the first or none of the trial's.
 */
static uint32_t index_of_destination(const struct ts_trial *trial, const struct ts_step *jump)
{
    if (jump->kind != TS_STEP_JUMP)
        return 0;
    size_t count = ts_count_up_to(trial->steps, trial->count, sizeof *jump, jump->destination);
    return count && trial->steps[count - 1].address == jump->destination ? (uint32_t)count - 1 : 0;
}

static bool must_be_tie(const struct ts_step *jump)
{
    return jump->flags & TS_STEP_CONDITIONAL || !(jump->flags & TS_STEP_FRAMELESS) ||

           (jump->destination_mode != jump->mode &&
            jump->destination - jump->address == MODE_SWITCH);
}

static void tie(struct outliner *outliner, uint32_t a, uint32_t b)
{
    outliner->joints[(a < b ? a : b) + 1].ties++;
    outliner->joints[(a < b ? b : a) + 1].ties--;
}

/* A step that nothing else leads to is a case of a jump table. */
static void tie_cases(struct outliner *outliner)
{
    uint32_t table = 0, count = outliner->trial->count;
    while (table < count && outliner->steps[table].kind != TS_STEP_TABLE_JUMP)
        table++;
    for (uint32_t i = 1; i < count && table < count; i++) {
        if (!outliner->joints[i].jumped_to && !is_run_into(outliner, i))
            tie(outliner, table, i);
        if (outliner->steps[i].kind == TS_STEP_TABLE_JUMP)
            table = i;
    }
}

static bool is_indirect_jump(const struct ts_step *step)
{
    return step->kind == TS_STEP_TABLE_JUMP || step->kind == TS_STEP_LOST_JUMP ||
           (step->kind == TS_STEP_TAIL_CALL && !step->destination);
}

/* Unoptimised code makes no tail calls. Where a leaf has no frame, it shows by storing its first
 * argument in the red zone at once. */
static bool spills_below_stack(const struct ts_trial *trial)
{
    enum { SOON = 6 };
    const struct ts_abi *abi = trial->code->image->abi;
    struct ts_instruction instruction;
    const struct ts_op *op = instruction.ops;
    for (uint32_t i = 0; abi->red_zone && !trial->walk.frame_size && i < trial->count && i < SOON;
         i++) {
        struct ts_place place = {trial->steps[i].address, trial->steps[i].mode};
        if (ts_image_decode(trial->code->image, place, &instruction) && instruction.op_count == 1 &&
            op->kind == TS_OP_STORE && op->a == abi->sp && op->immediate < 0 &&
            op->target < TS_TEMP0 && !(abi->preserved & TS_BIT(op->target)))
            return true;
    }
    return false;
}

static void find_ties(struct outliner *outliner)
{
    const struct ts_trial *trial = outliner->trial;
    const struct ts_walk *walk = &trial->walk;
    bool is_unoptimised = spills_below_stack(trial);
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        struct joint *joint = &outliner->joints[index_of_destination(trial, step)];
        joint->jumped_to = true;
        /* What is jumped to from before and from after is the head of a loop. */
        joint->tied_to |= is_unoptimised || must_be_tie(step) ||
                          (joint->jumped_to_from_before && step->destination < step->address);
        joint->jumped_to_from_before |= step->destination > step->address && step >= trial->steps;
    }
    for (uint32_t from = 0; from < trial->count; from++) {
        uint32_t to = index_of_destination(trial, &outliner->steps[from]);
        if (to && (outliner->joints[to].tied_to || is_run_into(outliner, to)))
            tie(outliner, from, to);
    }
    tie_cases(outliner);
    for (uint32_t i = 1; i < trial->count; i++)
        outliner->joints[i].ties += outliner->joints[i - 1].ties;
}

/* Alignment never ends just past a well aligned nop, so that is a function's: see filler.c. */
static bool is_leading_nop(const struct ts_trial *trial, struct ts_place place)
{
    struct ts_instruction instruction;
    return place.address % (2 * ALIGNMENT) == 0 &&
           !trial->code->image->abi->linkage.nop_after_call &&
           ts_image_decode(trial->code->image, place, &instruction) &&
           instruction.flags & TS_PADDING &&
           ts_skip_padding(trial->code, place, trial->limit) == place.address;
}

static bool is_pointed_to(const struct ts_trial *trial, uint64_t address)
{
    uint64_t pointer = ts_pointer_to(trial->code, address);
    return pointer && !ts_walk_step_at(&trial->walk, pointer);
}

/* What an ABI puts after a function's last instruction, and counts in its size. */
static uint64_t skip_trailer(const struct ts_trial *trial, const struct ts_step *last)
{
    const struct ts_image *image = trial->code->image;
    const struct ts_linkage *linkage = &image->abi->linkage;
    struct ts_instruction instruction;
    struct ts_place place = place_after(last);
    if (linkage->nop_after_call && last->kind == TS_STEP_CALL && place.address < trial->limit &&
        ts_image_decode(image, place, &instruction) && !instruction.transfer &&
        (instruction.flags & TS_PADDING ||
         (instruction.op_count == 1 && instruction.ops[0].kind == TS_OP_LOAD &&
          instruction.ops[0].target == image->abi->table_pointer)))
        place.address += instruction.length;
    /* clang writes a word of zeroes for a tail call, before its table of zeroes. */
    uint64_t first, second;
    if (linkage->traceback_tables && last->kind == TS_STEP_TAIL_CALL &&
        ts_image_read(image, place.address, 8, &first) &&
        ts_image_read(image, place.address + 8, 8, &second) && !first && !second)
        place.address += image->abi->instruction_alignment;
    place.address = ts_pool_end(trial, place, trial->limit);
    struct ts_table rest = ts_image_bytes_from(image, place.address);
    if (place.address < trial->limit && rest.size > trial->limit - place.address)
        rest.size = trial->limit - place.address;
    return place.address + ts_linkage_trailer_size(image->abi, rest.bytes, (size_t)rest.size);
}

/* Whether another function lies in the unreached code before `step`. */
static bool hole_holds_function(const struct outliner *outliner, const struct ts_step *step)
{
    const struct ts_trial *trial = outliner->trial;
    struct ts_place place = place_after(step - 1);
    uint64_t trailer_end = trial->code->image->abi->linkage.traceback_tables
                               ? skip_trailer(trial, step - 1)
                               : UINT64_MAX;
    place.address =
        trailer_end <= step->address ? trailer_end : ts_pool_end(trial, place, step->address);
    place.address = ts_skip_padding(trial->code, place, step->address);
    if (place.address == step->address)
        return false;
    bool is_wide =
        step->address - place.address > (outliner->jumps_indirectly ? WIDEST_SWITCH : WIDEST_HOLE);
    if (is_pointed_to(trial, place.address) ||
        (!step->depth && (is_wide || is_leading_nop(trial, place))))
        return true;
    uint32_t size;
    enum ts_shape shape = ts_shape_at(trial, place, &size);
    return shape == TS_SHAPE_FRAMED ||
           (shape == TS_SHAPE_RETURNS && place.address % ALIGNMENT == 0 &&
            (!outliner->jumps_indirectly || size > LONGEST_CASE) &&
            step->address - place.address > ALIGNMENT);
}

/* A quick test. What follows a call that does return goes on in the caller's frame. */
static bool may_start_afresh(const struct outliner *outliner, uint32_t index)
{
    const struct ts_step *step = &outliner->steps[index];
    const struct ts_step *end = outliner->steps + outliner->trial->count;
    int32_t depth = step->depth;
    while (step + 1 < end && step->kind == TS_STEP_PLAIN && step[1].depth == depth)
        step++;
    return step->kind != TS_STEP_CALL &&
           (step->kind != TS_STEP_PLAIN || step + 1 == end || step[1].depth > depth);
}

/* A call of what returns only sometimes, such as error(), may be a function's last. */
static bool follows_last_call(const struct outliner *outliner, uint32_t index, uint32_t last)
{
    const struct ts_trial *trial = outliner->trial;
    const struct ts_step *step = &outliner->steps[index], *call = &outliner->steps[last];
    bool is_suspect = trial->shape == TS_SHAPE_FRAGMENT || trial->walk.contradicted ||
                      !trial->walk.confirmed ||
                      (last + 1 < index && step->address % ALIGNMENT == 0);
    uint32_t size;
    return call->kind == TS_STEP_CALL && !(call->flags & TS_STEP_IN_PLACE) &&
           (call->depth || trial->shape == TS_SHAPE_FRAGMENT) && !(step->flags & TS_STEP_PADDING) &&
           is_suspect && may_start_afresh(outliner, index) &&
           ts_shape_at(trial, (struct ts_place){step->address, step->mode}, &size) >=
               TS_SHAPE_RETURNS &&
           (size > 1 || trial->shape == TS_SHAPE_FRAGMENT || step->address % ALIGNMENT == 0);
}

static bool is_read_as_data(const struct ts_walk *walk, uint64_t address)
{
    for (uint32_t i = 0; i < walk->reference_count; i++)
        if (walk->references[i].address == address && walk->references[i].kind == TS_REFERENCE_DATA)
            return true;
    return false;
}

/* Assembly may run on into the next function. So does code whose tail call of an undefined weak
 * function the linker made into a nop, though it never gets there. */
static bool runs_out_by_padding(const struct outliner *outliner, uint32_t index, uint32_t last)
{
    const struct ts_trial *trial = outliner->trial;
    const struct ts_step *step = &outliner->steps[index], *before = &outliner->steps[last];
    if (step->depth)
        return false;
    if (step->flags & TS_STEP_PADDING)
        return last + 2 < index &&
               is_leading_nop(trial, (struct ts_place){step->address, step->mode});
    uint32_t size;
    return !outliner->joints[index].ties &&
           (is_read_as_data(&trial->walk, step->address) ||
            (before->depth > 0 && before->kind == TS_STEP_PLAIN &&
             !outliner->joints[index].jumped_to && may_start_afresh(outliner, index) &&
             ts_shape_at(trial, (struct ts_place){step->address, step->mode}, &size) ==
                 TS_SHAPE_FRAMED));
}

/* The cold parts of many functions lie together, and most end with a call that does not return. */
static bool starts_cold_part(const struct outliner *outliner, uint32_t index, uint32_t last)
{
    const struct ts_trial *trial = outliner->trial;
    uint64_t start = trial->start.address, address = outliner->steps[index].address;
    struct ts_jump_query query = {.into = {address, address + 1}, .except = {start, trial->limit}};
    return trial->shape == TS_SHAPE_FRAGMENT && trial->code->image->abi->linkage.cold_parts &&
           outliner->steps[last].kind == TS_STEP_CALL && ts_jump_from_anywhere(trial->code, &query);
}

/* __riscv_restore_10 pops some registers and runs on into __riscv_restore_4. Functions jump to
 * each. */
static bool starts_shared_epilogue(const struct outliner *outliner, uint32_t index)
{
    const struct ts_trial *trial = outliner->trial;
    const struct ts_step *step = &outliner->steps[index];
    struct ts_jump_query query = {.into = {step->address, step->address + 1},
                                  .except = {trial->start.address, trial->limit}};
    return ts_has_second_link(trial->code->image->abi) && trial->shape == TS_SHAPE_FRAGMENT &&
           !trial->rejoins && step->depth < step[-1].depth && step->depth < 0 &&
           ts_jump_from_anywhere(trial->code, &query);
}

/* `last` is the latest step before `index` that is no padding. */
static bool starts_another(const struct outliner *outliner, uint32_t index, uint32_t last)
{
    const struct ts_trial *trial = outliner->trial;
    const struct ts_step *step = &outliner->steps[index];
    const struct joint *joint = &outliner->joints[index];
    if (!step->depth && is_pointed_to(trial, step->address))
        return true;
    if (step[-1].flags & TS_STEP_PADDING && is_run_into(outliner, index) &&
        runs_out_by_padding(outliner, index, last))
        return true;
    if (!is_run_into(outliner, index))
        return (!joint->ties &&
                (!joint->tied_to || step->address - ts_step_end(step - 1) > 2 * ALIGNMENT)) ||
               (ts_step_end(step - 1) < step->address && hole_holds_function(outliner, step));
    if (joint->ties || step->address == trial->local_entry)
        return false;
    if (starts_cold_part(outliner, index, last) || starts_shared_epilogue(outliner, index))
        return true;
    uint32_t size;
    if (ts_hint_at(trial->code, step->address).trust)
        return !step->depth || ts_shape_at(trial, (struct ts_place){step->address, step->mode},
                                           &size) == TS_SHAPE_FRAMED;
    return follows_last_call(outliner, index, last);
}

/* The index of the function's last step. Padding counts only if it is run through. */
static uint32_t find_last_step(struct outliner *outliner)
{
    const struct ts_step *steps = outliner->steps;
    uint32_t last = 0, i = 1;
    outliner->jumps_indirectly = is_indirect_jump(steps);
    for (; i < outliner->trial->count && !starts_another(outliner, i, last); i++) {
        outliner->jumps_indirectly |= is_indirect_jump(&steps[i]);
        if (!(steps[i].flags & TS_STEP_PADDING))
            last = i;
    }
    if (steps[last].kind == TS_STEP_CALL || !goes_on(&steps[last]) || i == last + 1)
        return last;
    return steps[last].depth > 0 ? last + 1 : i - 1;
}

static bool is_system_call_stub(const struct ts_trial *trial, const struct ts_step *last)
{
    enum { LONGEST_STUB = 8 };
    struct ts_instruction instruction;
    for (const struct ts_step *step = trial->steps; step < last && last - step < LONGEST_STUB;
         step++)
        if (ts_image_decode(trial->code->image, (struct ts_place){step->address, step->mode},
                            &instruction) &&
            instruction.transfer == TS_TRANSFER_SYSTEM_CALL)
            return true;
    return false;
}

static void measure(const struct ts_trial *trial, struct ts_function_bounds *out)
{
    struct outliner outliner = {.trial = trial, .steps = trial->steps};
    if (!(outliner.joints = TS_NEW(trial->code->scratch, struct joint, trial->count + 1)))
        return;
    find_ties(&outliner);
    const struct ts_step *last = &trial->steps[find_last_step(&outliner)];
    uint64_t end = skip_trailer(trial, last);
    *out = (struct ts_function_bounds){.end = end < trial->limit ? end : trial->limit,
                                       .instructions = (uint32_t)(last - trial->steps) + 1,
                                       .shape = trial->shape,
                                       .last_kind = last->kind,
                                       .has_leading_nop = is_leading_nop(trial, trial->start),
                                       .returns = trial->returns,
                                       .confirmed = trial->walk.confirmed,
                                       .jumps_indirectly = outliner.jumps_indirectly,
                                       .rejoins = trial->rejoins};
    struct ts_range body = {trial->start.address, out->end};
    out->ends_in_pool = trial->start.mode && end > ts_step_end(last);
    out->is_system_call_stub = is_system_call_stub(trial, last);
    for (const struct ts_step *step = trial->steps; step <= last; step++) {
        out->changes_mode |= (step->mode ^ trial->start.mode) & TS_MODE_POINTER_BIT;
        out->loses_track |= step->kind == TS_STEP_LOST_JUMP;
        out->jumps_inside |= step->kind == TS_STEP_JUMP && !ts_range_holds(body, step->destination);
    }
}

struct ts_function_bounds ts_outline(struct ts_code *code, struct ts_place start, uint64_t limit,
                                     struct ts_range before)
{
    size_t mark = code->scratch->used;
    struct ts_trial trial = {.code = code, .start = start, .limit = limit, .before = before};
    struct ts_function_bounds outline = {.end = start.address, .shape = TS_SHAPE_JUNK};
    if (ts_trial_walk(&trial))
        measure(&trial, &outline);
    outline.gave_up = !trial.walk.steps;
    code->scratch->used = mark;
    return outline;
}
