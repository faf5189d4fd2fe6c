/* What an operation means, for all that follows values through instructions. */
#pragma once

#include "core/isa/effects.h"

/* Runs the statement that follows with `op` pointing to each operation in turn. */
#define TS_EACH_OP(op, instruction)                                                                \
    for (const struct ts_op *(op) = (instruction)->ops;                                            \
         (op) < (instruction)->ops + (instruction)->op_count; (op)++)

static inline bool ts_op_is_access(const struct ts_op *op)
{
    return op->kind == TS_OP_LOAD || op->kind == TS_OP_STORE;
}

/* Whether its result depends only on its operands. */
static inline bool ts_op_is_arithmetic(const struct ts_op *op)
{
    return op->kind <= TS_OP_EXTEND;
}

/* The register or temporary that it changes, or TS_NO_REGISTER. */
static inline unsigned ts_op_written(const struct ts_op *op)
{
    return op->kind == TS_OP_STORE || op->kind == TS_OP_COMPARE ? TS_NO_REGISTER : op->target;
}

/* Whether it only adds its immediate to `reg`. */
static inline bool ts_op_steps(const struct ts_op *op, unsigned reg)
{
    return op->kind == TS_OP_ADD && op->target == reg && op->a == reg && op->b == TS_NO_REGISTER;
}

/* The result of an arithmetic operation, or the address of an access, when its operands hold `a`
 * and `b`. Bits above `word_bits` mean nothing. */
static inline uint64_t ts_op_compute(const struct ts_op *op, uint64_t a, uint64_t b,
                                     unsigned word_bits)
{
    uint64_t x = b * (uint64_t)op->scale + (uint64_t)op->immediate;
    bool is_signed = op->flags & TS_OP_SIGNED;
    switch (op->kind) {
    case TS_OP_AND:
        return a & x;
    case TS_OP_OR:
        return a | x;
    case TS_OP_SHIFT_RIGHT:
        return is_signed ? (uint64_t)(ts_sign_extend(a, word_bits) >> x % 64)
                         : ts_zero_extend(a, word_bits) >> x % 64;
    case TS_OP_EXTEND:
        return is_signed ? (uint64_t)ts_sign_extend(a, op->size * 8U)
                         : ts_zero_extend(a, op->size * 8U);
    default:
        return a + x;
    }
}

/* The registers whose values are known as numbers. All zeroes is none. */
struct ts_known_registers {
    uint64_t values[TS_REGISTERS_AND_TEMPS];
    uint64_t known; /* A bit for each. */
};

static inline bool ts_known_get(const struct ts_known_registers *registers, unsigned reg,
                                uint64_t *out)
{
    *out = reg == TS_NO_REGISTER ? 0 : registers->values[reg];
    return reg == TS_NO_REGISTER || registers->known & TS_BIT(reg);
}

static inline void ts_known_set(struct ts_known_registers *registers, unsigned reg, bool is_known,
                                uint64_t value)
{
    registers->values[reg] = value;
    registers->known = is_known ? registers->known | TS_BIT(reg) : registers->known & ~TS_BIT(reg);
}

/* As ts_op_compute, cut to a word. False if an operand is not known. */
static inline bool ts_known_compute(const struct ts_known_registers *registers,
                                    const struct ts_op *op, unsigned word_bits, uint64_t *out)
{
    uint64_t a, b;
    if (op->kind == TS_OP_UNKNOWN || !ts_known_get(registers, op->a, &a) ||
        !ts_known_get(registers, op->b, &b))
        return false;
    *out = ts_zero_extend(ts_op_compute(op, a, b, word_bits), word_bits);
    return true;
}
