/* x86: moves and arithmetic. What is not followed exactly makes what it writes unknown. */
#include "core/isa/x86_operands.h"

enum { MODRM_REGISTER = 3, MODRM_DISPLACEMENT_ONLY = 5 };

static bool repeats(const ZydisDecodedInstruction *instruction)
{
    return instruction->attributes &
           (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE);
}

/* Whether a write to a memory operand stays within the size that Zydis gives it. */
static bool has_known_extent(const struct decoding *d)
{
    ZydisInstructionCategory category = d->instruction.meta.category;
    if (category == ZYDIS_CATEGORY_BITBYTE) /* bts %rax, (%rdi) */
        return is_immediate(&d->operands[1]);
    return category != ZYDIS_CATEGORY_XSAVE && category != ZYDIS_CATEGORY_XSAVEOPT &&
           !repeats(&d->instruction);
}

static void forget_register(struct decoding *d, const ZydisDecodedOperand *operand)
{
    unsigned target = register_of(operand);
    ts_emit_unknown(d->out, target);
    if (size_of(operand) == 4 && d->word_size == 8 &&
        !(operand->actions & ZYDIS_OPERAND_ACTION_CONDWRITE) &&
        d->instruction.meta.category != ZYDIS_CATEGORY_BITBYTE) /* bsf of 0 writes nothing. */
        ts_emit_extend(d->out, target, target, 4, false);
}

/* Whatever the first `count` operands write becomes unknown. Memory comes first, since its address
 * is made of the registers as they were. */
static void forget_written(struct decoding *d, unsigned count)
{
    decode_operands(d, count);
    const ZydisDecodedOperand *end = d->operands + count;
    for (const ZydisDecodedOperand *operand = d->operands; operand < end; operand++) {
        if (!is_memory(operand))
            continue;
        if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
            emit_store(d, NONE, operand, has_known_extent(d) ? size_of(operand) : 0);
        else if (is_pc_relative(operand))
            emit_load(d, NONE, operand, false);
    }
    for (const ZydisDecodedOperand *operand = d->operands; operand < end; operand++)
        if (register_of(operand) != NONE && operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
            forget_register(d, operand);
}

/* The vector opcodes that can write a general register, or memory that they do not name. */
static bool leaves_vector_registers(const ZydisDecodedInstruction *instruction)
{
    /* cvt*2si, movmsk, cvt*2usi, movd, kmov, pextrw, pmovmskb and maskmov; pextr and pcmp*stri. */
    static const bool usual_map[256] = {
        [0x2c] = true, [0x2d] = true, [0x50] = true, [0x78] = true, [0x79] = true,
        [0x7e] = true, [0x93] = true, [0xc5] = true, [0xd7] = true, [0xf7] = true};
    static const bool immediate_map[256] = {[0x14 ... 0x17] = true, [0x60 ... 0x63] = true};
    if (instruction->opcode_map == ZYDIS_OPCODE_MAP_0F3A)
        return immediate_map[instruction->opcode];
    return instruction->opcode_map != ZYDIS_OPCODE_MAP_0F38 && usual_map[instruction->opcode];
}

/* An instruction whose results are not followed. */
static void decode_other(struct decoding *d)
{
    const ZydisDecodedInstruction *instruction = &d->instruction;
    bool is_vector = instruction->meta.exception_class != ZYDIS_EXCEPTION_CLASS_NONE &&
                     instruction->attributes & ZYDIS_ATTRIB_HAS_MODRM;
    bool may_be_pc_relative =
        instruction->raw.modrm.mod == 0 && instruction->raw.modrm.rm == MODRM_DISPLACEMENT_ONLY;
    if (!is_vector || may_be_pc_relative || leaves_vector_registers(instruction))
        forget_written(d, instruction->operand_count);
    else if (instruction->raw.modrm.mod != MODRM_REGISTER)
        forget_written(d, 1);
}

/* Zydis does not list the pointers that scas, cmps, ins and outs move. */
static void decode_string(struct decoding *d)
{
    forget_written(d, d->instruction.operand_count);
    for (unsigned i = 0; i < d->instruction.operand_count; i++)
        if (is_memory(&d->operands[i]))
            ts_emit_unknown(d->out, general_register(d->operands[i].mem.base));
    d->out->flags = repeats(&d->instruction) ? TS_REPEATS : 0;
}

/* mov, movzx and movsx. */
static void decode_move(struct decoding *d, bool is_signed)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *to = &d->operands[0], *from = &d->operands[1];
    unsigned result = result_register(to);
    bool whole = result != FIRST_VALUE;
    if (whole && is_immediate(from)) {
        ts_emit_constant(d->out, result, (int64_t)ts_zero_extend(from->imm.value.u, to->size));
        return;
    }
    /* musl sets a system call's number by `xor %eax, %eax; mov $56, %al`. */
    if (is_immediate(from) && !is_memory(to) && to->reg.value == ZYDIS_REGISTER_AL) {
        ts_emit(d->out, TS_OP_AND, TS_X86_AX, TS_X86_AX, TS_NO_REGISTER, 0, ~(int64_t)UINT8_MAX);
        ts_emit(d->out, TS_OP_OR, TS_X86_AX, TS_X86_AX, TS_NO_REGISTER, 0,
                (uint8_t)from->imm.value.u);
        return;
    }
    if (is_memory(from)) {
        emit_load(d, result, from, is_signed);
    } else if (!is_immediate(from) && from->size < to->size) {
        ts_emit_extend(d->out, result, read_operand(d, from, FIRST_VALUE), size_of(from),
                       is_signed);
    } else {
        write_operand(d, to, read_operand(d, from, FIRST_VALUE));
        if (d->word_size == 4 && same_register(to, from))
            d->out->flags |= TS_PADDING;
        return;
    }
    if (is_signed || !whole)
        write_operand(d, to, result);
}

