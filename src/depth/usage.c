#include "depth/usage.h"

#include "core/flow/entry_flow.h"
#include "core/flow/jump_tables.h"
#include "core/functions/stubs.h"
#include "depth/sp_bounds.h"
#include "depth/taken.h"

/* A value of sp, or an address below it in the red zone. */
struct stack_extent {
    struct ts_value sp;
    int64_t below;
    uint64_t at;
};

struct usage_walk {
    struct ts_walked_file *file;
    struct ts_code *code;
    const struct ts_abi *abi;
    struct ts_stack_usage *usage;
    struct ts_flow *flow;
    struct ts_state *after;
    struct ts_sp_bounds bounds;
    struct ts_taken_addresses taken;
    GArray *extents;    /* struct stack_extent */
    GArray *call_sps;   /* struct ts_value, one for each call so far. */
    uint64_t open_jump; /* One that may lead to code that was not found, or 0. */
};

static void give_no_bound(struct ts_stack_usage *usage, uint64_t at, const char *reason)
{
    if (!usage->unbounded || (usage->unbounded == reason && at < usage->unbounded_at)) {
        usage->unbounded = reason;
        usage->unbounded_at = at;
    }
}

static void add_call(struct usage_walk *walk, const struct ts_flow_node *node, struct ts_value sp,
                     struct ts_call_target target, bool through_pointer)
{
    bool is_tail = node->step.kind == TS_STEP_TAIL_CALL || node->step.flags & TS_STEP_FALLS_OUT;
    struct ts_stack_call call = {target, node->step.address,
                                 is_tail ? 0 : ts_abi_pushed_by_call(walk->abi), through_pointer};
    g_array_append_val(walk->usage->calls, call);
    g_array_append_val(walk->call_sps, sp);
}

/* `handlers[i & 3]()`, where the table cannot change and the index has a bound. */
static bool call_through_table(struct usage_walk *walk, const struct ts_flow_node *node,
                               struct ts_value sp, struct ts_value destination)
{
    struct ts_jump_table table;
    struct ts_call_target target;
    uint64_t pointer;
    if (!ts_jump_table_open(&walk->flow->machine.terms, destination, &table) ||
        !table.of_pointers || !table.index.bound)
        return false;
    for (uint32_t i = 0; i < table.limit; i++)
        if (!ts_jump_table_entry(&table, i, &pointer) ||
            !ts_is_constant_memory(walk->file, table.entry_address))
            return false;
    for (uint32_t i = 0; i < table.limit && ts_jump_table_entry(&table, i, &pointer); i++)
        if (ts_target_of_pointer(walk->code, pointer, &target) && !target.is_inside)
            add_call(walk, node, sp, target, true);
    return true;
}

static void call_indirectly(struct usage_walk *walk, const struct ts_flow_node *node,
                            struct ts_value sp)
{
    const struct ts_terms *terms = &walk->flow->machine.terms;
    struct ts_value destination = walk->after->registers[TS_TEMP0];
    struct ts_call_target target = {.kind = TS_TARGET_ANY};
    uint64_t slot, address = ts_address_of(terms, destination);
    if (ts_is_constant(destination)) {
        ts_taken_only_to_call(&walk->taken, address);
        if (address) /* Or else it is an undefined weak function, which is never called. */
            add_call(walk, node, sp,
                     ts_target_at(walk->code, ts_flow_pointed_place(walk->flow, node, address)),
                     false);
    } else if (ts_value_slot(terms, destination, &slot) &&
               ts_bound_target(terms->image, slot, &target)) {
        ts_taken_only_to_call(&walk->taken, slot);
        add_call(walk, node, sp, target, false);
    } else if (!call_through_table(walk, node, sp, destination)) {
        add_call(walk, node, sp, (struct ts_call_target){.kind = TS_TARGET_ANY}, true);
        if (node->step.kind == TS_STEP_TAIL_CALL)
            walk->open_jump = node->step.address;
    }
}

