#include "core/functions/survey.h"

#include "core/base/sort.h"
#include "core/flow/entry_flow.h"
#include "core/functions/padding.h"
#include "core/isa/operations.h"

enum {
    WIDEST_PADDING = 16,
    PAGE = 4096,      /* adrp */
    FETCH_BLOCK = 64, /* An instruction of two words must not straddle two of these. */
    WIDEST_ACCESS = 64,
    WORD = 4,
};

struct surveyor {
    struct ts_code *code;
    const struct ts_function *function;
    struct ts_walk walk;
    struct ts_flow *flow;
    struct ts_survey *out;
    uint32_t reference;    /* The first one that is not from before the current step. */
    uint64_t far_transfer; /* The jalr of the latest auipc and jalr. */
    bool reads_pc;         /* By a call, so that what is made of it shows only in references. */
    /* Its start was found only afterwards, so a second walk will stop there. */
    bool entered_another;
    bool failed;
};

static bool in_body(const struct surveyor *surveyor, uint64_t address)
{
    return ts_range_holds(surveyor->function->body, address);
}

static bool is_among_code(const struct ts_image *image, uint64_t address)
{
    struct ts_code_range section;
    return image->code_range_count && ts_image_code_range(image, address, &section);
}

static void add_part(struct surveyor *surveyor, struct ts_range range, enum ts_part_kind kind)
{
    struct ts_survey *out = surveyor->out;
    for (uint32_t i = out->parts.count; i-- > 1 && out->parts.count - i < WIDEST_PADDING;) {
        struct ts_range *other = &out->parts.items[i].range;
        uint64_t slack = kind == TS_PART_SHARED_TAIL ? WIDEST_PADDING : 0;
        if (out->parts.items[i].kind == kind && range.start <= other->end + slack &&
            other->start <= range.end + slack) {
            other->start = range.start < other->start ? range.start : other->start;
            other->end = range.end > other->end ? range.end : other->end;
            return;
        }
    }
    struct ts_part *added = TS_APPEND(surveyor->code->scratch, out->parts);
    if (added)
        *added = (struct ts_part){range, (uint8_t)kind};
    surveyor->failed |= !added;
}

enum ts_part_kind ts_own_part_kind(const struct ts_function *function)
{
    return function->body.start - function->part.end < WIDEST_PADDING ? TS_PART_BEFORE_ENTRY
                                                                      : TS_PART_COLD;
}

/* Adds the part that holds a step outside the body, and returns where the next one may start. */
static uint64_t add_part_of(struct surveyor *surveyor, const struct ts_step *step)
{
    const struct ts_function *function = surveyor->function;
    struct ts_range own = {step->address, step->address + step->length};
    struct ts_function owner;
    if (!ts_function_at(surveyor->code, step->address, &owner))
        owner = (struct ts_function){.entry = function->entry, .body = function->body, .part = own};
    if (owner.entry.address == function->entry.address) {
        add_part(surveyor, owner.part, ts_own_part_kind(&owner));
        return owner.part.end;
    }
    /* The walk follows a tail call of a function that it does not know. */
    const struct ts_step *entry = ts_walk_step_at(&surveyor->walk, owner.entry.address);
    if (entry && !entry->depth && owner.certain) {
        surveyor->entered_another |= ts_function_starts_at(surveyor->code, entry->address);
        return owner.part.end;
    }
    add_part(surveyor, own, TS_PART_SHARED_TAIL);
    return own.end;
}

static void find_parts(struct surveyor *surveyor)
{
    const struct ts_walk *walk = &surveyor->walk;
    uint64_t done = 0;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++)
        if (step->address >= done && !in_body(surveyor, step->address) &&
            !(step->flags & TS_STEP_PADDING))
            done = add_part_of(surveyor, step);
    for (uint32_t i = 0; i < walk->reference_count; i++) {
        const struct ts_reference *data = &walk->references[i];
        if (data->kind != TS_REFERENCE_ADDRESS && data->size && in_body(surveyor, data->from) &&
            !in_body(surveyor, data->address) &&
            is_among_code(surveyor->code->image, data->address))
            add_part(surveyor, (struct ts_range){data->address, data->address + data->size},
                     TS_PART_LITERALS);
    }
}