static void decode_conditional_move(struct decoding *d)
{
    /* A narrow one clears the upper half even if it moves nothing, which no predicate can say. */
    if (d->instruction.operand_width < d->word_size * 8) {
        forget_written(d, 2);
        if (d->instruction.operand_width == 32)
            ts_emit_extend(d->out, register_of(d->operands), register_of(d->operands), 4, false);
        return;
    }
    decode_move(d, false);
    d->out->flags = TS_PREDICATED;
    d->out->condition = condition_of(d);
}

static void decode_address(struct decoding *d)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *to = &d->operands[0];
    unsigned result = result_register(to);
    const struct ts_op *op = emit_at(d, TS_OP_ADD, result, &d->operands[1]);
    /* lea 0(%esi,%eiz,1), %esi */
    if (d->word_size == 4 && op->a == result && op->b == NONE && op->immediate == 0)
        d->out->flags |= TS_PADDING;
    write_operand(d, to, result);
}

static void decode_exchange(struct decoding *d)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *first = &d->operands[0], *second = &d->operands[1];
    unsigned value = read_operand(d, first, FIRST_VALUE);
    if (value != FIRST_VALUE)
        ts_emit_move(d->out, FIRST_VALUE, value);
    /* Only the first can be memory, so its address is used before a register changes. */
    write_operand(d, first, read_operand(d, second, SECOND_VALUE));
    write_operand(d, second, FIRST_VALUE);
}

/* The second operand of an arithmetic instruction: a register, or NONE and a constant. */
struct x86_source {
    unsigned name;
    int64_t constant;
};

static struct x86_source read_source(struct decoding *d, const ZydisDecodedOperand *operand)
{
    if (is_immediate(operand))
        return (struct x86_source){NONE, operand->imm.value.s};
    return (struct x86_source){read_operand(d, operand, SECOND_VALUE), 0};
}

static void emit_compare(struct decoding *d, unsigned a, struct x86_source source)
{
    unsigned size = size_of(&d->operands[0]);
    ts_emit(d->out, TS_OP_COMPARE, 0, a, source.name, source.name != NONE,
            (int64_t)ts_zero_extend((uint64_t)source.constant, size * 8))
        ->size = (uint16_t)size;
    d->out->spoiled_flags = 0;
}

static void decode_compare(struct decoding *d)
{
    decode_operands(d, 2);
    unsigned a = read_operand(d, &d->operands[0], FIRST_VALUE);
    emit_compare(d, a, read_source(d, &d->operands[1]));
}

static void decode_test(struct decoding *d)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *first = &d->operands[0];
    if (same_register(first, &d->operands[1]))
        emit_compare(d, read_operand(d, first, FIRST_VALUE), (struct x86_source){NONE, 0});
    else if (is_memory(first) && is_pc_relative(first))
        emit_load(d, NONE, first, false);
}

/* The first operand = a `kind` b * scale + immediate. */
static void emit_result(struct decoding *d, enum ts_op_kind kind, unsigned a, unsigned b,
                        int32_t scale, int64_t immediate)
{
    unsigned result = result_register(&d->operands[0]);
    ts_emit(d->out, kind, result, a, b, b == NONE ? 0 : scale, immediate);
    write_operand(d, &d->operands[0], result);
}

