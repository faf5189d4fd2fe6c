#include "firmware/handlers.h"

#include "core/base/sort.h"
#include "core/flow/callees.h"
#include "core/image/vectors.h"
#include "core/isa/bare_metal.h"
#include "core/isa/branches.h"
#include "core/rules/rules.h"

#include <string.h>

enum { LONGEST_STRAIGHT = 256 };

struct handler_node {
    struct ts_place place;
    struct ts_tracked before;
    bool queued;
};

/* Dataflow from one or more entries. */
struct handler_flow {
    struct ts_code *code;
    GHashTable *called; /* The destinations of direct calls. */
    GHashTable *nodes;  /* By address. */
    GQueue queue;
    GArray *table_jumps; /* The addresses of indirect jumps. */
    bool sets_psp;
    bool resumes; /* Some mret has the entry's mepc and sp. */
};

struct handler_search {
    struct ts_code *code;
    GHashTable *called;
    GHashTable *rows; /* By address. */
    GArray *entries;  /* struct ts_place, from the vectors. */
};

static void flow_init(struct handler_flow *flow, const struct handler_search *search)
{
    *flow = (struct handler_flow){.code = search->code,
                                  .called = search->called,
                                  .nodes = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                  .table_jumps = g_array_new(false, false, sizeof(uint64_t))};
}

static void flow_deinit(struct handler_flow *flow)
{
    g_hash_table_unref(flow->nodes);
    g_array_unref(flow->table_jumps);
}

