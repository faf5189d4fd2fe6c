/* From a walk that knows nothing of extents: where a function ends, and whether it is one.
 *
 * The walk follows every jump that it cannot tell is a tail call. So a function is the run of steps
 * from its entry up to the first place that only a tail call could have led past. */
#include "core/analysis/pieces.h"
#include "core/analysis/walk.h"
#include "core/base/sort.h"
#include "core/isa/linkage.h"

enum { CALL_ALIGNMENT = 16, MAX_JUMP_OVER_PADDING = 128, MAX_HOLE_IN_POOL = 64 };

/* The code that is being outlined. */
struct subject {
    struct ts_code *code;
    struct ts_place start;
    uint64_t local_entry, limit;
    struct ts_range before;

    struct ts_walk walk;
    const struct ts_step *steps; /* Those from the start to the limit. */
    uint32_t count;
    struct joint *joints; /* One before each of them. */
    TS_LIST(struct ts_range) data;
};

/* A tie is an edge that can be no tail call: it is conditional, or has a frame, or leads into the
 * midst of other code. */
struct joint {
    int32_t ties; /* How many cross it. */
    bool jumped_to, tied_to;
};

/* What is left of a word, since code in a wide mode may start with two bytes of zeroes. */
static unsigned zeroes_at(const struct ts_image *image, uint64_t address)
{
    unsigned size = image->abi->instruction_alignment == 1 ? 1 : 4 - address % 4;
    uint64_t value;
    return ts_image_read(image, address, size, &value) && !value ? size : 0;
}

static uint64_t skip_nops(struct ts_code *code, struct ts_place place, uint64_t limit,
                          struct ts_instruction *instruction)
{
    while (place.address < limit && !ts_landmark_at(code, place.address).trust) {
        uint64_t next = ts_declared_data_end(code->image, place.address);
        if (next == place.address)
            next += zeroes_at(code->image, place.address);
        if (next == place.address) {
            if (!ts_image_decode(code->image, place, instruction) ||
                !(instruction->flags & TS_PADDING))
                break;
            next += instruction->length;
        }
        place.address = next;
    }
    return place.address < limit ? place.address : limit;
}

uint64_t ts_skip_filler(struct ts_code *code, struct ts_place place, uint64_t limit)
{
    struct ts_instruction instruction;
    place.address = skip_nops(code, place, limit, &instruction);
    /* Long padding starts with a jump over the rest. A function that is one jump is aligned. */
    if (place.address == limit || place.address % CALL_ALIGNMENT == 0 ||
        code->image->abi->instruction_alignment > 1 || ts_landmark_at(code, place.address).trust ||
        !ts_image_decode(code->image, place, &instruction) ||
        instruction.transfer != TS_TRANSFER_JUMP || instruction.condition != TS_ALWAYS)
        return place.address;
    uint64_t destination = instruction.destination;
    struct ts_place rest = {place.address + instruction.length, place.mode};
    bool jumps_over = destination - rest.address - CALL_ALIGNMENT / 2 < MAX_JUMP_OVER_PADDING &&
                      destination <= limit &&
                      skip_nops(code, rest, destination, &instruction) == destination;
    return jumps_over ? destination : place.address;
}

static bool is_in_middle(struct ts_range range, uint64_t address)
{
    return address > range.start + TS_LOCAL_ENTRY && address < range.end;
}

/* Stopping at the function before keeps its many unreached cases from each walking all of it. */
static bool stops_walk(void *context, uint64_t address)
{
    const struct subject *subject = context;
    return ts_range_holds(subject->before, address) ||
           (address != subject->local_entry && ts_function_starts_at(subject->code, address));
}

static bool walk(struct subject *subject)
{
    struct ts_walk_request request = {.entry = subject->start,
                                      .bounds = {subject->start.address, subject->limit},
                                      .is_entry = stops_walk,
                                      .context = subject,
                                      .check_callees = true};
    subject->local_entry = subject->start.address +
                           ts_local_entry_offset(subject->code->image, subject->start.address);
    if (!ts_walk(subject->code, &request, &subject->walk))
        return false;
    const struct ts_walk *walk = &subject->walk;
    const struct ts_step *first = ts_walk_step_at(walk, subject->start.address);
    if (!first)
        return false;
    subject->steps = first;
    subject->count = (uint32_t)(ts_count_up_to(walk->steps, walk->step_count, sizeof *first,
                                               subject->limit - 1) -
                                (size_t)(first - walk->steps));
    return true;
}

