#include "core/unwind/indirect_call.h"

struct operands {
    uint64_t values[TS_REGISTERS_AND_TEMPS], known;
};

static bool read_operand(const struct operands *operands, unsigned reg, uint64_t *out)
{
    *out = reg == TS_NO_REGISTER ? 0 : operands->values[reg];
    return reg == TS_NO_REGISTER || operands->known & TS_BIT(reg);
}

static bool compute(struct ts_space *space, uint64_t bias, const struct operands *operands,
                    const struct ts_op *op, uint64_t *out)
{
    uint64_t a, b;
    if (!read_operand(operands, op->a, &a) || !read_operand(operands, op->b, &b))
        return false;
    b = b * (uint64_t)op->scale + (uint64_t)op->immediate +
        (op->flags & TS_OP_PC_RELATIVE ? bias : 0);
    *out = ts_zero_extend(op->kind == TS_OP_AND ? a & b : a + b, space->abi->word_size * 8U);
    if (op->kind == TS_OP_LOAD)
        return op->size == space->abi->word_size && ts_space_word(space, *out, out);
    return op->kind == TS_OP_ADD || op->kind == TS_OP_AND;
}

static bool leads_to(struct ts_space *space, uint64_t bias, const struct ts_instruction *call,
                     const struct ts_registers *registers, uint64_t destination)
{
    struct operands operands = {.known = registers->known};
    __builtin_memcpy(operands.values, registers->values, sizeof registers->values);
    for (const struct ts_op *op = call->ops; op < call->ops + call->op_count; op++) {
        uint64_t value = 0;
        if (op->flags & TS_OP_LINK || op->kind == TS_OP_STORE || op->kind == TS_OP_COMPARE ||
            op->target >= TS_REGISTERS_AND_TEMPS)
            continue;
        operands.known = compute(space, bias, &operands, op, &value)
                             ? operands.known | TS_BIT(op->target)
                             : operands.known & ~TS_BIT(op->target);
        operands.values[op->target] = value;
    }
    return operands.known & TS_BIT(TS_TEMP0) &&
           ts_place_of_pointer(space->abi, operands.values[TS_TEMP0]).address == destination;
}

bool ts_indirect_call_leads_to(struct ts_space *space, const struct ts_module *module,
                               const struct ts_registers *registers, uint64_t destination)
{
    struct ts_instruction call;
    TS_EACH_BIT (length, space->abi->call_lengths) {
        struct ts_place place = {registers->pc - module->bias - length, registers->mode};
        if (ts_image_decode(module->code->image, place, &call) && call.length == length &&
            call.transfer == TS_TRANSFER_INDIRECT_CALL &&
            leads_to(space, module->bias, &call, registers, destination))
            return true;
    }
    return false;
}