static void note_transfer(struct usage_walk *walk, const struct ts_flow_node *node,
                          const struct ts_state *state)
{
    const struct ts_step *step = &node->step;
    bool is_call = step->kind == TS_STEP_CALL || step->kind == TS_STEP_TAIL_CALL;
    struct ts_value sp = ts_state_sp(&walk->flow->machine, walk->after);
    struct ts_place destination = {step->destination, step->destination_mode};
    struct ts_instruction jump;
    if (step->destination && is_call &&
        ts_is_register_jump(walk->code->image, destination, &jump)) {
        ts_state_run(&walk->flow->machine, walk->after, &jump, false);
        destination.address = 0;
    }
    /* A switch may go by way of a routine. */
    if (destination.address && (is_call || step->kind == TS_STEP_TABLE_JUMP)) {
        struct ts_call_target target = ts_target_at(walk->code, destination);
        ts_taken_note_call(&walk->taken, state, &target);
        if (node->instruction->transfer >= TS_TRANSFER_INDIRECT_JUMP)
            ts_taken_only_to_call(&walk->taken, step->destination | step->destination_mode);
        add_call(walk, node, sp, target, false);
    } else if (is_call) {
        guint count = walk->usage->calls->len;
        call_indirectly(walk, node, sp);
        if (walk->usage->calls->len > count)
            ts_taken_note_call(
                &walk->taken, state,
                &g_array_index(walk->usage->calls, struct ts_stack_call, count).target);
    }
    if (step->kind == TS_STEP_LOST_JUMP)
        give_no_bound(walk->usage, step->address, "jumps to a place that is not known");
    if (step->flags & TS_STEP_UNBOUNDED)
        walk->open_jump = step->address;
}

/* How far below sp an instruction reaches into the red zone. */
static int64_t red_zone_used(const struct usage_walk *walk,
                             const struct ts_instruction *instruction, const struct ts_state *state)
{
    struct ts_value sp = ts_state_sp(&walk->flow->machine, state);
    int64_t below = 0;
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++)
        if (op->a < TS_TEMP0 && op->target != walk->abi->sp &&
            state->registers[op->a].term == sp.term &&
            (op->kind == TS_OP_STORE || op->kind == TS_OP_ADD)) {
            int64_t distance =
                (int64_t)((uint64_t)sp.offset - (uint64_t)state->registers[op->a].offset -
                          (uint64_t)op->immediate);
            below = distance <= walk->abi->red_zone ? MAX(below, distance) : below;
        }
    return below;
}

static void observe(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct usage_walk *walk = context;
    struct ts_machine *machine = &walk->flow->machine;
    const struct ts_step *step = &node->step;
    machine->site = node->number;
    ts_state_copy(machine, state, walk->after);
    ts_state_run(machine, walk->after, node->instruction, false);
    ts_sp_bounds_learn(&walk->bounds, node, state, walk->after);
    ts_taken_note_instruction(&walk->taken, node->instruction, state);
    struct stack_extent extent = {ts_state_sp(machine, state),
                                  red_zone_used(walk, node->instruction, state), step->address};
    g_array_append_val(walk->extents, extent);
    note_transfer(walk, node, state);
    ts_explain(walk->file, step->address, step->length);
}

static void note_falling_out(struct usage_walk *walk)
{
    for (uint32_t i = 0; i < walk->flow->nodes.count; i++) {
        const struct ts_flow_node *node = walk->flow->nodes.items[i];
        const struct ts_step *step = &node->step;
        if (node->visit.leader && !node->instruction)
            give_no_bound(walk->usage, step->address, "has an instruction that is not understood");
        else if (node->visit.leader && step->flags & TS_STEP_FALLS_OUT)
            add_call(walk, node, ts_initial(walk->abi->sp),
                     ts_target_at(walk->code, (struct ts_place){step->address + step->length,
                                                                step->mode & TS_MODE_POINTER_BIT}),
                     false);
    }
}

static void measure_depths(struct usage_walk *walk)
{
    struct ts_stack_usage *usage = walk->usage;
    int64_t depth, deepest = 0;
    for (guint i = 0; i < walk->extents->len; i++) {
        const struct stack_extent *extent = &g_array_index(walk->extents, struct stack_extent, i);
        if (ts_depth_of(&walk->bounds, extent->sp, &depth))
            deepest = MAX(deepest, depth + extent->below);
        else
            give_no_bound(usage, extent->at,
                          "sets sp to what is not known, as alloca or a switch of stacks does");
    }
    usage->frame = (uint64_t)deepest + ts_abi_pushed_by_call(walk->abi);
    for (guint i = 0; i < walk->call_sps->len; i++)
        if (ts_depth_of(&walk->bounds, g_array_index(walk->call_sps, struct ts_value, i), &depth))
            g_array_index(usage->calls, struct ts_stack_call, i).depth += (uint64_t)MAX(depth, 0);
}

/* Code that no path reaches may still run: a landing pad, or what follows a call that was wrongly
 * taken not to return. Its calls count at the frame's full depth. */