static void *key_of(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

static void reach(struct handler_flow *flow, struct ts_place place, const struct ts_tracked *state)
{
    struct handler_node *node = g_hash_table_lookup(flow->nodes, key_of(place.address));
    if (node && (!ts_tracked_merge(&node->before, state) || node->queued))
        return;
    if (!node) {
        if (g_hash_table_size(flow->nodes) == TS_MAX_HANDLER_INSTRUCTIONS)
            return;
        node = g_new(struct handler_node, 1);
        *node = (struct handler_node){.place = place, .before = *state};
        g_hash_table_insert(flow->nodes, key_of(place.address), node);
    }
    node->queued = true;
    g_queue_push_tail(&flow->queue, node);
}

/* Code that is also called has the general rules. */
static void go_on(struct handler_flow *flow, struct ts_place place, const struct ts_tracked *state)
{
    if (g_hash_table_contains(flow->nodes, key_of(place.address)) ||
        !g_hash_table_contains(flow->called, key_of(place.address)))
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

static void run_call(const struct ts_image *image, const struct ts_instruction *instruction,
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

static void take(struct handler_flow *flow, struct ts_place place,
                 const struct ts_instruction *instruction, struct ts_tracked state)
{
    const struct ts_image *image = flow->code->image;
    const struct ts_abi *abi = image->abi;
    struct ts_place next = ts_place_after(place, instruction);
    struct ts_place to = destination_of(image, instruction, state);
    if (ts_is_call(instruction)) {
        const struct ts_routine *callee = to.address ? ts_routine_searched(flow->code, to) : NULL;
        run_call(image, instruction, &state);
        if (!(callee && callee->never_returns) && !ts_part_starts_at(flow->code, next.address))
            go_on(flow, next, &state);
        return;
    }
    struct ts_expression old_sp = state.registers[abi->sp];
    uint64_t written = ts_registers_written(instruction);
    struct ts_handler_rule rule;
    flow->resumes |= is_mret(abi, instruction) && would_resume(abi, &state);
    flow->sets_psp |= written & ts_system_registers(abi);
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

static void drain_queue(struct handler_flow *flow)
{
    struct ts_instruction instruction;
    for (struct handler_node *node; (node = g_queue_pop_head(&flow->queue));) {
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

/* The struct ts_step of the function that holds `address`. */
static GArray *steps_around(struct ts_code *code, uint64_t address, struct ts_place *entry)
{
    GArray *steps = g_array_new(false, false, sizeof(struct ts_step));
    size_t mark = code->scratch->used;
    struct ts_function function = {0};
    struct ts_walk walk;
    if (ts_function_at(code, address, &function) && ts_walk_function(code, &function, &walk))
        g_array_append_vals(steps, walk.steps, walk.step_count);
    code->scratch->used = mark;
    *entry = function.entry;
    return steps;
}

/* The cases of a switch are what the general analysis reaches and this has not. */
static void reach_cases(struct handler_flow *flow, uint64_t jump)
{
    struct ts_place entry;
    g_autoptr(GArray) steps = steps_around(flow->code, jump, &entry);
    const struct ts_walk walk = {.steps = (struct ts_step *)steps->data, .step_count = steps->len};
    const struct ts_step *found = ts_walk_step_at(&walk, jump);
    for (guint i = 0; found && found->kind == TS_STEP_TABLE_JUMP && i < walk.step_count; i++) {
        const struct ts_step *step = &walk.steps[i];
        const struct handler_node *from = g_hash_table_lookup(flow->nodes, key_of(jump));
        if (step->depth == found->depth &&
            !g_hash_table_contains(flow->nodes, key_of(step->address))) {
            reach(flow, (struct ts_place){step->address, step->mode}, &from->before);
            drain_queue(flow);
        }
    }
}

static void solve(struct handler_flow *flow, const struct ts_place *entries, unsigned count,
                  bool has_floats)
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

static struct ts_handler_row *add_row(struct handler_search *search, uint64_t address,
                                      unsigned length)
{
    struct ts_handler_row *row = g_new0(struct ts_handler_row, 1);
    row->address = address;
    row->length = (uint8_t)length;
    g_hash_table_insert(search->rows, key_of(address), row);
    return row;
}

/* In a function that writes mepc, the general rules serve while that is only in its register, and
 * in a shared epilogue. */
static bool only_keeps_mepc(struct ts_code *code, const struct handler_node *node,
                            const struct ts_handler_rule *rule)
{
    unsigned mepc = ts_trap_pc_register(code->image->abi);
    const struct ts_routine *rest = ts_routine_at(code, node->place);
    return mepc != TS_NO_REGISTER && ((rule && rule->registers[mepc].base == mepc) ||
                                      (rest && rest->kind == TS_ROUTINE_NO_CALL));
}

/* Where an earlier flow gave another rule, both are kept if `alternative`, and otherwise none. */
static void add_rows(struct handler_search *search, const struct handler_flow *flow, bool is_trap,
                     bool alternative)
{
    const struct ts_image *image = search->code->image;
    unsigned link = is_trap ? ts_trap_pc_register(image->abi) : image->abi->link;
    GHashTableIter nodes;
    struct handler_node *node;
    g_hash_table_iter_init(&nodes, flow->nodes);
    while (g_hash_table_iter_next(&nodes, NULL, (void **)&node)) {
        struct ts_instruction instruction;
        struct ts_handler_rule rule;
        if (!ts_image_decode(image, node->place, &instruction))
            continue;
        struct ts_tracked state = node->before;
        if (ts_is_call(&instruction))
            run_call(image, &instruction, &state);
        bool found = ts_tracked_rule(&state, image->abi, link, &rule);
        if (!is_trap && only_keeps_mepc(search->code, node, found ? &rule : NULL))
            continue;
        struct ts_handler_row *row = g_hash_table_lookup(search->rows, key_of(node->place.address));
        if (!row) {
            row = add_row(search, node->place.address, instruction.length);
            row->kind = is_trap ? TS_HANDLER_TRAP : TS_HANDLER_RETURNS;
            row->is_call = ts_is_call(&instruction);
            row->rule_count = found;
            row->rules[0] = rule;
        } else if (!found || memcmp(&rule, &row->rules[0], sizeof rule) != 0) {
            row->rule_count = found && alternative && row->rule_count == 1 ? 2 : 0;
            row->rules[1] = rule;
        }
    }
}

static void add_task_switch(struct handler_search *search, struct ts_place entry)
{
    for (int has_floats = false; has_floats <= true; has_floats++) {
        struct handler_flow flow;
        flow_init(&flow, search);
        solve(&flow, &entry, 1, has_floats);
        if (flow.sets_psp)
            add_rows(search, &flow, false, has_floats);
        flow_deinit(&flow);
        if (!flow.sets_psp)
            return;
    }
}

/* A function that writes mepc or has an mret, and that no vector is seen to lead to. */
static void add_function_at(struct handler_search *search, uint64_t address, bool has_mret)
{
    struct ts_place entry;
    g_autoptr(GArray) steps = steps_around(search->code, address, &entry);
    const struct ts_walk walk = {.steps = (struct ts_step *)steps->data, .step_count = steps->len};
    const struct ts_step *step = ts_walk_step_at(&walk, address);
    if (!step || step->address != address || entry.address == search->code->image->entry.address)
        return;
    bool is_trap = has_mret && !g_hash_table_contains(search->called, key_of(entry.address));
    struct handler_flow flow;
    flow_init(&flow, search);
    solve(&flow, &entry, 1, false);
    if (!is_trap || flow.resumes)
        add_rows(search, &flow, is_trap, false);
    flow_deinit(&flow);
    /* The general rules would take the interrupted code's ra for a return address. */
    for (step = walk.steps; is_trap && step < walk.steps + walk.step_count; step++)
        if (!g_hash_table_contains(search->rows, key_of(step->address)))
            add_row(search, step->address, step->length);
}

static void add_at_each(struct handler_search *search, uint32_t mask, uint32_t match,
                        void (*add)(struct handler_search *search, uint64_t address))
{
    const struct ts_image *image = search->code->image;
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++)
        for (uint64_t at = 0; segment->executable && at + 4 <= segment->size; at += 2)
            if ((ts_load(segment->bytes + at, 4, false) & mask) == match &&
                !g_hash_table_contains(search->rows, key_of(segment->address + at)))
                add(search, segment->address + at);
}

/* libgcc's save routines share their end, where the frame depends on the entry:
 *
 *     sub sp, sp, t1;  jr t0
 *
 * So its rule gives the caller as it will be right after the call. */
static void add_end_of_save_routine(struct handler_search *search, uint64_t address)
{
    const struct ts_image *image = search->code->image;
    const struct ts_abi *abi = image->abi;
    struct ts_instruction adjustment, jump;
    struct ts_tracked state;
    if (!ts_image_decode(image, (struct ts_place){address, 0}, &adjustment) ||
        !ts_image_decode(image, (struct ts_place){address + adjustment.length, 0}, &jump) ||
        jump.transfer != TS_TRANSFER_RETURN || jump.ops[0].a != abi->second_link)
        return;
    ts_tracked_init(&state, image, false);
    for (unsigned i = 0; i < 2; i++) {
        struct ts_handler_row *row =
            add_row(search, address + i * adjustment.length, i ? jump.length : adjustment.length);
        struct ts_expression *sp = &row->rules[0].registers[abi->sp];
        row->kind = TS_HANDLER_JUMPS;
        row->rule_count = ts_tracked_rule(&state, abi, abi->second_link, &row->rules[0]);
        sp->index = i ? 0 : adjustment.ops[0].b;
        sp->scale = i ? 0 : adjustment.ops[0].scale;
    }
}

/* A scheduler starts by giving up the stack and the frames on it, so no caller is left:
 *
 *     ldr r0, =stack_top;  msr msp, r0;  svc 0          lw sp, 0(t0);  lw ra, 0(sp);  ...  ret
 */
static void add_reset_of_stack(struct handler_search *search, uint64_t address)
{
    struct ts_place entry;
    g_autoptr(GArray) steps = steps_around(search->code, address, &entry);
    const struct ts_walk walk = {.steps = (struct ts_step *)steps->data, .step_count = steps->len};
    const struct ts_step *step = ts_walk_step_at(&walk, address);
    if (!step || step->address != address)
        return;
    for (step = walk.steps; step < walk.steps + walk.step_count; step++) {
        const struct ts_site *site = ts_site_at(search->code, (struct ts_pc){step->address, false},
                                                step->mode & TS_MODE_POINTER_BIT);
        if (site && site->rule && site->rule->source == TS_FROM_RETURNS)
            add_row(search, step->address, step->length);
    }
}

static void add_trap_handler(struct handler_search *search, uint64_t address)
{
    add_function_at(search, address, true);
}

static void add_writer_of_mepc(struct handler_search *search, uint64_t address)
{
    add_function_at(search, address, false);
}

static void add_riscv_rows(struct handler_search *search)
{
    enum { MRET = 0x30200073, CSRRW_MEPC = 0x34101073, REGISTER_FIELDS = 0x000f8f80 };
    enum { SUB_SP_T1 = 0x40610133, C_ADD_SP_T1 = 0x911a, LW_SP = 0x2103, LW_BITS = 0x7fff };
    struct handler_flow flow;
    flow_init(&flow, search);
    solve(&flow, (struct ts_place *)search->entries->data, search->entries->len, false);
    add_rows(search, &flow, true, false);
    flow_deinit(&flow);
    add_at_each(search, UINT32_MAX, MRET, add_trap_handler);
    add_at_each(search, ~(uint32_t)REGISTER_FIELDS, CSRRW_MEPC, add_writer_of_mepc);
    add_at_each(search, LW_BITS, LW_SP, add_reset_of_stack);
    add_at_each(search, UINT32_MAX, SUB_SP_T1, add_end_of_save_routine);
    add_at_each(search, UINT16_MAX, C_ADD_SP_T1, add_end_of_save_routine);
}

static void add_cortex_m_rows(struct handler_search *search)
{
    const uint32_t msr_msp = 0x8808f380, register_field = 0xf;
    for (guint i = 0; i < search->entries->len; i++)
        add_task_switch(search, g_array_index(search->entries, struct ts_place, i));
    add_at_each(search, ~register_field, msr_msp, add_reset_of_stack);
}

static void note_call(void *called, const struct ts_branch *branch)
{
    if (branch->is_call && !branch->only_points)
        g_hash_table_add(called, key_of(branch->to.address));
}

static void note_vector(void *context, const struct ts_vector *vector)
{
    struct handler_search *search = context;
    const struct ts_image *image = search->code->image;
    if (ts_trap_pc_register(image->abi) == TS_NO_REGISTER && vector->number == TS_RESET_VECTOR)
        return;
    for (guint i = 0; i < search->entries->len; i++)
        if (g_array_index(search->entries, struct ts_place, i).address == vector->entry.address)
            return;
    g_array_append_val(search->entries, vector->entry);
}

static int compare_rows(const void *a, const void *b)
{
    const struct ts_handler_row *x = a, *y = b;
    return (x->address > y->address) - (x->address < y->address);
}

static void append_row(void *address, void *row, void *rows)
{
    (void)address;
    g_array_append_vals(rows, row, 1);
}

GArray *ts_find_handler_rows(struct ts_code *code)
{
    const struct ts_image *image = code->image;
    g_autoptr(GHashTable) called = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) found = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct ts_place));
    struct handler_search search = {code, called, found, entries};
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++)
        if (segment->executable)
            image->abi->find_branches(image->abi,
                                      &(struct ts_branch_search){.bytes = segment->bytes,
                                                                 .address = segment->address,
                                                                 .size = segment->size,
                                                                 .readable = segment->size,
                                                                 .calls = true,
                                                                 .found = note_call,
                                                                 .context = called});
    ts_each_vector(image, note_vector, &search);
    if (ts_trap_pc_register(image->abi) != TS_NO_REGISTER)
        add_riscv_rows(&search);
    else
        add_cortex_m_rows(&search);

    GArray *rows = g_array_new(false, false, sizeof(struct ts_handler_row));
    g_hash_table_foreach(found, append_row, rows);
    g_array_sort(rows, compare_rows);
    return rows;
}

const struct ts_handler_row *ts_handler_row_at(const GArray *rows, uint64_t address)
{
    const struct ts_handler_row *items = (const struct ts_handler_row *)rows->data;
    size_t count = ts_count_up_to(items, rows->len, sizeof *items, address);
    return count && address - items[count - 1].address < items[count - 1].length ? &items[count - 1]
                                                                                 : NULL;
}
