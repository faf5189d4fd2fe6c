/* LuaJIT's traces have no frames and never return. They run in the interpreter's frame, a little
 * below it, and leave through a handler that takes sp back from the running Lua thread:
 *
 *     mov  rbp, [r14 + cur_L]
 *     call lj_trace_exit
 *     mov  rcx, [rbp + cframe]
 *     and  rcx, -4
 *     mov  rsp, rcx
 *
 * The offsets differ between builds, and the handler has no symbol. So we follow the code there. */
#include "space/walker_private.h"

enum { MOST_STEPS = 1024, MOST_HANDLER_STEPS = 128, LONGEST_INSTRUCTION = 16, LOADS = 2 };

/* An expression in the registers that the handler starts with. Its base may be TS_NO_REGISTER. */
struct exit_value {
    struct ts_expression expression;
    uint64_t mask;
};

static struct exit_value apply(const struct ts_abi *abi, const struct exit_value *values,
                               const struct ts_op *op)
{
    struct exit_value unknown = {.expression.base = TS_NO_REGISTER};
    if (op->a >= TS_REGISTERS_AND_TEMPS || op->b != TS_NO_REGISTER)
        return unknown;
    struct exit_value value = values[op->a];
    struct ts_expression *expression = &value.expression;
    if (op->kind == TS_OP_ADD && !op->immediate)
        return value;
    if (op->kind == TS_OP_AND) {
        value.mask &= (uint64_t)op->immediate;
        return value;
    }
    if (op->kind != TS_OP_LOAD || op->size != abi->word_size || value.mask != UINT64_MAX ||
        expression->loads == LOADS)
        return unknown;
    expression->offsets[expression->loads++] = (int32_t)op->immediate;
    return value;
}

static void run_instruction(const struct ts_abi *abi, const struct ts_instruction *instruction,
                            struct exit_value *values)
{
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++)
        if (op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE &&
            op->target < TS_REGISTERS_AND_TEMPS)
            values[op->target] = apply(abi, values, op);
    for (unsigned i = 0; instruction->transfer == TS_TRANSFER_CALL && i < TS_MAX_REGISTERS; i++)
        if (!(abi->preserved & TS_BIT(i)))
            values[i].expression.base = TS_NO_REGISTER;
}

/* Whether the straight code at `entry` ends up loading sp. */
static bool read_handler(const struct ts_image *image, uint64_t entry, struct ts_host_frame *out)
{
    const struct ts_abi *abi = image->abi;
    struct exit_value values[TS_REGISTERS_AND_TEMPS];
    struct ts_instruction instruction;
    for (unsigned i = 0; i < TS_REGISTERS_AND_TEMPS; i++)
        values[i] = (struct exit_value){ts_expression_sum(i, 0), UINT64_MAX};
    uint64_t address = entry;
    for (unsigned step = 0; step < MOST_HANDLER_STEPS; step++) {
        if (!ts_image_decode(image, (struct ts_place){address, 0}, &instruction) ||
            instruction.condition != TS_ALWAYS || instruction.transfer > TS_TRANSFER_CALL)
            return false;
        run_instruction(abi, &instruction, values);
        address = instruction.transfer == TS_TRANSFER_JUMP ? instruction.destination
                                                           : address + instruction.length;
        struct exit_value sp = values[abi->sp];
        if (sp.expression.loads == LOADS && sp.expression.base < TS_MAX_REGISTERS &&
            abi->preserved & TS_BIT(sp.expression.base)) {
            *out = (struct ts_host_frame){NULL, {entry, address}, sp.expression, sp.mask};
            return true;
        }
    }
    return false;
}

bool ts_find_host_frame(struct ts_walker *walker, uint64_t address, struct ts_host_frame *out)
{
    const struct ts_abi *abi = walker->space.abi;
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof address);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_array_append_val(pending, address);
    for (unsigned step = 0; pending->len && step < MOST_STEPS; step++) {
        address = g_array_index(pending, uint64_t, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        uint32_t index;
        if (!g_hash_table_add(seen, (void *)(uintptr_t)address) ||
            !ts_mappings_find(walker->target.mappings, address, &index))
            continue;
        const struct ts_module *module = ts_walker_module(walker, index);
        if (module->code && read_handler(module->code->image, address - module->bias, out)) {
            out->file = module->owner;
            return true;
        }
        uint8_t bytes[LONGEST_INSTRUCTION];
        struct ts_instruction instruction;
        size_t size =
            module->jit ? ts_walker_read_lasting(walker, address, bytes, sizeof bytes) : 0;
        if (!size || !abi->decode(abi, bytes, size, (struct ts_place){address, 0}, &instruction))
            continue;
        uint64_t next = address + instruction.length;
        if (instruction.condition != TS_ALWAYS || instruction.transfer == TS_TRANSFER_NONE ||
            instruction.transfer == TS_TRANSFER_CALL ||
            instruction.transfer == TS_TRANSFER_INDIRECT_CALL)
            g_array_append_val(pending, next);
        if (instruction.transfer == TS_TRANSFER_JUMP)
            g_array_append_val(pending, instruction.destination);
    }
    return false;
}
