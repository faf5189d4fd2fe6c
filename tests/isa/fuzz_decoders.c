/* Any bytes, to any decoder: whatever it accepts keeps the promises of effects.h. */
#include "core/isa/bare_metal.h"

#include <stdlib.h>
#include <string.h>

static void require(bool promise)
{
    if (!promise)
        abort();
}

static bool is_register(const struct ts_abi *abi, unsigned name)
{
    return name < abi->register_count || (name >= TS_TEMP0 && name < TS_REGISTERS_AND_TEMPS);
}

/* `written` has a bit for each register, and for each temporary that has a value by now. */
static void check_op(const struct ts_abi *abi, const struct ts_op *op, uint64_t *written)
{
    bool is_access = op->kind == TS_OP_LOAD || op->kind == TS_OP_STORE;
    const unsigned read[] = {op->a, op->b, op->kind == TS_OP_STORE ? op->target : TS_NO_REGISTER};
    for (size_t i = 0; i < TS_COUNT(read); i++)
        require(read[i] == TS_NO_REGISTER ||
                (is_register(abi, read[i]) && *written >> read[i] & 1));
    require(op->kind <= TS_OP_UNKNOWN);
    if (op->kind == TS_OP_SHIFT_RIGHT)
        require(op->immediate >= 0 && op->immediate < 64);
    if (op->kind == TS_OP_EXTEND || op->kind == TS_OP_COMPARE ||
        (is_access && op->target != TS_NO_REGISTER))
        require(op->size >= 1 && op->size <= 8);
    if (op->kind == TS_OP_COMPARE) {
        require(op->target <= TS_OWN_FLAGS);
    } else if (!is_access || op->target != TS_NO_REGISTER) {
        require(is_register(abi, op->target));
        *written |= TS_BIT(op->target);
    }
}

static void check(const struct ts_abi *abi, const struct ts_instruction *instruction, size_t size)
{
    require(instruction->length >= 1 && instruction->length <= size);
    require(instruction->length <= abi->longest_instruction);
    require(instruction->length % abi->instruction_alignment == 0);
    require(instruction->op_count <= TS_MAX_OPS && instruction->flag_set <= TS_OWN_FLAGS);
    uint64_t written = TS_BIT(abi->register_count) - 1;
    for (unsigned i = 0; i < instruction->op_count; i++)
        check_op(abi, &instruction->ops[i], &written);
    if (instruction->transfer >= TS_TRANSFER_INDIRECT_JUMP &&
        instruction->transfer <= TS_TRANSFER_RETURN)
        require(written >> TS_TEMP0 & 1);
}

static void decode_with(const struct ts_abi *const *abis, const uint8_t *data, size_t size)
{
    for (const struct ts_abi *const *each = abis; *each; each++) {
        const struct ts_abi *abi = *each;
        for (uint16_t mode = 0; mode <= abi->has_modes; mode++) {
            struct ts_place place = {0x10000, mode};
            struct ts_instruction instruction;
            for (size_t at = 0; abi->decode(abi, data + at, size - at, place, &instruction);) {
                check(abi, &instruction, size - at);
                at += instruction.length;
                place =
                    (struct ts_place){place.address + instruction.length, instruction.next_mode};
            }
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode_with(ts_abis, data, size);
    decode_with(ts_microcontroller_abis, data, size);
    return 0;
}