/* An instruction is reported once, for the first reason. */
static void block(struct surveyor *surveyor, uint64_t address, enum ts_blocker_kind kind,
                  uint64_t target)
{
    struct ts_survey *out = surveyor->out;
    if (out->blockers.count && out->blockers.items[out->blockers.count - 1].address == address)
        return;
    struct ts_blocker *added = TS_APPEND(surveyor->code->scratch, out->blockers);
    if (added)
        *added = (struct ts_blocker){address, target, (uint8_t)kind};
    surveyor->failed |= !added;
}

static void align(struct surveyor *surveyor, uint32_t alignment)
{
    if (alignment > surveyor->out->alignment)
        surveyor->out->alignment = alignment;
}

enum ts_blocker_kind ts_blocker_for_reference(const struct ts_image *image, uint64_t target,
                                              bool is_read)
{
    struct ts_binding binding;
    if (target &&
        (target == image->table_pointer || (is_read && ts_image_binding(image, target, &binding) &&
                                            binding.name && ts_image_segment(image, target))))
        return TS_BLOCKER_TABLE_POINTER;
    return is_read && is_among_code(image, target) ? TS_BLOCKER_LITERAL : TS_BLOCKER_ADDRESS;
}

static void block_reference(struct surveyor *surveyor, uint64_t from, uint64_t target, bool is_read)
{
    block(surveyor, from, ts_blocker_for_reference(surveyor->code->image, target, is_read), target);
}

/* The first address that is worked out from the pc by an instruction in `from`, near `near` unless
 * that is 0. */
static const struct ts_reference *relative_reference(const struct surveyor *surveyor,
                                                     struct ts_range from, uint64_t near)
{
    const struct ts_walk *walk = &surveyor->walk;
    for (uint32_t i = surveyor->reference;
         i < walk->reference_count && walk->references[i].from < from.end; i++) {
        const struct ts_reference *reference = &walk->references[i];
        if (reference->pc_relative &&
            (!near || reference->address - near + PAGE / 2 < PAGE + PAGE / 2))
            return reference;
    }
    return NULL;
}

static bool calls_next(const struct surveyor *surveyor, const struct ts_step *step, uint64_t page)
{
    const struct ts_walk *walk = &surveyor->walk;
    return step + 1 < walk->steps + walk->step_count && step[1].destination &&
           step[1].destination - page + PAGE / 2 < PAGE;
}

static void judge_relative(struct surveyor *surveyor, const struct ts_step *step,
                           const struct ts_op *op)
{
    enum { COMPLETED_WITHIN = 256 };
    const struct ts_abi *abi = surveyor->code->image->abi;
    uint64_t target = ts_zero_extend((uint64_t)op->immediate, abi->word_size * 8);
    bool is_read = op->kind == TS_OP_LOAD, is_page = op->flags & TS_OP_PAGE;
    bool is_exact = (target ^ step->address) % PAGE == 0; /* auipc, unlike adrp */
    if (is_page && is_exact && calls_next(surveyor, step, target)) {
        surveyor->far_transfer = step[1].address;
        return;
    }
    if (is_page || op->a != TS_NO_REGISTER || op->b != TS_NO_REGISTER) {
        struct ts_range from = {step->address, step->address + (is_page ? COMPLETED_WITHIN : 1)};
        const struct ts_reference *completed =
            relative_reference(surveyor, from, is_page ? target : 0);
        if (!completed && step->kind == TS_STEP_TABLE_JUMP)
            return;
        target = completed ? completed->address : 0;
        is_read = completed && completed->kind != TS_REFERENCE_ADDRESS;
    }
    if (!in_body(surveyor, target))
        block_reference(surveyor, step->address, target, is_read);
    else if (is_page && (!is_exact || step->address % PAGE == 0))
        align(surveyor, PAGE);
    else if (abi->has_modes)
        align(surveyor, WORD); /* The pc is rounded down to a word. */
}

/* Only setting it, as a global entry does, harms nothing: the caller puts its own back. */
static bool uses_table_pointer(const struct ts_abi *abi, const struct ts_op *op)
{
    return abi->table_pointer != TS_NO_REGISTER && op->kind != TS_OP_UNKNOWN &&
           (op->a == abi->table_pointer || op->b == abi->table_pointer) &&
           (op->kind != TS_OP_ADD || op->target != abi->table_pointer);
}

