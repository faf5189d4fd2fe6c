/* The meaning of ARM and Thumb instructions, once their fields are taken apart. */
#include "core/isa/arm.h"

enum { WORD = 4, PAGE_MASK = 0xfff };

bool ts_arm_match(struct arm_decoder *decoder, const struct arm_form *forms, size_t count)
{
    const struct arm_form *form = forms;
    while ((decoder->word & form->mask) != form->match)
        if (++form == forms + count)
            return false;
    TS_EACH_BIT (field, form->reads | form->writes)
        if (arm_register(decoder, (unsigned)field * 4) == ARM_PC)
            return false;
    if (form->decode && !form->decode(decoder))
        return false;
    TS_EACH_BIT (field, form->writes)
        ts_emit_unknown(decoder->out, arm_register(decoder, (unsigned)field * 4));
    return true;
}

static struct ts_op *emit(struct arm_decoder *decoder, enum ts_op_kind kind, unsigned target,
                          unsigned first, struct arm_operand second)
{
    return ts_emit(decoder->out, kind, target, first, second.index, second.scale,
                   (int32_t)second.immediate);
}

/* An operation on first + second, either of which may be the pc. */
static struct ts_op *emit_sum(struct arm_decoder *decoder, enum ts_op_kind kind, unsigned target,
                              unsigned first, struct arm_operand second)
{
    bool relative = first == ARM_PC || second.index == ARM_PC;
    if (first == ARM_PC)
        first = TS_NO_REGISTER;
    else if (relative)
        second = arm_immediate(0);
    if (first == TS_NO_REGISTER && second.scale == 1) {
        first = second.index;
        second = arm_immediate(second.immediate);
    }
    struct ts_op *op = emit(decoder, kind, target, first, second);
    if (relative) {
        op->immediate = (uint32_t)(second.immediate + decoder->pc);
        op->flags = TS_OP_PC_RELATIVE;
    }
    return op;
}

struct arm_operand ts_arm_opaque(struct arm_decoder *decoder)
{
    ts_emit_unknown(decoder->out, TS_TEMP1);
    return arm_plain(TS_TEMP1);
}

struct arm_operand ts_arm_shifted(struct arm_decoder *decoder, unsigned source,
                                  enum arm_shift shift, unsigned amount)
{
    /* A shifted pc keeps a scale other than 1, which every user of an operand refuses. */
    if (source == ARM_PC && shift != ARM_LSL)
        return (struct arm_operand){ARM_PC, 0, 0};
    if (shift == ARM_LSL)
        return (struct arm_operand){source, (int32_t)((uint32_t)1 << amount), 0};
    if (shift == ARM_ROR)
        return ts_arm_opaque(decoder);
    /* An amount of 0 encodes 32. */
    if (shift == ARM_LSR && !amount)
        return arm_immediate(0);
    ts_emit_shift_right(decoder->out, TS_TEMP1, source, amount ? amount : 31, shift == ARM_ASR);
    return arm_plain(TS_TEMP1);
}

static struct arm_operand inverted(struct arm_operand operand)
{
    operand = arm_negated(operand);
    operand.immediate--;
    return operand;
}

static void compare(struct arm_decoder *decoder, unsigned first, struct arm_operand second)
{
    emit(decoder, TS_OP_COMPARE, 0, first, second)->size = WORD;
}

static void set_flags(struct arm_decoder *decoder, enum arm_operation operation, unsigned first,
                      struct arm_operand second)
{
    bool adds = operation == ARM_ADD || operation == ARM_CMN;
    if (operation == ARM_SUB || operation == ARM_CMP)
        compare(decoder, first, second);
    /* Adding a constant sets the flags as subtracting its negative does, if it has one. */
    else if (adds && second.index == TS_NO_REGISTER && second.immediate << 1)
        compare(decoder, first, arm_negated(second));
    else
        arm_spoil_flags(decoder);
}

static void emit_result(struct arm_decoder *decoder, enum arm_operation operation, unsigned target,
                        unsigned first, struct arm_operand second)
{
    switch (operation) {
    case ARM_ADD:
    case ARM_SUB:
        emit_sum(decoder, TS_OP_ADD, target, first, arm_signed(second, operation == ARM_ADD));
        break;
    case ARM_MOV:
    case ARM_MVN:
        emit_sum(decoder, TS_OP_ADD, target, TS_NO_REGISTER,
                 operation == ARM_MOV ? second : inverted(second));
        break;
    case ARM_AND:
    case ARM_BIC:
        emit(decoder, TS_OP_AND, target, first, operation == ARM_AND ? second : inverted(second));
        break;
    case ARM_ORR:
    case ARM_ORN:
        emit(decoder, TS_OP_OR, target, first, operation == ARM_ORR ? second : inverted(second));
        break;
    case ARM_RSB:
        if (second.index != TS_NO_REGISTER && second.scale != 1) {
            emit(decoder, TS_OP_ADD, TS_TEMP1, TS_NO_REGISTER, second);
            second = arm_plain(TS_TEMP1);
        }
        ts_emit(decoder->out, TS_OP_ADD, target, second.index, first, -1,
                (int32_t)second.immediate);
        break;
    default:
        ts_emit_unknown(decoder->out, target);
    }
}

