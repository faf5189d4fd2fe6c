#include "firmware/handler_flow.h"

#include "core/flow/callees.h"
#include "core/isa/bare_metal.h"
#include "core/isa/branches.h"
#include "core/rules/rules.h"

enum { LONGEST_STRAIGHT = 256 };

static void note_call(void *calls, const struct ts_branch *branch)
{
    if (!branch->is_call || branch->only_points)
        return;
    GArray *sites = g_hash_table_lookup(calls, GUINT_TO_POINTER(branch->to.address));
    if (!sites) {
        sites = g_array_new(false, false, sizeof(uint64_t));
        g_hash_table_insert(calls, GUINT_TO_POINTER(branch->to.address), sites);
    }
    g_array_append_val(sites, branch->from.address);
}

GHashTable *ts_find_likely_calls(const struct ts_image *image)
{
    GHashTable *calls = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++) {
        struct ts_branch_search search = {.bytes = segment->bytes,
                                          .address = segment->address,
                                          .size = segment->size,
                                          .readable = segment->size,
                                          .calls = true,
                                          .found = note_call,
                                          .context = calls};
        if (segment->executable)
            image->abi->find_branches(image->abi, &search);
    }
    return calls;
}

/* Half of an instruction often looks like c.jal. What is disproved is dropped. */
bool ts_is_called(struct ts_code *code, GHashTable *calls, uint64_t address)
{
    GArray *sites = g_hash_table_lookup(calls, GUINT_TO_POINTER(address));
    for (; sites && sites->len; g_array_set_size(sites, sites->len - 1)) {
        struct ts_place entry;
        g_autoptr(GArray) steps =
            ts_steps_around(code, g_array_index(sites, uint64_t, sites->len - 1), &entry);
        if (steps->len)
            return true;
    }
    return false;
}

void ts_handler_flow_init(struct ts_handler_flow *flow, struct ts_code *code, GHashTable *calls)
{
    *flow = (struct ts_handler_flow){.code = code,
                                     .calls = calls,
                                     .nodes = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                     .table_jumps = g_array_new(false, false, sizeof(uint64_t))};
}

void ts_handler_flow_deinit(struct ts_handler_flow *flow)
{
    g_hash_table_unref(flow->nodes);
    g_array_unref(flow->table_jumps);
}

static void reach(struct ts_handler_flow *flow, struct ts_place place,
                  const struct ts_tracked *state)
{
    struct ts_handler_node *node =
        g_hash_table_lookup(flow->nodes, GUINT_TO_POINTER(place.address));
    if (node && (!ts_tracked_merge(&node->before, state) || node->queued))
        return;
    if (!node) {
        if (g_hash_table_size(flow->nodes) == TS_MAX_HANDLER_INSTRUCTIONS)
            return;
        node = g_new(struct ts_handler_node, 1);
        *node = (struct ts_handler_node){.place = place, .before = *state};
        g_hash_table_insert(flow->nodes, GUINT_TO_POINTER(place.address), node);
    }
    node->queued = true;
    g_queue_push_tail(&flow->queue, node);
}

/* Code that is also called has the general rules. */
static void go_on(struct ts_handler_flow *flow, struct ts_place place,
                  const struct ts_tracked *state)
{
    if (g_hash_table_contains(flow->nodes, GUINT_TO_POINTER(place.address)) ||
        !ts_is_called(flow->code, flow->calls, place.address))
        reach(flow, place, state);
}

static bool is_mret(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    unsigned mepc = ts_trap_pc_register(abi);
    return instruction->transfer == TS_TRANSFER_RETURN && mepc != TS_NO_REGISTER &&
           instruction->ops[0].a == mepc;
}

static bool would_resume(const struct ts_abi *abi, const struct ts_tracked *state)
{
    return ts_tracked_is_unchanged(state, ts_trap_pc_register(abi)) &&
           ts_tracked_is_unchanged(state, abi->sp);
}

