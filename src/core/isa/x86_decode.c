/* Zydis finds the instruction and its operands. This file has those that use the stack or
 * change the flow of control. */
#include "core/isa/skim.h"
#include "core/isa/x86_operands.h"

enum { LINUX_INTERRUPT = 0x80 };

static bool changes_flags(const ZydisDecodedInstruction *instruction)
{
    const ZydisAccessedFlags *flags = instruction->cpu_flags;
    return flags && (flags->modified | flags->set_0 | flags->set_1 | flags->undefined) &
                        (ZYDIS_CPUFLAG_CF | ZYDIS_CPUFLAG_ZF | ZYDIS_CPUFLAG_SF | ZYDIS_CPUFLAG_OF);
}

/* `value` is not sp. */
static void emit_push(struct decoding *d, unsigned value, enum ts_op_flag flags)
{
    int size = d->instruction.operand_width / 8;
    ts_emit_add(d->out, SP, SP, -size)->flags = flags;
    ts_emit_sized(d->out, TS_OP_STORE, value, SP, 0, size)->flags = flags;
}

/* `target` is not sp. */
static void emit_pop(struct decoding *d, unsigned target, unsigned extra)
{
    unsigned size = d->instruction.operand_width / 8;
    ts_emit_sized(d->out, TS_OP_LOAD, target, SP, 0, size);
    ts_emit_add(d->out, SP, SP, size + extra);
}

static void decode_push(struct decoding *d)
{
    decode_operands(d, 1);
    unsigned value = read_operand(d, &d->operands[0], FIRST_VALUE);
    if (value == SP)
        value = ts_emit_move(d->out, FIRST_VALUE, SP)->target;
    emit_push(d, value, 0);
}

static void decode_pop(struct decoding *d)
{
    decode_operands(d, 1);
    unsigned result = result_register(&d->operands[0]);
    if (result == SP)
        result = FIRST_VALUE;
    emit_pop(d, result, 0);
    write_operand(d, &d->operands[0], result);
}

static void decode_push_all(struct decoding *d)
{
    ts_emit_move(d->out, FIRST_VALUE, SP);
    for (unsigned name = TS_X86_AX; name <= TS_X86_DI; name++)
        emit_push(d, name == SP ? FIRST_VALUE : name, 0);
}

static void decode_pop_all(struct decoding *d)
{
    for (int name = TS_X86_DI; name >= TS_X86_AX; name--)
        emit_pop(d, name == SP ? NONE : name, 0);
}

static void decode_enter(struct decoding *d)
{
    emit_push(d, BP, 0);
    ts_emit_move(d->out, BP, SP);
    ts_emit_add(d->out, SP, SP, -(int64_t)(uint16_t)d->instruction.raw.imm[0].value.u);
}

static void decode_leave(struct decoding *d)
{
    ts_emit_move(d->out, SP, BP);
    emit_pop(d, BP, 0);
}

static void decode_branch(struct decoding *d, enum ts_transfer direct, enum ts_transfer indirect)
{
    if (d->instruction.raw.imm[0].is_relative) {
        d->out->transfer = direct;
        d->out->destination =
            ts_zero_extend(d->next + d->instruction.raw.imm[0].value.u, d->word_size * 8);
        return;
    }
    decode_operands(d, 1);
    unsigned value = read_operand(d, &d->operands[0], TS_TEMP0);
    if (value != TS_TEMP0)
        ts_emit_move(d->out, TS_TEMP0, value);
    d->out->transfer = indirect;
}

static void decode_conditional_jump(struct decoding *d)
{
    if (!d->instruction.raw.imm[0].is_relative) /* xend */
        return;
    decode_branch(d, TS_TRANSFER_JUMP, TS_TRANSFER_INDIRECT_JUMP);
    unsigned row = d->instruction.opcode & 0xf0;
    if (row == 0x70 || row == 0x80) {
        d->out->condition = condition_of(d);
    } else { /* loop, jrcxz and xbegin */
        d->out->condition = TS_OPAQUE;
        ts_x86_decode_data(d);
    }
}

/* Far jumps and returns, iret and sysret go on in another segment, maybe on another stack. */
static void decode_departure(struct decoding *d)
{
    ts_x86_decode_data(d);
    ts_emit_unknown(d->out, TS_TEMP0);
    d->out->transfer = TS_TRANSFER_INDIRECT_JUMP;
    d->out->flags |= d->instruction.mnemonic == ZYDIS_MNEMONIC_IRETQ ? TS_ENDS_INTERRUPT : 0;
}

static void emit_system_call(struct decoding *d, uint64_t changed)
{
    TS_EACH_BIT (name, changed | TS_BIT(TS_X86_AX))
        if (d->word_size == 8 || name < TS_X86_R8)
            ts_emit_unknown(d->out, name);
    d->out->transfer = TS_TRANSFER_SYSTEM_CALL;
}

