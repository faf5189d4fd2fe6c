#include "core/unwind/indirect_call.h"

#include "core/isa/operations.h"

static bool evaluate(struct ts_space *space, uint64_t bias, const struct ts_known_registers *known,
                     struct ts_op op, uint64_t *out)
{
    if (op.flags & TS_OP_PC_RELATIVE)
        op.immediate = (int64_t)((uint64_t)op.immediate + bias);
    if (!ts_known_compute(known, &op, space->abi->word_size * 8U, out))
        return false;
    return op.kind != TS_OP_LOAD ||
           (op.size == space->abi->word_size && ts_space_word(space, *out, out));
}

static bool leads_to(struct ts_space *space, uint64_t bias, const struct ts_instruction *call,
                     const struct ts_registers *registers, uint64_t destination)
{
    struct ts_known_registers known = {.known = registers->known};
    uint64_t value = 0;
    __builtin_memcpy(known.values, registers->values, sizeof registers->values);
    TS_EACH_OP (op, call) {
        if (op->flags & TS_OP_LINK || ts_op_written(op) == TS_NO_REGISTER)
            continue;
        bool is_known = evaluate(space, bias, &known, *op, &value);
        ts_known_set(&known, op->target, is_known, value);
    }
    return ts_known_get(&known, TS_TEMP0, &value) &&
           ts_place_of_pointer(space->abi, value).address == destination;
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