/* Moves `place` on past an instruction or a plain jump. False for any other transfer. */
static bool go_straight(const struct ts_instruction *instruction, struct ts_place *place)
{
    bool jumps = instruction->transfer == TS_TRANSFER_JUMP && instruction->condition == TS_ALWAYS;
    *place = jumps ? ts_destination(instruction) : ts_place_after(*place, instruction);
    return jumps || !instruction->transfer;
}

/* A scheduler gives the sp of the next task's frame, which is laid out as the one just saved:
 *
 *     mv a0, sp;  call pick;  mv sp, a0;  lw t0, 0(sp);  csrw mepc, t0;  ...  mret
 *
 * If the straight code from `place` bears that out, `state` becomes the next task's. */
static void adopt_next_frame(const struct ts_image *image, struct ts_place place,
                             struct ts_expression old_sp, struct ts_tracked *state)
{
    const struct ts_abi *abi = image->abi;
    struct ts_tracked next = *state;
    next.registers[abi->sp] = old_sp;
    ts_tracked_keep(&next, abi, TS_BIT(abi->sp));
    struct ts_tracked trial = next;
    struct ts_instruction instruction;
    for (unsigned i = 0; i < LONGEST_STRAIGHT && ts_image_decode(image, place, &instruction); i++) {
        if (is_mret(abi, &instruction) && would_resume(abi, &trial))
            *state = next;
        if (!go_straight(&instruction, &place))
            return;
        ts_tracked_run(&trial, image, &instruction);
    }
}

/* jal t0, __riscv_save_4 */
static bool calls_save_routine(const struct ts_abi *abi, const struct ts_instruction *call)
{
    return ts_has_second_link(abi) && ts_registers_written(call) & TS_BIT(abi->second_link);
}

void ts_tracked_call(const struct ts_image *image, const struct ts_instruction *instruction,
                     struct ts_tracked *state)
{
    const struct ts_abi *abi = image->abi;
    struct ts_instruction inner;
    ts_tracked_run(state, image, instruction);
    if (calls_save_routine(abi, instruction)) {
        struct ts_place place = ts_destination(instruction);
        if (!place.address && ts_expression_is_constant(&state->registers[TS_TEMP0]))
            place.address = (uint32_t)state->registers[TS_TEMP0].offsets[0];
        for (unsigned i = 0; i < LONGEST_STRAIGHT && ts_image_decode(image, place, &inner); i++) {
            ts_tracked_run(state, image, &inner);
            if (!go_straight(&inner, &place))
                return;
        }
    }
    ts_tracked_keep(state, abi, abi->preserved | TS_BIT(abi->sp) | ts_system_registers(abi));
}

/* Its address is 0 if it is not known. */
static struct ts_place destination_of(const struct ts_image *image,
                                      const struct ts_instruction *instruction,
                                      struct ts_tracked state)
{
    if (instruction->transfer <= TS_TRANSFER_CALL)
        return ts_destination(instruction);
    ts_tracked_run(&state, image, instruction);
    const struct ts_expression *pointer = &state.registers[TS_TEMP0];
    return ts_expression_is_constant(pointer)
               ? ts_place_of_pointer(image->abi, (uint32_t)pointer->offsets[0])
               : (struct ts_place){0};
}