/* The instructions that move sp or the pc by a word. Their 16-bit forms are not understood. */
static bool decode_framing(struct decoding *d)
{
    const ZydisDecodedInstruction *instruction = &d->instruction;
    if (instruction->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) {
        decode_departure(d);
        return instruction->mnemonic != ZYDIS_MNEMONIC_CALL;
    }
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
        decode_branch(d, TS_TRANSFER_CALL, TS_TRANSFER_INDIRECT_CALL);
        ts_emit_link(d->out, SECOND_VALUE, d->next);
        emit_push(d, SECOND_VALUE, TS_OP_LINK);
        break;
    case ZYDIS_MNEMONIC_JMP:
        decode_branch(d, TS_TRANSFER_JUMP, TS_TRANSFER_INDIRECT_JUMP);
        break;
    case ZYDIS_MNEMONIC_RET:
        emit_pop(d, TS_TEMP0, (uint16_t)instruction->raw.imm[0].value.u);
        d->out->transfer = TS_TRANSFER_RETURN;
        break;
    case ZYDIS_MNEMONIC_ENTER:
        if (instruction->raw.imm[1].value.u != 0) /* Copies a display of outer frames. */
            return false;
        decode_enter(d);
        break;
    case ZYDIS_MNEMONIC_LEAVE:
        decode_leave(d);
        break;
    case ZYDIS_MNEMONIC_PUSHA:
    case ZYDIS_MNEMONIC_PUSHAD:
        decode_push_all(d);
        break;
    default:
        decode_pop_all(d);
    }
    return instruction->operand_width == d->word_size * 8;
}

static bool decode_by_category(struct decoding *d)
{
    switch (d->instruction.meta.category) {
    case ZYDIS_CATEGORY_COND_BR:
        decode_conditional_jump(d);
        return d->word_size == 8 || d->instruction.operand_width != 16;
    case ZYDIS_CATEGORY_RET:
    case ZYDIS_CATEGORY_SYSRET:
        decode_departure(d);
        return true;
    default:
        ts_x86_decode_data(d);
        return true;
    }
}

static bool decode_by_mnemonic(struct decoding *d)
{
    switch (d->instruction.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
        decode_push(d);
        break;
    case ZYDIS_MNEMONIC_POP:
        decode_pop(d);
        break;
    case ZYDIS_MNEMONIC_PUSHF:
    case ZYDIS_MNEMONIC_PUSHFD:
    case ZYDIS_MNEMONIC_PUSHFQ:
        emit_push(d, NONE, 0);
        break;
    case ZYDIS_MNEMONIC_POPF:
    case ZYDIS_MNEMONIC_POPFD:
    case ZYDIS_MNEMONIC_POPFQ:
        emit_pop(d, NONE, 0);
        break;
    case ZYDIS_MNEMONIC_CALL:
    case ZYDIS_MNEMONIC_JMP:
    case ZYDIS_MNEMONIC_RET:
    case ZYDIS_MNEMONIC_ENTER:
    case ZYDIS_MNEMONIC_LEAVE:
    case ZYDIS_MNEMONIC_PUSHA:
    case ZYDIS_MNEMONIC_PUSHAD:
    case ZYDIS_MNEMONIC_POPA:
    case ZYDIS_MNEMONIC_POPAD:
        return decode_framing(d);
    case ZYDIS_MNEMONIC_SYSCALL:
        emit_system_call(d, TS_BIT(TS_X86_CX) | TS_BIT(TS_X86_R11));
        break;
    case ZYDIS_MNEMONIC_SYSENTER:
        emit_system_call(d, TS_BIT(TS_X86_CX) | TS_BIT(TS_X86_DX));
        break;
    case ZYDIS_MNEMONIC_INT:
        if ((uint8_t)d->instruction.raw.imm[0].value.u == LINUX_INTERRUPT)
            emit_system_call(d, 0);
        else
            d->out->transfer = TS_TRANSFER_TRAP;
        break;
    case ZYDIS_MNEMONIC_INT3:
        d->out->flags = TS_PADDING;
        d->out->transfer = TS_TRANSFER_TRAP;
        break;
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
        d->out->transfer = TS_TRANSFER_TRAP;
        break;
    case ZYDIS_MNEMONIC_NOP:
        d->out->flags = TS_PADDING;
        break;
    case ZYDIS_MNEMONIC_ENDBR32:
    case ZYDIS_MNEMONIC_ENDBR64:
        d->out->flags = TS_LANDING;
        break;
    default:
        return decode_by_category(d);
    }
    return true;
}

static bool parse_with_zydis(const uint8_t *bytes, size_t size, struct decoding *d)
{
    bool is_wide = d->word_size == 8;
    ZydisDecoderInit(&d->decoder,
                     is_wide ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                     is_wide ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
    if (ZYAN_FAILED(
            ZydisDecoderDecodeInstruction(&d->decoder, &d->context, bytes, size, &d->instruction)))
        return false;
    d->has_operands = false;
    d->changes_flags = changes_flags(&d->instruction);
    return d->instruction.encoding != ZYDIS_INSTRUCTION_ENCODING_MVEX; /* Xeon Phi only. */
}

bool ts_x86_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out)
{
    struct decoding d;
    d.out = out;
    d.word_size = abi->word_size;
    bool is_common = abi->word_size == 8 && size >= TS_SKIM_ROOM && ts_x86_parse_common(bytes, &d);
    if (!is_common && !parse_with_zydis(bytes, size, &d))
        return false;
    d.next = (place.address + d.instruction.length) & abi->address_mask;
    ts_emit_begin(out, d.instruction.length);
    out->spoiled_flags = d.changes_flags;
    return decode_by_mnemonic(&d);
}