/* The architecture allows more, but code only ever copies the pc or adds to it. */
static bool reads_pc_sensibly(enum arm_operation operation, unsigned first,
                              struct arm_operand second, bool sets_flags)
{
    if (second.index == ARM_PC)
        return !sets_flags && first != ARM_PC && second.scale == 1 &&
               (operation == ARM_ADD || operation == ARM_MOV);
    return first != ARM_PC || (!sets_flags && (operation == ARM_ADD || operation == ARM_SUB));
}

static bool compute_pc(struct arm_decoder *decoder, enum arm_operation operation, unsigned first,
                       struct arm_operand second)
{
    struct ts_instruction *out = decoder->out;
    emit_result(decoder, operation, TS_TEMP0, first, second);
    const struct ts_op *op = &out->ops[out->op_count - 1];
    if (op->flags & TS_OP_PC_RELATIVE && op->a == TS_NO_REGISTER && op->b == TS_NO_REGISTER) {
        /* add pc, pc, #8 */
        bool odd = op->immediate & 1;
        out->op_count = 0;
        ts_arm_branch(decoder, op->immediate - odd - decoder->pc, false, decoder->thumb || odd);
        return true;
    }
    bool returns = operation == ARM_MOV && second.index == ARM_LR && second.scale == 1;
    out->transfer = returns ? TS_TRANSFER_RETURN : TS_TRANSFER_INDIRECT_JUMP;
    out->flags |= decoder->thumb ? 0 : TS_INTERWORKS;
    return true;
}

bool ts_arm_compute(struct arm_decoder *decoder, enum arm_operation operation, unsigned target,
                    unsigned first, struct arm_operand second, bool sets_flags)
{
    if (operation == ARM_MOV || operation == ARM_MVN)
        first = TS_NO_REGISTER;
    if (!reads_pc_sensibly(operation, first, second, sets_flags))
        return false;
    if (sets_flags)
        set_flags(decoder, operation, first, second);
    if (operation >= ARM_TST && operation <= ARM_CMN)
        return true;
    /* With flags it is a return from an exception, to registers that we cannot see. */
    if (target == ARM_PC)
        return !sets_flags && compute_pc(decoder, operation, first, second);
    emit_result(decoder, operation, target, first, second);
    /* A PLT stub builds its slot's address in steps: add ip, pc, #0, 12; add ip, ip, #0x10000. */
    if (!decoder->thumb && target == ARM_IP && first == ARM_PC && second.index == TS_NO_REGISTER &&
        !(second.immediate & PAGE_MASK) && arm_field(decoder, 11, 8))
        decoder->out->ops[decoder->out->op_count - 1].flags |= TS_OP_PAGE;
    return true;
}

void ts_arm_move_half(struct arm_decoder *decoder, unsigned target, uint32_t value, bool top)
{
    if (top) {
        ts_emit_extend(decoder->out, target, target, 2, false);
        emit(decoder, TS_OP_ADD, target, target, arm_immediate(value << 16));
    } else {
        ts_emit_constant(decoder->out, target, value);
    }
}

void ts_arm_extend(struct arm_decoder *decoder, unsigned target, unsigned addend, unsigned source,
                   unsigned rotation, unsigned size, bool is_signed)
{
    if (!size || rotation) {
        ts_emit_unknown(decoder->out, target);
    } else if (addend == ARM_PC) {
        ts_emit_extend(decoder->out, target, source, size, is_signed);
    } else {
        ts_emit_extend(decoder->out, TS_TEMP1, source, size, is_signed);
        emit(decoder, TS_OP_ADD, target, addend, arm_plain(TS_TEMP1));
    }
}

bool ts_arm_extract(struct arm_decoder *decoder, unsigned target, unsigned source, unsigned low,
                    unsigned width, bool is_signed)
{
    if (low + width > 32)
        return false;
    if (is_signed) {
        ts_emit_unknown(decoder->out, target);
        return true;
    }
    if (low) {
        ts_emit_shift_right(decoder->out, target, source, low, false);
        source = target;
    }
    emit(decoder, TS_OP_AND, target, source, arm_immediate((uint32_t)TS_BITS(0, width - 1)));
    return true;
}