/* What the steps show, other than where they end. */
struct signs {
    /* Calls with the stack as a function's own calls have it, and as its blocks would see it. */
    unsigned framed_calls, bare_calls;
    bool returns, pushes, pops_others, rejoins;
};

static void note_call(const struct ts_abi *abi, const struct ts_step *step, struct signs *signs)
{
    unsigned pushed = ts_abi_pushed_by_call(abi);
    if (step->depth == TS_DEPTH_UNKNOWN)
        return;
    if (step->depth <= 0 || (pushed && step->depth % CALL_ALIGNMENT == 0))
        signs->bare_calls++;
    else if (!pushed || (step->depth + pushed) % CALL_ALIGNMENT == 0)
        signs->framed_calls++;
}

static struct signs read_signs(const struct subject *subject)
{
    const struct ts_walk *walk = &subject->walk;
    struct signs signs = {0};
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        bool rejoins =
            step->kind != TS_STEP_CALL && is_in_middle(subject->before, step->destination);
        signs.rejoins |= rejoins;
        signs.pops_others |= step->depth < 0 && step->depth != TS_DEPTH_UNKNOWN;
        signs.pushes |= step->depth > 0;
        signs.returns |= (step->kind == TS_STEP_RETURN && walk->confirmed) ||
                         (step->kind == TS_STEP_TAIL_CALL && !rejoins);
        if (step->kind == TS_STEP_CALL)
            note_call(subject->code->image->abi, step, &signs);
    }
    return signs;
}

static enum ts_shape shape_of(const struct ts_walk *walk, const struct signs *signs)
{
    bool is_framed = signs->framed_calls > signs->bare_calls;
    if (signs->returns && !walk->contradicted && !signs->rejoins && !walk->undecodable)
        return signs->pushes ? TS_SHAPE_FRAMED : TS_SHAPE_RETURNS;
    if (is_framed && !signs->rejoins && (!signs->pops_others || signs->returns))
        return TS_SHAPE_FRAMED;
    if (walk->undecodable && !signs->returns)
        return TS_SHAPE_JUNK;
    return walk->contradicted || signs->pops_others || signs->rejoins || signs->bare_calls
               ? TS_SHAPE_FRAGMENT
               : TS_SHAPE_UNCLEAR;
}

/* The shape of what starts at `address`, in the midst of the subject. */
static enum ts_shape shape_at(const struct subject *outer, struct ts_place place)
{
    struct ts_code *code = outer->code;
    size_t mark = code->scratch->used;
    struct subject subject = {.code = code,
                              .start = place,
                              .limit = outer->limit,
                              .before = {outer->start.address, place.address}};
    enum ts_shape shape = TS_SHAPE_JUNK;
    if (walk(&subject)) {
        struct signs signs = read_signs(&subject);
        shape = shape_of(&subject.walk, &signs);
    }
    code->scratch->used = mark;
    return shape;
}

static uint64_t end_of(const struct ts_step *step)
{
    return step->address + step->length;
}

static struct ts_place place_after(const struct ts_step *step)
{
    return (struct ts_place){end_of(step), step->mode & TS_MODE_POINTER_BIT};
}

static bool goes_on(const struct ts_step *step)
{
    return step->kind == TS_STEP_PLAIN || step->flags & TS_STEP_CONDITIONAL ||
           (step->kind == TS_STEP_CALL && !(step->flags & TS_STEP_NO_RETURN));
}

static bool is_run_into(const struct subject *subject, uint32_t index)
{
    const struct ts_step *step = &subject->steps[index];
    return index && goes_on(step - 1) && end_of(step - 1) >= step->address;
}

/* The index of the step that `jump` leads to, or 0 if that is the first or none of the subject's.
 */
static uint32_t index_of_destination(const struct subject *subject, const struct ts_step *jump)
{
    if (jump->kind != TS_STEP_JUMP)
        return 0;
    size_t count = ts_count_up_to(subject->steps, subject->count, sizeof *jump, jump->destination);
    return count && subject->steps[count - 1].address == jump->destination ? (uint32_t)count - 1
                                                                           : 0;
}