/* add, sub, and, or and xor. `sign` is -1 for sub. */
static void decode_binary(struct decoding *d, enum ts_op_kind kind, int sign)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *first = &d->operands[0], *second = &d->operands[1];
    if (same_register(first, second) && (sign < 0 || kind == TS_OP_UNKNOWN) && first->size >= 32) {
        ts_emit_constant(d->out, register_of(first), 0);
    } else if (is_memory(first) && is_immediate(second) && second->imm.value.s == 0 &&
               kind != TS_OP_AND) {
        emit_load(d, NONE, first, false); /* orq $0, (%rsp): a stack probe, or a barrier. */
    } else if (kind == TS_OP_UNKNOWN) {
        forget_written(d, 2);
    } else {
        unsigned a = read_operand(d, first, FIRST_VALUE);
        struct x86_source source = read_source(d, second);
        /* Unoptimised code bounds a switch with sub and ja. */
        if (sign < 0 && a != SP)
            emit_compare(d, a, source);
        emit_result(d, kind, a, source.name, sign, sign * source.constant);
    }
}

/* The operand = itself * scale + constant: inc, dec, neg and not. */
static void decode_unary(struct decoding *d, int32_t scale, int64_t constant)
{
    decode_operands(d, 1);
    unsigned value = read_operand(d, &d->operands[0], FIRST_VALUE);
    emit_result(d, TS_OP_ADD, scale == 1 ? value : NONE, scale == 1 ? NONE : value, scale,
                constant);
}

static void decode_shift(struct decoding *d)
{
    decode_operands(d, 2);
    const ZydisDecodedOperand *first = &d->operands[0], *second = &d->operands[1];
    unsigned count = second->imm.value.u & (first->size == 64 ? 63 : 31);
    if (!is_immediate(second)) {
        forget_written(d, 2);
        return;
    }
    unsigned value = read_operand(d, first, FIRST_VALUE), result = result_register(first);
    bool is_signed = d->instruction.mnemonic == ZYDIS_MNEMONIC_SAR;
    if (d->instruction.mnemonic == ZYDIS_MNEMONIC_SHL) {
        ts_emit_shift_left(d->out, result, value, count);
    } else if (size_of(first) < d->word_size) {
        ts_emit_extend(d->out, result, value, size_of(first), is_signed);
        ts_emit_shift_right(d->out, result, result, count, is_signed);
    } else {
        ts_emit_shift_right(d->out, result, value, count, is_signed);
    }
    write_operand(d, first, result);
}

static void decode_multiply(struct decoding *d)
{
    if (d->instruction.operand_count_visible < 3) {
        decode_other(d);
        return;
    }
    decode_operands(d, 3);
    emit_result(d, TS_OP_ADD, NONE, read_operand(d, &d->operands[1], FIRST_VALUE),
                (int32_t)d->operands[2].imm.value.s, 0);
}

static void decode_by_category(struct decoding *d)
{
    switch (d->instruction.meta.category) {
    case ZYDIS_CATEGORY_CMOV:
        decode_conditional_move(d);
        break;
    case ZYDIS_CATEGORY_STRINGOP:
    case ZYDIS_CATEGORY_IOSTRINGOP:
        decode_string(d);
        break;
    default:
        decode_other(d);
    }
}

void ts_x86_decode_data(struct decoding *d)
{
    switch (d->instruction.mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
        decode_move(d, false);
        break;
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
    case ZYDIS_MNEMONIC_CDQE:
    case ZYDIS_MNEMONIC_CWDE:
        decode_move(d, true);
        break;
    case ZYDIS_MNEMONIC_LEA:
        decode_address(d);
        break;
    case ZYDIS_MNEMONIC_XCHG:
        decode_exchange(d);
        break;
    case ZYDIS_MNEMONIC_CMP:
        decode_compare(d);
        break;
    case ZYDIS_MNEMONIC_TEST:
        decode_test(d);
        break;
    case ZYDIS_MNEMONIC_ADD:
        decode_binary(d, TS_OP_ADD, 1);
        break;
    case ZYDIS_MNEMONIC_SUB:
        decode_binary(d, TS_OP_ADD, -1);
        break;
    case ZYDIS_MNEMONIC_AND:
        decode_binary(d, TS_OP_AND, 1);
        break;
    case ZYDIS_MNEMONIC_OR:
        decode_binary(d, TS_OP_OR, 1);
        break;
    case ZYDIS_MNEMONIC_XOR:
        decode_binary(d, TS_OP_UNKNOWN, 1);
        break;
    case ZYDIS_MNEMONIC_INC:
        decode_unary(d, 1, 1);
        break;
    case ZYDIS_MNEMONIC_DEC:
        decode_unary(d, 1, -1);
        break;
    case ZYDIS_MNEMONIC_NEG:
        decode_unary(d, -1, 0);
        break;
    case ZYDIS_MNEMONIC_NOT:
        decode_unary(d, -1, -1);
        break;
    case ZYDIS_MNEMONIC_SHL:
    case ZYDIS_MNEMONIC_SHR:
    case ZYDIS_MNEMONIC_SAR:
        decode_shift(d);
        break;
    case ZYDIS_MNEMONIC_IMUL:
        decode_multiply(d);
        break;
    default:
        decode_by_category(d);
    }
}