bool ts_arm_insert(struct arm_decoder *decoder, unsigned target, unsigned source, unsigned low,
                   unsigned high)
{
    if (high < low)
        return false;
    if (source == ARM_PC)
        emit(decoder, TS_OP_AND, target, target, arm_immediate(~(uint32_t)TS_BITS(low, high)));
    else
        ts_emit_unknown(decoder->out, target);
    return true;
}

/* One register to or from memory. The pc goes through a temporary. */
static void move_data(struct arm_decoder *decoder, const struct arm_access *access, unsigned data,
                      uint32_t extra)
{
    struct ts_instruction *out = decoder->out;
    if (data == ARM_PC && access->load) {
        data = TS_TEMP0;
        out->transfer = access->base == ARM_SP ? TS_TRANSFER_RETURN : TS_TRANSFER_INDIRECT_JUMP;
        out->flags |= TS_INTERWORKS;
    } else if (data == ARM_PC) {
        data = TS_TEMP2;
        ts_emit_address(out, data, decoder->pc)->flags |= TS_OP_PAGE; /* Nothing is there. */
    }
    struct arm_operand offset = access->offset;
    offset.immediate += extra;
    struct ts_op *op =
        emit_sum(decoder, access->load ? TS_OP_LOAD : TS_OP_STORE, data, access->base, offset);
    op->size = (uint16_t)access->size;
    op->vector = (uint8_t)access->vector;
    op->flags |= access->is_signed ? TS_OP_SIGNED : 0;
}

static bool is_pair(const struct arm_access *access)
{
    return access->data != TS_NO_REGISTER && access->size == 2 * WORD;
}

static bool moves(const struct arm_access *access, unsigned reg)
{
    return reg != TS_NO_REGISTER &&
           (access->data == reg || (is_pair(access) && access->second == reg));
}

static bool is_predictable(const struct arm_access *access)
{
    if (access->offset.index == ARM_PC || (moves(access, ARM_PC) && access->size != WORD))
        return false;
    if (access->base == ARM_PC && !access->load)
        return false;
    if (is_pair(access) && access->load &&
        (access->data == access->second || moves(access, access->offset.index)))
        return false;
    return access->indexing == ARM_OFFSET ||
           (access->base != ARM_PC && !moves(access, access->base));
}

static void move_all_data(struct arm_decoder *decoder, struct arm_access access)
{
    if (!is_pair(&access)) {
        move_data(decoder, &access, access.data, 0);
        return;
    }
    access.size = WORD;
    bool base_first = access.load && access.data == access.base;
    if (!base_first)
        move_data(decoder, &access, access.data, 0);
    move_data(decoder, &access, access.second, WORD);
    if (base_first)
        move_data(decoder, &access, access.data, 0);
}

bool ts_arm_access(struct arm_decoder *decoder, struct arm_access access)
{
    if (!is_predictable(&access))
        return false;
    if (access.base == ARM_PC)
        decoder->pc &= ~(uint32_t)(WORD - 1);
    struct arm_operand step = access.offset;
    if (access.indexing != ARM_OFFSET)
        access.offset = arm_immediate(0);
    if (access.indexing == ARM_PRE_INDEXED)
        emit(decoder, TS_OP_ADD, access.base, access.base, step);
    if (access.indexing == ARM_POST_INDEXED && access.load && moves(&access, step.index)) {
        ts_emit_move(decoder->out, TS_TEMP1, step.index);
        step.index = TS_TEMP1;
    }
    move_all_data(decoder, access);
    if (access.indexing == ARM_POST_INDEXED)
        emit(decoder, TS_OP_ADD, access.base, access.base, step);
    return true;
}

bool ts_arm_exclusive(struct arm_decoder *decoder, struct arm_access access, unsigned status)
{
    if (access.base == ARM_PC || moves(&access, ARM_PC) || status == ARM_PC)
        return false;
    if (status == TS_NO_REGISTER)
        return ts_arm_access(decoder, access);
    if (status == access.base || moves(&access, status))
        return false;
    move_data(decoder, &access, TS_NO_REGISTER, 0);
    ts_emit_unknown(decoder->out, status);
    return true;
}