static void judge_operations(struct surveyor *surveyor, const struct ts_step *step,
                             const struct ts_instruction *instruction)
{
    const struct ts_abi *abi = surveyor->code->image->abi;
    TS_EACH_OP (op, instruction) {
        if (op->flags & TS_OP_LINK)
            surveyor->reads_pc |= step->kind == TS_STEP_PLAIN || step->flags & TS_STEP_IN_PLACE;
        else if (uses_table_pointer(abi, op))
            block(surveyor, step->address, TS_BLOCKER_TABLE_POINTER, 0);
        else if (op->flags & TS_OP_PC_RELATIVE)
            judge_relative(surveyor, step, op);
    }
    if (step->length > abi->instruction_alignment && abi->instruction_alignment == WORD)
        align(surveyor, FETCH_BLOCK);
    if (abi->has_modes &&
        (!(step->mode & TS_MODE_POINTER_BIT) || (step->destination && !step->destination_mode)))
        align(surveyor, WORD);
}

static bool holds_own_addresses(const struct surveyor *surveyor, const struct ts_reference *table)
{
    const struct ts_image *image = surveyor->code->image;
    uint64_t pointer;
    return table->size % image->abi->word_size == 0 &&
           ts_image_pointer(image, table->address, &pointer) && in_body(surveyor, pointer) &&
           ts_walk_step_at(&surveyor->walk, pointer);
}

static void judge_reference(struct surveyor *surveyor, const struct ts_reference *reference)
{
    uint64_t address = reference->address, start = surveyor->function->body.start;
    bool is_inside = in_body(surveyor, address);
    if (reference->kind == TS_REFERENCE_TABLE) {
        if (!is_inside || holds_own_addresses(surveyor, reference))
            block(surveyor, reference->from, TS_BLOCKER_JUMP_TABLE, address);
    } else if (is_inside && !reference->pc_relative) {
        if (address > start + surveyor->function->entry.mode)
            block(surveyor, reference->from, TS_BLOCKER_OWN_ADDRESS, address);
    } else if (is_inside) {
        /* Vector loads may need the alignment that their data has. */
        uint32_t size = reference->size < WIDEST_ACCESS ? reference->size : WIDEST_ACCESS;
        if (size && !(size & (size - 1)) && address % size == 0)
            align(surveyor, size);
    } else if (reference->pc_relative && surveyor->reads_pc) {
        block_reference(surveyor, reference->from, address,
                        reference->kind != TS_REFERENCE_ADDRESS);
    }
}

/* Whether the body has code after `step` that the walk did not reach. */
static bool has_unreached_code(const struct surveyor *surveyor, const struct ts_step *step)
{
    const struct ts_walk *walk = &surveyor->walk;
    uint64_t end = surveyor->function->body.end, unreached = 0, data = 0;
    for (const struct ts_step *other = step;
         other < walk->steps + walk->step_count && other->address < end; other++) {
        bool is_last = other + 1 == walk->steps + walk->step_count || other[1].address >= end;
        struct ts_place hole = {other->address + other->length, other->mode & TS_MODE_POINTER_BIT};
        uint64_t limit = is_last ? end : other[1].address;
        unreached +=
            hole.address < limit ? limit - ts_skip_padding(surveyor->code, hole, limit) : 0;
    }
    for (uint32_t i = 0; i < walk->reference_count; i++)
        data += in_body(surveyor, walk->references[i].address) ? walk->references[i].size : 0;
    return unreached > data + WIDEST_PADDING / 2;
}

