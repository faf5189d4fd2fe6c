#include "depth/taken.h"

#include "core/functions/boundaries.h"
#include "symbols/names.h"

enum { UPPER_HALF_UNIT = 1 << 12, MAX_HALVES = 512 };

static GArray *new_list(void)
{
    return g_array_new(false, false, sizeof(uint64_t));
}

void ts_taken_init(struct ts_taken_addresses *taken, struct ts_code *code,
                   const struct ts_machine *machine)
{
    *taken = (struct ts_taken_addresses){code,       machine,    new_list(), new_list(), new_list(),
                                         new_list(), new_list(), new_list(), new_list()};
}

static uint64_t item(const GArray *list, guint index)
{
    return g_array_index(list, uint64_t, index);
}

static bool holds(const GArray *list, uint64_t value)
{
    for (guint i = 0; i < list->len; i++)
        if (item(list, i) == value)
            return true;
    return false;
}

static void add(GArray *list, uint64_t value)
{
    if (list->len > MAX_HALVES || !holds(list, value))
        g_array_append_val(list, value);
}

static void add_pointer(struct ts_taken_addresses *taken, GArray *list, uint64_t pointer)
{
    struct ts_call_target target;
    if (ts_target_of_pointer(taken->code, pointer, &target))
        add(list, pointer);
}

static void add_value(struct ts_taken_addresses *taken, GArray *list, struct ts_value value)
{
    if (ts_is_constant(value))
        add_pointer(taken, list, ts_address_of(&taken->machine->terms, value));
}

static void note_store(struct ts_taken_addresses *taken, struct ts_value value)
{
    uint64_t number = ts_address_of(&taken->machine->terms, value);
    add_value(taken, taken->stored, value);
    /* A compiler may keep an upper half on the stack, where dataflow does not follow it. */
    if (ts_is_constant(value) && number && number % UPPER_HALF_UNIT == 0)
        add(taken->upper_halves, number);
}

void ts_taken_note_instruction(struct ts_taken_addresses *taken,
                               const struct ts_instruction *instruction,
                               const struct ts_state *state)
{
    const struct ts_image *image = taken->code->image;
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++) {
        uint64_t number = ts_zero_extend((uint64_t)op->immediate, image->abi->word_size * 8);
        if (op->kind == TS_OP_STORE && op->target < TS_TEMP0)
            note_store(taken, state->registers[op->target]);
        if (op->kind != TS_OP_ADD || op->b != TS_NO_REGISTER ||
            op->flags & (TS_OP_LINK | TS_OP_PAGE))
            continue;
        /* A walk takes a constant whose low bits are all 0 for an upper half, but it may be whole.
         */
        if (op->a == TS_NO_REGISTER && !(uint16_t)number && !image->position_independent &&
            number != image->entry.address)
            add_pointer(taken, taken->formed, number);
        else if (op->a < TS_TEMP0 && ts_is_blurred(state->registers[op->a]))
            add(taken->lower_halves, number);
    }
}

static bool starts_threads(const struct ts_image *image, const struct ts_call_target *callee)
{
    static const char *const names[] = {"xTaskCreate",    "xTaskCreateStatic", "osThreadNew",
                                        "pthread_create", "__libc_start_main", NULL};
    const struct ts_symbol *symbol =
        callee->kind == TS_TARGET_CODE ? ts_symbol_at(image, callee->place.address) : NULL;
    const char *name = symbol ? symbol->name : callee->name;
    return name && g_strv_contains(names, name);
}

void ts_taken_note_call(struct ts_taken_addresses *taken, const struct ts_state *state,
                        const struct ts_call_target *callee)
{
    const struct ts_abi *abi = taken->machine->abi;
    if (!starts_threads(taken->code->image, callee))
        return;
    /* Of two functions among the arguments, either may be one that the thread is to call. */
    guint known = taken->started->len;
    TS_EACH_BIT (reg, ~abi->preserved & (TS_BIT(abi->register_count) - 1))
        add_value(taken, taken->started, state->registers[reg]);
    if (taken->started->len > known + 1)
        g_array_append_vals(taken->stored, &g_array_index(taken->started, uint64_t, known),
                            taken->started->len - known);
}

void ts_taken_only_to_call(struct ts_taken_addresses *taken, uint64_t pointer)
{
    add(taken->called, pointer);
}

bool ts_taken_note_reference(struct ts_taken_addresses *taken, const struct ts_reference *reference)
{
    const struct ts_image *image = taken->code->image;
    uint64_t literal;
    if (reference->kind == TS_REFERENCE_ADDRESS) {
        add_pointer(taken, taken->formed, reference->address);
        return false;
    }
    if (reference->kind == TS_REFERENCE_DATA && ts_image_import(image, reference->address))
        add(taken->slots, reference->address);
    /* A literal of a position-independent file is a distance, unless it is relocated. */
    if (reference->kind == TS_REFERENCE_DATA && reference->pc_relative &&
        !(image->position_independent && ts_image_is_constant(image, reference->address)))
        for (uint32_t at = 0; at < reference->size; at += image->abi->word_size)
            if (ts_image_pointer(image, reference->address + at, &literal))
                add_pointer(taken, taken->formed, literal);
    return reference->kind == TS_REFERENCE_TABLE || reference->pc_relative;
}

void ts_taken_finish(struct ts_taken_addresses *taken, GArray *out)
{
    const struct ts_image *image = taken->code->image;
    struct ts_call_target target;
    for (guint i = 0; i < MIN(taken->upper_halves->len, MAX_HALVES); i++) {
        for (guint j = 0; j < MIN(taken->lower_halves->len, MAX_HALVES); j++)
            add_pointer(taken, taken->formed,
                        ts_zero_extend(item(taken->upper_halves, i) + item(taken->lower_halves, j),
                                       image->abi->word_size * 8));
    }
    g_array_append_vals(taken->formed, taken->stored->data, taken->stored->len);
    for (guint i = 0; i < taken->formed->len; i++) {
        uint64_t pointer = item(taken->formed, i);
        if (ts_target_of_pointer(taken->code, pointer, &target) &&
            (holds(taken->stored, pointer) ||
             (!holds(taken->called, pointer) && !holds(taken->started, pointer))))
            g_array_append_val(out, target);
    }
    for (guint i = 0; i < taken->started->len; i++)
        if (ts_target_of_pointer(taken->code, item(taken->started, i), &target)) {
            target.kind = TS_TARGET_THREAD;
            g_array_append_val(out, target);
        }
    for (guint i = 0; i < taken->slots->len; i++)
        if (!holds(taken->called, item(taken->slots, i)) &&
            ts_bound_target(image, item(taken->slots, i), &target))
            g_array_append_val(out, target);
    GArray *lists[] = {taken->formed,       taken->stored,       taken->called, taken->started,
                       taken->upper_halves, taken->lower_halves, taken->slots};
    for (size_t i = 0; i < TS_COUNT(lists); i++)
        g_array_unref(lists[i]);
}
