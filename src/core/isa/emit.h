/* For decoders: the steps that build a struct ts_instruction. */
#pragma once

#include "core/isa/effects.h"

static inline void ts_emit_begin(struct ts_instruction *out, unsigned length)
{
    __builtin_memset(out, 0, offsetof(struct ts_instruction, ops));
    out->length = (uint8_t)length;
}

/* Appends an operation on a, b * scale and immediate. Set its other fields through the result. */
static inline struct ts_op *ts_emit(struct ts_instruction *out, enum ts_op_kind kind,
                                    unsigned target, unsigned a, unsigned b, int32_t scale,
                                    int64_t immediate)
{
    struct ts_op *op = &out->ops[out->op_count++];
    *op = (struct ts_op){.kind = (uint8_t)kind,
                         .target = (uint8_t)target,
                         .a = (uint8_t)a,
                         .b = (uint8_t)b,
                         .scale = scale,
                         .immediate = immediate};
    return op;
}

static inline struct ts_op *ts_emit_add(struct ts_instruction *out, unsigned target, unsigned a,
                                        int64_t immediate)
{
    return ts_emit(out, TS_OP_ADD, target, a, TS_NO_REGISTER, 0, immediate);
}

static inline struct ts_op *ts_emit_move(struct ts_instruction *out, unsigned target, unsigned a)
{
    return ts_emit_add(out, target, a, 0);
}

static inline struct ts_op *ts_emit_constant(struct ts_instruction *out, unsigned target,
                                             int64_t value)
{
    return ts_emit_add(out, target, TS_NO_REGISTER, value);
}

/* target = an address worked out from the pc. */
static inline struct ts_op *ts_emit_address(struct ts_instruction *out, unsigned target,
                                            uint64_t address)
{
    struct ts_op *op = ts_emit_constant(out, target, (int64_t)address);
    op->flags = TS_OP_PC_RELATIVE;
    return op;
}

/* target = the return address, with its mode bit. */
static inline void ts_emit_link(struct ts_instruction *out, unsigned target, uint64_t address)
{
    ts_emit_address(out, target, address)->flags |= TS_OP_LINK;
}

static inline void ts_emit_unknown(struct ts_instruction *out, unsigned target)
{
    ts_emit(out, TS_OP_UNKNOWN, target, TS_NO_REGISTER, TS_NO_REGISTER, 0, 0);
}

/* An operation with a size and no index: a load, store, extension or comparison. */
static inline struct ts_op *ts_emit_sized(struct ts_instruction *out, enum ts_op_kind kind,
                                          unsigned target, unsigned a, int64_t immediate,
                                          unsigned size)
{
    struct ts_op *op = ts_emit(out, kind, target, a, TS_NO_REGISTER, 0, immediate);
    op->size = (uint16_t)size;
    return op;
}

static inline void ts_emit_extend(struct ts_instruction *out, unsigned target, unsigned a,
                                  unsigned size, bool is_signed)
{
    ts_emit_sized(out, TS_OP_EXTEND, target, a, 0, size)->flags = is_signed ? TS_OP_SIGNED : 0;
}

/* target = a << count, in steps where a scale cannot hold the factor. */
static inline void ts_emit_shift_left(struct ts_instruction *out, unsigned target, unsigned a,
                                      unsigned count)
{
    for (; count > 30; count -= 16, a = target)
        ts_emit(out, TS_OP_ADD, target, TS_NO_REGISTER, a, 1 << 16, 0);
    ts_emit(out, TS_OP_ADD, target, TS_NO_REGISTER, a, 1 << count, 0);
}

static inline void ts_emit_shift_right(struct ts_instruction *out, unsigned target, unsigned a,
                                       unsigned count, bool is_signed)
{
    ts_emit(out, TS_OP_SHIFT_RIGHT, target, a, TS_NO_REGISTER, 0, count)->flags =
        is_signed ? TS_OP_SIGNED : 0;
}