static bool must_be_tie(const struct ts_step *jump)
{
    return jump->flags & TS_STEP_CONDITIONAL || !(jump->flags & TS_STEP_FRAMELESS);
}

static void tie(struct subject *subject, uint32_t a, uint32_t b)
{
    subject->joints[(a < b ? a : b) + 1].ties++;
    subject->joints[(a < b ? b : a) + 1].ties--;
}

/* A step that nothing else leads to is a case of a jump table. */
static void tie_cases(struct subject *subject)
{
    uint32_t table = 0;
    while (table < subject->count && subject->steps[table].kind != TS_STEP_TABLE_JUMP)
        table++;
    for (uint32_t i = 1; i < subject->count && table < subject->count; i++) {
        if (!subject->joints[i].jumped_to && !is_run_into(subject, i))
            tie(subject, table, i);
        if (subject->steps[i].kind == TS_STEP_TABLE_JUMP)
            table = i;
    }
}

static bool find_ties(struct subject *subject)
{
    const struct ts_walk *walk = &subject->walk;
    if (!(subject->joints = TS_NEW(subject->code->scratch, struct joint, subject->count + 1)))
        return false;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        struct joint *joint = &subject->joints[index_of_destination(subject, step)];
        joint->jumped_to = true;
        joint->tied_to |= must_be_tie(step);
    }
    for (uint32_t from = 0; from < subject->count; from++) {
        uint32_t to = index_of_destination(subject, &subject->steps[from]);
        if (to && (subject->joints[to].tied_to || is_run_into(subject, to)))
            tie(subject, from, to);
    }
    tie_cases(subject);
    for (uint32_t i = 1; i < subject->count; i++)
        subject->joints[i].ties += subject->joints[i - 1].ties;
    return true;
}

/* The literals and tables that the steps read from among the code that follows the start. */
static bool find_data(struct subject *subject)
{
    const struct ts_walk *walk = &subject->walk;
    const struct ts_abi *abi = subject->code->image->abi;
    struct ts_range room = {subject->start.address, subject->limit};
    for (uint32_t i = 0; i < walk->reference_count; i++) {
        const struct ts_reference *reference = &walk->references[i];
        /* Where code pointers are odd, an even address is of data: adr r3, 1f; ldrd r2, [r3] */
        bool is_data = reference->kind != TS_REFERENCE_ADDRESS ||
                       (subject->start.mode && reference->address % abi->word_size == 0);
        if (!is_data || !ts_range_holds(room, reference->address) ||
            !ts_range_holds(room, reference->from) || ts_walk_step_at(walk, reference->address))
            continue;
        struct ts_range *added = TS_APPEND(subject->code->scratch, subject->data);
        if (!added)
            return false;
        unsigned size = reference->size ? reference->size : abi->word_size;
        *added = (struct ts_range){reference->address, reference->address + size};
    }
    return ts_sort(subject->data.items, subject->data.count, sizeof(struct ts_range),
                   subject->code->scratch);
}

/* The end of the subject's data that follows `place`, or else `place`. */
static uint64_t skip_data(const struct subject *subject, struct ts_place place, uint64_t limit)
{
    const struct ts_range *data = subject->data.items;
    uint64_t end = place.address;
    for (size_t i = ts_count_up_to(data, subject->data.count, sizeof *data, end - 1);
         i < subject->data.count && data[i].start < limit; i++) {
        place.address = end;
        if (data[i].start > end)
            place.address = ts_skip_filler(subject->code, place, data[i].start);
        if (place.address < data[i].start &&
            (data[i].start - place.address > MAX_HOLE_IN_POOL ||
             ts_landmark_at(subject->code, place.address).trust ||
             (end % 4 == 0 && shape_at(subject, place) >= TS_SHAPE_RETURNS)))
            break;
        if (data[i].end > end)
            end = data[i].end < limit ? data[i].end : limit;
    }
    return end;
}

