#include "firmware/handlers.h"

#include "base/sort.h"
#include "core/base/sort.h"
#include "core/flow/callees.h"
#include "core/image/vectors.h"
#include "core/isa/bare_metal.h"
#include "core/rules/rules.h"
#include "firmware/handler_flow.h"

#include <string.h>

struct handler_search {
    struct ts_code *code;
    GHashTable *calls;
    GHashTable *rows;     /* By address. */
    GArray *entries;      /* struct ts_place, from the vectors. */
    struct ts_range body; /* Of the function whose rows are being added. */
};

static struct ts_handler_row *add_row(struct handler_search *search, uint64_t address,
                                      unsigned length)
{
    struct ts_handler_row *row = g_new0(struct ts_handler_row, 1);
    row->address = address;
    row->length = (uint8_t)length;
    g_hash_table_insert(search->rows, GUINT_TO_POINTER(address), row);
    return row;
}

/* In a function that writes mepc, the general rules serve while that is only in its register, and
 * in a shared epilogue. */
static bool needs_no_row(const struct handler_search *search, uint64_t address,
                         const struct ts_handler_rule *rule)
{
    unsigned mepc = ts_trap_pc_register(search->code->image->abi);
    return mepc != TS_NO_REGISTER &&
           ((rule && rule->registers[mepc].base == mepc) || !ts_range_holds(search->body, address));
}

/* Where an earlier flow gave another rule, both are kept if `alternative`, and otherwise none. */
static void add_rows(struct handler_search *search, const struct ts_handler_flow *flow,
                     bool is_trap, bool alternative)
{
    const struct ts_image *image = search->code->image;
    unsigned link = is_trap ? ts_trap_pc_register(image->abi) : image->abi->link;
    GHashTableIter nodes;
    struct ts_handler_node *node;
    g_hash_table_iter_init(&nodes, flow->nodes);
    while (g_hash_table_iter_next(&nodes, NULL, (void **)&node)) {
        struct ts_instruction instruction;
        struct ts_handler_rule rule;
        if (!ts_image_decode(image, node->place, &instruction))
            continue;
        struct ts_tracked state = node->before;
        if (ts_is_call(&instruction))
            ts_tracked_call(image, &instruction, &state);
        bool found = ts_tracked_rule(&state, image->abi, link, &rule);
        if (!is_trap && needs_no_row(search, node->place.address, found ? &rule : NULL))
            continue;
        struct ts_handler_row *row =
            g_hash_table_lookup(search->rows, GUINT_TO_POINTER(node->place.address));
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
        struct ts_handler_flow flow;
        ts_handler_flow_init(&flow, search->code, search->calls);
        ts_handler_flow_solve(&flow, &entry, 1, has_floats);
        if (flow.writes_system)
            add_rows(search, &flow, false, has_floats);
        ts_handler_flow_deinit(&flow);
        if (!flow.writes_system)
            return;
    }
}

/* A function that writes mepc or has an mret, and that no vector is seen to lead to. */
static void add_function_at(struct handler_search *search, uint64_t address, bool has_mret)
{
    struct ts_place entry;
    g_autoptr(GArray) steps = ts_steps_around(search->code, address, &entry);
    if (!steps->len || entry.address == search->code->image->entry.address)
        return;
    struct ts_function function;
    search->body =
        ts_function_at(search->code, address, &function) ? function.body : (struct ts_range){0};
    bool is_trap = has_mret && !ts_is_called(search->code, search->calls, entry.address);
    struct ts_handler_flow flow;
    ts_handler_flow_init(&flow, search->code, search->calls);
    ts_handler_flow_solve(&flow, &entry, 1, false);
    if (!is_trap || flow.resumes)
        add_rows(search, &flow, is_trap, false);
    ts_handler_flow_deinit(&flow);
    /* The general rules would take the interrupted code's ra for a return address. */
    for (guint i = 0; is_trap && i < steps->len; i++) {
        const struct ts_step *step = &g_array_index(steps, struct ts_step, i);
        if (!g_hash_table_contains(search->rows, GUINT_TO_POINTER(step->address)))
            add_row(search, step->address, step->length);
    }
}

static void add_at_each(struct handler_search *search, uint32_t mask, uint32_t match,
                        void (*add)(struct handler_search *search, uint64_t address))
{
    const struct ts_image *image = search->code->image;
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++)
        for (uint64_t at = 0; segment->executable && at + 4 <= segment->size; at += 2)
            if ((ts_load(segment->bytes + at, 4, false) & mask) == match &&
                !g_hash_table_contains(search->rows, GUINT_TO_POINTER(segment->address + at)))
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
    g_autoptr(GArray) steps = ts_steps_around(search->code, address, &entry);
    for (guint i = 0; i < steps->len; i++) {
        const struct ts_step *step = &g_array_index(steps, struct ts_step, i);
        const struct ts_site *site = ts_site_at(search->code, (struct ts_pc){step->address, false},
                                                step->mode & TS_MODE_POINTER_BIT);
        if (site && site->rule && site->rule->source == TS_FROM_RETURNS &&
            !g_hash_table_contains(search->rows, GUINT_TO_POINTER(step->address)))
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
    struct ts_handler_flow flow;
    ts_handler_flow_init(&flow, search->code, search->calls);
    ts_handler_flow_solve(&flow, (struct ts_place *)search->entries->data, search->entries->len,
                          false);
    add_rows(search, &flow, true, false);
    ts_handler_flow_deinit(&flow);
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

static void append_row(void *address, void *row, void *rows)
{
    (void)address;
    g_array_append_vals(rows, row, 1);
}

GArray *ts_find_handler_rows(struct ts_code *code, GHashTable *calls)
{
    const struct ts_image *image = code->image;
    g_autoptr(GHashTable) found = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct ts_place));
    struct handler_search search = {code, calls, found, .entries = entries};
    ts_each_vector(image, note_vector, &search);
    if (ts_trap_pc_register(image->abi) != TS_NO_REGISTER)
        add_riscv_rows(&search);
    else
        add_cortex_m_rows(&search);

    GArray *rows = g_array_new(false, false, sizeof(struct ts_handler_row));
    g_hash_table_foreach(found, append_row, rows);
    ts_sort_array(rows);
    return rows;
}

const struct ts_handler_row *ts_handler_row_at(const GArray *rows, uint64_t address)
{
    const struct ts_handler_row *items = (const struct ts_handler_row *)rows->data;
    size_t count = ts_count_up_to(items, rows->len, sizeof *items, address);
    return count && address - items[count - 1].address < items[count - 1].length ? &items[count - 1]
                                                                                 : NULL;
}