static void scan_unreached(struct usage_walk *walk, struct ts_range part, uint16_t mode)
{
    struct ts_stack_usage *usage = walk->usage;
    struct ts_instruction instruction;
    int64_t pushed = 0;
    for (uint64_t at = part.start; at < part.end; at += instruction.length) {
        if (ts_is_explained(walk->file, at) ||
            !ts_image_decode(walk->code->image, (struct ts_place){at, mode}, &instruction)) {
            instruction.length = walk->abi->instruction_alignment;
            pushed = 0;
            continue;
        }
        pushed = MAX(pushed + ts_pushed_by(walk->abi, &instruction), 0);
        if (pushed && walk->open_jump && !instruction.transfer)
            give_no_bound(usage, walk->open_jump, "jumps to a place that is not known");
        struct ts_stack_call call = {
            {.kind = TS_TARGET_ANY}, at, usage->frame + (uint64_t)pushed, true};
        if (instruction.transfer == TS_TRANSFER_CALL || instruction.transfer == TS_TRANSFER_JUMP) {
            call.target = ts_target_at(walk->code, ts_destination(&instruction));
            call.through_pointer = false;
            if (call.target.kind != TS_TARGET_CODE ||
                (!ts_range_holds(part, instruction.destination) &&
                 ts_function_starts_at(walk->code, instruction.destination)))
                g_array_append_val(usage->calls, call);
        } else if (instruction.transfer == TS_TRANSFER_INDIRECT_CALL &&
                   (walk->file->has_landing_pads || walk->open_jump)) {
            g_array_append_val(usage->calls, call);
        }
        if (instruction.transfer == TS_TRANSFER_CALL)
            pushed = MAX(pushed - ts_abi_pushed_by_call(walk->abi), 0);
    }
}

static void follow(struct usage_walk *walk, const struct ts_walk *steps, const GArray *parts,
                   uint16_t mode)
{
    ts_flow_replay(walk->flow, &(struct ts_observer){.context = walk, .before = observe});
    note_falling_out(walk);
    measure_depths(walk);
    for (const struct ts_reference *data = steps->references;
         data < steps->references + steps->reference_count; data++)
        if (!ts_is_in_unread_table(walk->file, data->address) &&
            ts_taken_note_reference(&walk->taken, data))
            ts_explain(walk->file, data->address, data->size);
    for (guint i = 0; parts && i < parts->len; i++)
        scan_unreached(walk, g_array_index(parts, struct ts_range, i), mode);
}

void ts_stack_usage_init(struct ts_stack_usage *usage, struct ts_walked_file *file,
                         struct ts_place entry, const GArray *parts)
{
    struct ts_code *code = &file->subject->code;
    size_t mark = code->scratch->used;
    struct ts_function function = {0};
    ts_function_at(code, entry.address, &function);
    *usage =
        (struct ts_stack_usage){.calls = g_array_new(false, false, sizeof(struct ts_stack_call)),
                                .taken = g_array_new(false, false, sizeof(struct ts_call_target))};
    struct usage_walk walk = {.file = file, .code = code, .abi = code->image->abi, .usage = usage};
    struct ts_walk_request request = ts_request_for(code, entry, function.body);
    struct ts_walk steps;
    request.check_callees = true;
    if (function.stub && code->image->dynamic_symbols.count &&
        code->image->abi->linkage.stubs_among_code) {
        give_no_bound(usage, entry.address, "is a stub that leads to another file");
    } else if (!ts_walk_keeping_flow(code, &request, &steps, &walk.flow) ||
               !(walk.after = ts_state_create(&walk.flow->machine))) {
        give_no_bound(usage, entry.address, "is too large to follow");
    } else {
        walk.extents =
            g_array_sized_new(false, false, sizeof(struct stack_extent), steps.step_count);
        walk.call_sps = g_array_new(false, false, sizeof(struct ts_value));
        ts_sp_bounds_init(&walk.bounds, &walk.flow->machine, !steps.confirmed);
        ts_taken_init(&walk.taken, code, &walk.flow->machine);
        follow(&walk, &steps, parts, entry.mode);
        ts_taken_finish(&walk.taken, usage->taken);
        ts_sp_bounds_deinit(&walk.bounds);
        g_array_unref(walk.extents);
        g_array_unref(walk.call_sps);
    }
    code->scratch->used = mark;
}

void ts_stack_usage_deinit(struct ts_stack_usage *usage)
{
    g_clear_pointer(&usage->calls, g_array_unref);
    g_clear_pointer(&usage->taken, g_array_unref);
}