static void judge_transfer(struct surveyor *surveyor, const struct ts_step *step,
                           const struct ts_instruction *instruction)
{
    uint64_t next = step->address + step->length;
    bool goes_on = step->kind == TS_STEP_PLAIN || step->flags & TS_STEP_CONDITIONAL;
    /* A destination in a register is as good from anywhere, unless it came from the pc. */
    bool is_relative = instruction->transfer == TS_TRANSFER_JUMP ||
                       instruction->transfer == TS_TRANSFER_CALL ||
                       surveyor->far_transfer == step->address;
    if (!is_relative && instruction->destination)
        block(surveyor, step->address, ts_is_call(instruction) ? TS_BLOCKER_CALL : TS_BLOCKER_JUMP,
              instruction->destination);
    else if (is_relative && step->kind != TS_STEP_PLAIN && !in_body(surveyor, step->destination))
        block(surveyor, step->address,
              step->kind == TS_STEP_CALL ? TS_BLOCKER_CALL : TS_BLOCKER_JUMP, step->destination);
    else if (step->kind == TS_STEP_LOST_JUMP ||
             (step->kind == TS_STEP_TAIL_CALL && !step->destination &&
              has_unreached_code(surveyor, step)))
        block(surveyor, step->address, TS_BLOCKER_UNKNOWN, 0);
    else if (goes_on && next >= surveyor->function->body.end)
        block(surveyor, step->address, TS_BLOCKER_FALLS_OUT, next);
    else if (goes_on && surveyor->walk.undecodable && !ts_walk_step_at(&surveyor->walk, next))
        block(surveyor, next, TS_BLOCKER_UNKNOWN, 0);
}

static void judge_step(struct surveyor *surveyor, const struct ts_step *step)
{
    const struct ts_walk *walk = &surveyor->walk;
    const struct ts_flow_node *node = (const void *)ts_map_get(
        &surveyor->flow->by_place, ts_place_key((struct ts_place){step->address, step->mode}));
    while (surveyor->reference < walk->reference_count &&
           walk->references[surveyor->reference].from < step->address)
        surveyor->reference++;
    if (!node)
        return;
    judge_operations(surveyor, step, node->instruction);
    judge_transfer(surveyor, step, node->instruction);
    for (uint32_t i = surveyor->reference;
         i < walk->reference_count && walk->references[i].from == step->address; i++)
        judge_reference(surveyor, &walk->references[i]);
}

static void find_callees(struct surveyor *surveyor)
{
    const struct ts_walk *walk = &surveyor->walk;
    struct ts_code *code = surveyor->code;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        uint64_t callee = step->flags & TS_STEP_FALLS_OUT ? step->address + step->length
                          : step->kind == TS_STEP_CALL || step->kind == TS_STEP_TAIL_CALL
                              ? step->destination
                              : 0;
        surveyor->failed |= callee && !ts_survey_add_callee(code, surveyor->out, callee);
    }
    for (const struct ts_reference *slot = walk->references;
         slot < walk->references + walk->reference_count; slot++)
        if (slot->kind == TS_REFERENCE_SLOT && ts_image_import(code->image, slot->address))
            surveyor->failed |= !ts_survey_add_callee(code, surveyor->out, slot->address);
}

static bool survey_once(struct ts_code *code, const struct ts_function *function,
                        struct ts_survey *out, bool *entered_another)
{
    const struct ts_abi *abi = code->image->abi;
    struct surveyor surveyor = {.code = code, .function = function, .out = out};
    struct ts_walk *walk = &surveyor.walk;
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    *out = (struct ts_survey){.alignment = abi->instruction_alignment};
    add_part(&surveyor, function->body, TS_PART_BODY);
    if (!abi->decode || !ts_walk_keeping_flow(code, &request, walk, &surveyor.flow) ||
        !walk->step_count ||
        !ts_sort(walk->references, walk->reference_count, sizeof *walk->references,
                 code->scratch)) {
        block(&surveyor, function->entry.address, TS_BLOCKER_UNKNOWN, 0);
        return !surveyor.failed;
    }
    out->has_frame_size = true;
    out->frame_size = walk->frame_size + ts_abi_pushed_by_call(abi);
    out->dynamic_frame = walk->dynamic_frame;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++)
        if (in_body(&surveyor, step->address))
            judge_step(&surveyor, step);
    if (walk->undecodable && !out->blockers.count)
        block(&surveyor, function->entry.address, TS_BLOCKER_UNKNOWN, 0);
    find_parts(&surveyor);
    find_callees(&surveyor);
    *entered_another = surveyor.entered_another;
    return !surveyor.failed;
}

bool ts_survey_function(struct ts_code *code, const struct ts_function *function,
                        struct ts_survey *out)
{
    size_t mark = code->scratch->used;
    bool entered_another = false, is_whole = survey_once(code, function, out, &entered_another);
    if (!entered_another)
        return is_whole;
    code->scratch->used = mark;
    return survey_once(code, function, out, &entered_another);
}