static void take(struct ts_handler_flow *flow, struct ts_place place,
                 const struct ts_instruction *instruction, struct ts_tracked state)
{
    const struct ts_image *image = flow->code->image;
    const struct ts_abi *abi = image->abi;
    struct ts_place next = ts_place_after(place, instruction);
    struct ts_place to = destination_of(image, instruction, state);
    if (ts_is_call(instruction)) {
        const struct ts_routine *callee = to.address ? ts_routine_searched(flow->code, to) : NULL;
        ts_tracked_call(image, instruction, &state);
        if (!(callee && callee->never_returns) && !ts_part_starts_at(flow->code, next.address))
            go_on(flow, next, &state);
        return;
    }
    struct ts_expression old_sp = state.registers[abi->sp];
    uint64_t written = ts_registers_written(instruction);
    struct ts_handler_rule rule;
    flow->resumes |= is_mret(abi, instruction) && would_resume(abi, &state);
    flow->writes_system |= written & ts_system_registers(abi);
    ts_tracked_run(&state, image, instruction);
    if (written & TS_BIT(abi->sp) && ts_trap_pc_register(abi) != TS_NO_REGISTER &&
        !ts_tracked_rule(&state, abi, ts_trap_pc_register(abi), &rule))
        adopt_next_frame(image, next, old_sp, &state);
    if (!instruction->transfer || instruction->transfer == TS_TRANSFER_SYSTEM_CALL)
        go_on(flow, next, &state);
    else if (to.address)
        go_on(flow, to, &state);
    else if (instruction->transfer == TS_TRANSFER_INDIRECT_JUMP)
        g_array_append_val(flow->table_jumps, place.address);
}

static void drain_queue(struct ts_handler_flow *flow)
{
    struct ts_instruction instruction;
    for (struct ts_handler_node *node; (node = g_queue_pop_head(&flow->queue));) {
        node->queued = false;
        if (!ts_image_decode(flow->code->image, node->place, &instruction))
            continue;
        struct ts_tracked state = node->before;
        unsigned holds = instruction.flag_set == TS_OWN_FLAGS ? TS_ALWAYS : state.holds;
        if (instruction.condition != TS_ALWAYS && instruction.condition != holds)
            go_on(flow, ts_place_after(node->place, &instruction), &state);
        if (holds == TS_ALWAYS || instruction.condition != (holds ^ 1))
            take(flow, node->place, &instruction, state);
    }
}

GArray *ts_steps_around(struct ts_code *code, uint64_t address, struct ts_place *entry)
{
    GArray *steps = g_array_new(false, false, sizeof(struct ts_step));
    size_t mark = code->scratch->used;
    struct ts_function function = {0};
    struct ts_walk walk;
    const struct ts_step *step =
        ts_function_at(code, address, &function) && ts_walk_function(code, &function, &walk)
            ? ts_walk_step_at(&walk, address)
            : NULL;
    if (step && step->address == address)
        g_array_append_vals(steps, walk.steps, walk.step_count);
    code->scratch->used = mark;
    *entry = function.entry;
    return steps;
}

/* The cases of a switch are what the general analysis reaches and this has not. */
static void reach_cases(struct ts_handler_flow *flow, uint64_t jump)
{
    struct ts_place entry;
    g_autoptr(GArray) steps = ts_steps_around(flow->code, jump, &entry);
    const struct ts_walk walk = {.steps = (struct ts_step *)steps->data, .step_count = steps->len};
    const struct ts_step *found = ts_walk_step_at(&walk, jump);
    for (guint i = 0; found && found->kind == TS_STEP_TABLE_JUMP && i < walk.step_count; i++) {
        const struct ts_step *step = &walk.steps[i];
        const struct ts_handler_node *from =
            g_hash_table_lookup(flow->nodes, GUINT_TO_POINTER(jump));
        if (step->depth == found->depth &&
            !g_hash_table_contains(flow->nodes, GUINT_TO_POINTER(step->address))) {
            reach(flow, (struct ts_place){step->address, step->mode}, &from->before);
            drain_queue(flow);
        }
    }
}

void ts_handler_flow_solve(struct ts_handler_flow *flow, const struct ts_place *entries,
                           unsigned count, bool has_floats)
{
    enum { MOST_TABLES = 64 };
    struct ts_tracked state;
    ts_tracked_init(&state, flow->code->image, has_floats);
    for (unsigned i = 0; i < count; i++)
        reach(flow, entries[i], &state);
    drain_queue(flow);
    for (guint i = 0; i < flow->table_jumps->len && i < MOST_TABLES; i++)
        reach_cases(flow, g_array_index(flow->table_jumps, uint64_t, i));
}
