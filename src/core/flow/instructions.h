/* Small questions about a decoded instruction. */
#pragma once

#include "core/isa/abi.h"
#include "core/isa/operations.h"

/* A key for maps. */
static inline uint64_t ts_place_key(struct ts_place place)
{
    return place.address << 1 | (place.mode & TS_MODE_POINTER_BIT);
}

static inline struct ts_place ts_place_after(struct ts_place place,
                                             const struct ts_instruction *instruction)
{
    return (struct ts_place){place.address + instruction->length, instruction->next_mode};
}

static inline struct ts_place ts_destination(const struct ts_instruction *instruction)
{
    return (struct ts_place){instruction->destination, instruction->destination_mode};
}

static inline bool ts_is_call(const struct ts_instruction *instruction)
{
    return instruction->transfer == TS_TRANSFER_CALL ||
           instruction->transfer == TS_TRANSFER_INDIRECT_CALL;
}

/* A bit for each. */
static inline uint64_t ts_registers_written(const struct ts_instruction *instruction)
{
    uint64_t written = 0;
    TS_EACH_OP (op, instruction)
        if (ts_op_written(op) < TS_TEMP0)
            written |= TS_BIT(op->target);
    return written;
}

/* A bit for each. */
static inline uint64_t ts_registers_read(const struct ts_instruction *instruction)
{
    uint64_t read = 0;
    TS_EACH_OP (op, instruction) {
        const uint8_t operands[] = {op->a, op->b,
                                    op->kind == TS_OP_STORE ? op->target : TS_NO_REGISTER};
        for (unsigned i = 0; i < TS_COUNT(operands) && op->kind != TS_OP_UNKNOWN; i++)
            read |= operands[i] < TS_TEMP0 ? TS_BIT(operands[i]) : 0;
    }
    return read;
}

/* The constant that it takes from sp. */
static inline int64_t ts_pushed_by(const struct ts_abi *abi,
                                   const struct ts_instruction *instruction)
{
    int64_t pushed = 0;
    TS_EACH_OP (op, instruction)
        if (op->kind == TS_OP_ADD && op->target == abi->sp && op->a == abi->sp)
            pushed -= op->immediate;
    return pushed;
}