/* Whether another function lies in the unreached code before step `index`. */
static bool hole_holds_function(const struct subject *subject, uint32_t index)
{
    const struct ts_step *step = &subject->steps[index];
    struct ts_place place = place_after(step - 1);
    place.address = skip_data(subject, place, step->address);
    place.address = ts_skip_filler(subject->code, place, step->address);
    return place.address < step->address && shape_at(subject, place) == TS_SHAPE_FRAMED;
}

/* `last` is the latest step before `index` that is no padding. */
static bool starts_another(const struct subject *subject, uint32_t index, uint32_t last)
{
    const struct ts_step *step = &subject->steps[index], *before = &subject->steps[last];
    const struct joint *joint = &subject->joints[index];
    if (!is_run_into(subject, index))
        return (!joint->ties && !joint->tied_to) ||
               (end_of(step - 1) < step->address && hole_holds_function(subject, index));
    if (joint->ties || step->address == subject->local_entry)
        return false;
    if (step->depth == 0 && ts_landmark_at(subject->code, step->address).trust)
        return true;
    /* A call of what returns only sometimes, such as error(), may be a function's last. */
    bool is_suspect = last + 2 < index || subject->walk.contradicted || !subject->walk.confirmed ||
                      (last + 1 < index && step->address % CALL_ALIGNMENT == 0);
    return before->kind == TS_STEP_CALL && !(step->flags & TS_STEP_PADDING) && is_suspect &&
           shape_at(subject, (struct ts_place){step->address, step->mode}) == TS_SHAPE_FRAMED;
}

/* The index of the function's last step that is no padding. */
static uint32_t find_last_step(const struct subject *subject)
{
    uint32_t last = 0;
    for (uint32_t i = 1; i < subject->count && !starts_another(subject, i, last); i++)
        if (!(subject->steps[i].flags & TS_STEP_PADDING))
            last = i;
    return last;
}

/* What an ABI puts after a function's last instruction, and counts in its size. */
static uint64_t skip_trailer(const struct subject *subject, const struct ts_step *last)
{
    enum { TRACEBACK_ZEROES = 5 };
    const struct ts_image *image = subject->code->image;
    const struct ts_linkage *linkage = ts_linkage_of(image->abi);
    struct ts_instruction instruction;
    struct ts_place place = place_after(last);
    uint64_t zeroes;
    if (linkage->nop_after_call && last->kind == TS_STEP_CALL && place.address < subject->limit &&
        ts_image_decode(image, place, &instruction) && !instruction.transfer &&
        (instruction.flags & TS_PADDING ||
         (instruction.op_count == 1 && instruction.ops[0].kind == TS_OP_LOAD &&
          instruction.ops[0].target == image->abi->table_pointer)))
        place.address += instruction.length;
    if (linkage->traceback_size && place.address + linkage->traceback_size <= subject->limit &&
        ts_image_read(image, place.address, TRACEBACK_ZEROES, &zeroes) && !zeroes)
        place.address += linkage->traceback_size;
    return skip_data(subject, place, subject->limit);
}

static void measure(struct subject *subject, struct ts_outline *out)
{
    struct signs signs = read_signs(subject);
    out->shape = shape_of(&subject->walk, &signs);
    out->rejoins = signs.rejoins;
    if (!find_ties(subject) || !find_data(subject))
        return;
    uint32_t last = find_last_step(subject);
    uint64_t end = skip_trailer(subject, &subject->steps[last]);
    out->end = end < subject->limit ? end : subject->limit;
    out->instructions = last + 1;
    struct ts_range body = {subject->start.address, out->end};
    for (const struct ts_step *step = subject->steps; step <= subject->steps + last; step++) {
        out->loses_track |= step->kind == TS_STEP_LOST_JUMP;
        out->jumps_inside |= step->kind == TS_STEP_JUMP && !ts_range_holds(body, step->destination);
    }
}

struct ts_outline ts_outline(struct ts_code *code, struct ts_place start, uint64_t limit,
                             struct ts_range before)
{
    size_t mark = code->scratch->used;
    struct subject subject = {.code = code, .start = start, .limit = limit, .before = before};
    struct ts_outline outline = {.end = start.address, .shape = TS_SHAPE_JUNK};
    if (walk(&subject))
        measure(&subject, &outline);
    code->scratch->used = mark;
    return outline;
}