bool ts_arm_multiple(struct arm_decoder *decoder, struct arm_multiple multiple)
{
    uint64_t base_bit = multiple.list & TS_BIT(multiple.base);
    if (!multiple.list || multiple.base == ARM_PC)
        return false;
    if (multiple.write_back && base_bit && (multiple.load || multiple.list & (base_bit - 1)))
        return false;

    int32_t size = 0;
    for (unsigned left = multiple.list; left; left &= left - 1)
        size += WORD;
    int32_t step = multiple.increment ? size : -size;
    int32_t offset =
        (multiple.increment ? 0 : -size) + (multiple.before == multiple.increment ? WORD : 0);
    /* A push makes room before it stores, so that nothing is ever seen to lie below sp. */
    bool step_first = multiple.write_back && !multiple.load && step < 0 && !base_bit;
    if (step_first) {
        ts_emit_add(decoder->out, multiple.base, multiple.base, step);
        offset -= step;
    }

    struct arm_access access = {
        .base = multiple.base, .offset = arm_immediate(0), .size = WORD, .load = multiple.load};
    int32_t base_offset = 0;
    TS_EACH_BIT (reg, multiple.list) {
        if (reg == multiple.base)
            base_offset = offset;
        else
            move_data(decoder, &access, (unsigned)reg, (uint32_t)offset);
        offset += WORD;
    }
    if (base_bit)
        move_data(decoder, &access, multiple.base, (uint32_t)base_offset);
    if (multiple.write_back && !step_first)
        ts_emit_add(decoder->out, multiple.base, multiple.base, step);

    /* The end of an APCS frame: ldmdb fp, {fp, sp, pc} */
    if (decoder->out->transfer && multiple.base == ARM_FP)
        decoder->out->transfer = TS_TRANSFER_RETURN;
    return true;
}

static void emit_link(struct arm_decoder *decoder)
{
    uint32_t address = decoder->pc - (decoder->thumb ? WORD : 2 * WORD);
    ts_emit_link(decoder->out, ARM_LR, address + decoder->out->length + decoder->thumb);
}

void ts_arm_branch(struct arm_decoder *decoder, int64_t offset, bool link, bool to_thumb)
{
    struct ts_instruction *out = decoder->out;
    uint32_t from = to_thumb ? decoder->pc : decoder->pc & ~(uint32_t)(WORD - 1);
    out->transfer = link ? TS_TRANSFER_CALL : TS_TRANSFER_JUMP;
    out->destination = (uint32_t)(from + offset);
    out->destination_mode = to_thumb ? TS_MODE_POINTER_BIT : 0;
    if (link)
        emit_link(decoder);
}

bool ts_arm_exchange(struct arm_decoder *decoder, unsigned source, bool link)
{
    struct ts_instruction *out = decoder->out;
    if (source == ARM_PC) {
        /* A veneer's way from Thumb to the ARM code in the next word. */
        ts_arm_branch(decoder, 0, false, false);
        return !link && decoder->pc % WORD == 0;
    }
    ts_emit_move(out, TS_TEMP0, source);
    out->flags |= TS_INTERWORKS;
    out->transfer = source == ARM_LR ? TS_TRANSFER_RETURN : TS_TRANSFER_INDIRECT_JUMP;
    if (link) {
        out->transfer = TS_TRANSFER_INDIRECT_CALL;
        emit_link(decoder);
    }
    return true;
}

void ts_arm_set_condition(struct ts_instruction *out, unsigned code)
{
    static const uint8_t conditions[ARM_CONDITION_ALWAYS] = {
        TS_EQUAL,        TS_NOT_EQUAL, TS_NOT_BELOW,    TS_BELOW,       TS_NEGATIVE,
        TS_NOT_NEGATIVE, TS_OVERFLOW,  TS_NOT_OVERFLOW, TS_ABOVE,       TS_NOT_ABOVE,
        TS_NOT_LESS,     TS_LESS,      TS_GREATER,      TS_NOT_GREATER,
    };
    if (code >= ARM_CONDITION_ALWAYS)
        return;
    out->condition = conditions[code];
    if (out->op_count || out->spoiled_flags)
        out->flags |= TS_PREDICATED;
}

void ts_arm_change_bank(struct arm_decoder *decoder)
{
    ts_emit_unknown(decoder->out, ARM_SP);
    ts_emit_unknown(decoder->out, ARM_LR);
}

bool ts_arm_refuse(struct arm_decoder *decoder)
{
    (void)decoder;
    return false;
}

bool ts_arm_trap(struct arm_decoder *decoder)
{
    decoder->out->transfer = TS_TRANSFER_TRAP;
    return true;
}

bool ts_arm_padding(struct arm_decoder *decoder)
{
    decoder->out->flags |= TS_PADDING;
    return true;
}

bool ts_arm_system_call(struct arm_decoder *decoder)
{
    decoder->out->transfer = TS_TRANSFER_SYSTEM_CALL;
    ts_emit_unknown(decoder->out, 0);
    return true;
}

bool ts_arm_flags_if_s(struct arm_decoder *decoder)
{
    if (arm_bit(decoder, 20))
        arm_spoil_flags(decoder);
    return true;
}
