/* Private to the x86 decoder: Zydis's operands as operations. */
#pragma once

#include "core/isa/emit.h"
#include "core/isa/x86.h"

#include <Zydis/Decoder.h>

enum { SP = TS_X86_SP, BP = TS_X86_BP, NONE = TS_NO_REGISTER };

/* What each temporary is for. TS_TEMP0 also holds an indirect destination. */
enum { FIRST_VALUE = TS_TEMP0, SECOND_VALUE = TS_TEMP1, ADDRESS = TS_TEMP2 };

struct decoding {
    struct ts_instruction *out;
    uint64_t next; /* The address of the following instruction. */
    unsigned word_size;
    bool has_operands, changes_flags;
    ZydisDecoder decoder;
    ZydisDecoderContext context;
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* Fills in what the decoder reads of `d`, from TS_SKIM_ROOM bytes. False if Zydis has to. */
bool ts_x86_parse_common(const uint8_t *bytes, struct decoding *d);

/* For an instruction that neither uses the stack nor changes the flow of control. */
void ts_x86_decode_data(struct decoding *d);

/* Of jcc and cmovcc, from the low bits of the opcode. Parity is not in a flag set. */
static inline enum ts_condition condition_of(const struct decoding *d)
{
    static const uint8_t conditions[16] = {
        TS_OVERFLOW,  TS_NOT_OVERFLOW, TS_BELOW,       TS_NOT_BELOW,    TS_EQUAL,  TS_NOT_EQUAL,
        TS_NOT_ABOVE, TS_ABOVE,        TS_NEGATIVE,    TS_NOT_NEGATIVE, TS_OPAQUE, TS_OPAQUE,
        TS_LESS,      TS_NOT_LESS,     TS_NOT_GREATER, TS_GREATER,
    };
    return conditions[d->instruction.opcode % 16];
}

/* Operands are about half of Zydis's work, so each case asks for only those that it needs. */
static inline void decode_operands(struct decoding *d, unsigned count)
{
    if (!d->has_operands)
        ZydisDecoderDecodeOperands(&d->decoder, &d->context, &d->instruction, d->operands,
                                   (ZyanU8)count);
}

/* The general register that `name` is a part of, or TS_NO_REGISTER. */
static inline unsigned general_register(ZydisRegister name)
{
    if (name >= ZYDIS_REGISTER_AX && name <= ZYDIS_REGISTER_R15)
        return (name - ZYDIS_REGISTER_AX) % 16;
    if (name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_R15B)
        return name - ZYDIS_REGISTER_AH;
    if (name >= ZYDIS_REGISTER_AL && name <= ZYDIS_REGISTER_BL)
        return name - ZYDIS_REGISTER_AL;
    return TS_NO_REGISTER;
}

static inline unsigned register_of(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? general_register(operand->reg.value)
                                                        : TS_NO_REGISTER;
}

static inline unsigned size_of(const ZydisDecodedOperand *operand)
{
    return operand->size / 8;
}

static inline bool is_memory(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_MEMORY;
}

static inline bool is_immediate(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
}

static inline bool is_pc_relative(const ZydisDecodedOperand *memory)
{
    return memory->mem.base == ZYDIS_REGISTER_RIP || memory->mem.base == ZYDIS_REGISTER_EIP;
}

/* Its address counts from a base that no general register holds. */
static inline bool is_thread_local(const ZydisDecodedOperand *memory)
{
    return memory->mem.segment == ZYDIS_REGISTER_FS || memory->mem.segment == ZYDIS_REGISTER_GS;
}

static inline bool same_register(const ZydisDecodedOperand *a, const ZydisDecodedOperand *b)
{
    return a->type == ZYDIS_OPERAND_TYPE_REGISTER && b->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           a->reg.value == b->reg.value;
}

/* Emits an operation whose a + X is the address of a memory operand. */
static inline struct ts_op *emit_at(struct decoding *d, enum ts_op_kind kind, unsigned target,
                                    const ZydisDecodedOperand *memory)
{
    bool narrow = d->instruction.address_width < d->word_size * 8;
    unsigned index = general_register(memory->mem.index);
    int32_t scale = index == TS_NO_REGISTER ? 0 : memory->mem.scale;
    if (memory->mem.type == ZYDIS_MEMOP_TYPE_VSIB) {
        ts_emit_unknown(d->out, ADDRESS);
        index = ADDRESS;
        scale = 1;
    }
    struct ts_op *op =
        ts_emit(d->out, narrow ? TS_OP_ADD : kind, narrow ? ADDRESS : target,
                general_register(memory->mem.base), index, scale, memory->mem.disp.value);
    if (is_pc_relative(memory)) {
        op->immediate = (int64_t)(d->next + (uint64_t)op->immediate);
        op->flags = TS_OP_PC_RELATIVE;
    }
    if (!narrow)
        return op;
    ts_emit_extend(d->out, ADDRESS, ADDRESS, d->instruction.address_width / 8, false);
    return ts_emit(d->out, kind, target, ADDRESS, TS_NO_REGISTER, 0, 0);
}

static inline void emit_load(struct decoding *d, unsigned target, const ZydisDecodedOperand *memory,
                             bool is_signed)
{
    if (!is_thread_local(memory)) {
        struct ts_op *op = emit_at(d, TS_OP_LOAD, target, memory);
        op->size = (uint16_t)size_of(memory);
        op->flags |= is_signed ? TS_OP_SIGNED : 0;
    } else if (target != TS_NO_REGISTER) {
        ts_emit_unknown(d->out, target);
        if (size_of(memory) < d->word_size)
            ts_emit_extend(d->out, target, target, size_of(memory), is_signed);
    }
}

static inline void emit_store(struct decoding *d, unsigned value, const ZydisDecodedOperand *memory,
                              unsigned size)
{
    if (!is_thread_local(memory))
        emit_at(d, TS_OP_STORE, value, memory)->size = (uint16_t)size;
}

/* Gives a register whose low bytes hold the operand: its own, or else `spare`. */
static inline unsigned read_operand(struct decoding *d, const ZydisDecodedOperand *operand,
                                    unsigned spare)
{
    unsigned source = register_of(operand);
    if (is_memory(operand))
        emit_load(d, spare, operand, false);
    else if (is_immediate(operand))
        ts_emit_constant(d->out, spare, operand->imm.value.s);
    else if (source == TS_NO_REGISTER)
        ts_emit_unknown(d->out, spare);
    else if (operand->reg.value >= ZYDIS_REGISTER_AH && operand->reg.value <= ZYDIS_REGISTER_BH)
        ts_emit_shift_right(d->out, spare, source, 8, false);
    else
        return source;
    return spare;
}

/* Where to work out a value that is bound for `operand`: in place, if it takes a whole register. */
static inline unsigned result_register(const ZydisDecodedOperand *operand)
{
    unsigned target = register_of(operand);
    return target == TS_NO_REGISTER || size_of(operand) < 4 ? FIRST_VALUE : target;
}

static inline void write_operand(struct decoding *d, const ZydisDecodedOperand *operand,
                                 unsigned value)
{
    unsigned target = register_of(operand), size = size_of(operand);
    if (is_memory(operand))
        emit_store(d, value, operand, size);
    else if (target == TS_NO_REGISTER)
        return;
    else if (size < 4)
        ts_emit_unknown(d->out, target);
    else if (size < d->word_size)
        ts_emit_extend(d->out, target, value, size, false);
    else if (target != value)
        ts_emit_move(d->out, target, value);
}
