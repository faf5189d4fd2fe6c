/* AArch64: integer arithmetic, branches and system instructions. The classes, and the names of
 * their fields, are those of the encoding index in Arm's Architecture Reference Manual. */
#include "core/isa/aarch64.h"

enum { NONE = TS_NO_REGISTER, LR = TS_AARCH64_LR };

static bool is_wide(uint32_t word)
{
    return bit_at(word, 31);
}

static unsigned width_of(uint32_t word)
{
    return is_wide(word) ? 64 : 32;
}

/* Writing a w register clears the upper half. */
static bool narrow_result(uint32_t word, unsigned target, struct ts_instruction *out)
{
    if (!is_wide(word))
        ts_emit_extend(out, target, target, 4, false);
    return true;
}

static bool unknown_result(uint32_t word, struct ts_instruction *out)
{
    return forget_target(word, out) && narrow_result(word, target_at(word, 0), out);
}

static enum ts_condition condition_at(uint32_t word, unsigned low)
{
    static const uint8_t conditions[16] = {
        TS_EQUAL,    TS_NOT_EQUAL,    TS_NOT_BELOW, TS_BELOW,     TS_NEGATIVE, TS_NOT_NEGATIVE,
        TS_OVERFLOW, TS_NOT_OVERFLOW, TS_ABOVE,     TS_NOT_ABOVE, TS_NOT_LESS, TS_LESS,
        TS_GREATER,  TS_NOT_GREATER,  TS_ALWAYS,    TS_ALWAYS,
    };
    return conditions[ts_field(word, low + 3, low)];
}

/* add, adds, sub and subs of X, in any of their forms. `target` is for those that set no flags. */
static bool emit_sum(uint32_t word, unsigned target, unsigned a, unsigned b, int32_t scale,
                     int64_t immediate, struct ts_instruction *out)
{
    int sign = bit_at(word, 30) ? -1 : 1;
    if (b == NONE)
        scale = 0;
    if (bit_at(word, 29)) {
        /* cmn of a constant other than 0 compares with its negative. */
        if (sign < 0 || immediate)
            ts_emit(out, TS_OP_COMPARE, 0, a, b, scale,
                    (int64_t)ts_zero_extend((uint64_t)(-sign * immediate), width_of(word)))
                ->size = (uint16_t)(width_of(word) / 8);
        else
            out->spoiled_flags = 1;
        target = source_at(word, 0);
        if (target == NONE)
            return true;
    }
    ts_emit(out, TS_OP_ADD, target, a, b, sign * scale, sign * immediate);
    return narrow_result(word, target, out);
}

static bool decode_pc_relative(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    uint64_t offset = ts_sign_extend(ts_field(word, 23, 5) << 2 | ts_field(word, 30, 29), 21);
    if (bit_at(word, 31))
        ts_emit_address(out, target_at(word, 0), ((address >> 12) + offset) << 12)->flags |=
            TS_OP_PAGE;
    else
        ts_emit_address(out, target_at(word, 0), address + offset);
    return true;
}

/* A run of ones, rotated and repeated. 0 for a reserved encoding. */
static uint64_t logical_immediate(uint32_t word)
{
    unsigned ones = ts_field(word, 15, 10), code = bit_at(word, 22) << 6 | (~ones & 63);
    if (code < 2)
        return 0;
    unsigned period = 1u << (31 - __builtin_clz(code));
    unsigned rotation = ts_field(word, 21, 16) % period;
    ones = ones % period + 1;
    if (ones == period || period > width_of(word))
        return 0;
    uint64_t value = TS_BIT(ones) - 1;
    for (; period < 64; period *= 2)
        value |= value << period;
    return ts_zero_extend(value >> rotation | value << (-rotation & 63), width_of(word));
}

enum { LOGICAL_AND, LOGICAL_OR, LOGICAL_XOR, LOGICAL_AND_FLAGS };

static bool decode_logical_immediate(uint32_t word, struct ts_instruction *out)
{
    int64_t mask = (int64_t)logical_immediate(word);
    unsigned operation = ts_field(word, 30, 29), a = source_at(word, 5);
    unsigned target = operation == LOGICAL_AND_FLAGS ? target_at(word, 0) : register_or_sp(word, 0);
    out->spoiled_flags = operation == LOGICAL_AND_FLAGS;
    if (operation == LOGICAL_XOR)
        ts_emit_unknown(out, target);
    else if (operation != LOGICAL_OR)
        ts_emit(out, TS_OP_AND, target, a, NONE, 0, mask);
    else
        ts_emit(out, a == NONE ? TS_OP_ADD : TS_OP_OR, target, a, NONE, 0, mask);
    return narrow_result(word, target, out) && mask;
}

static bool decode_move_wide(uint32_t word, struct ts_instruction *out)
{
    enum { MOVN, MOVZ = 2, MOVK };
    unsigned operation = ts_field(word, 30, 29), shift = ts_field(word, 22, 21) * 16;
    unsigned target = target_at(word, 0), width = width_of(word);
    uint64_t value = (uint64_t)ts_field(word, 20, 5) << shift;
    if (operation == MOVK) {
        ts_emit(out, TS_OP_AND, target, source_at(word, 0), NONE, 0,
                (int64_t)ts_zero_extend(~TS_BITS(shift, shift + 15), width));
        ts_emit(out, TS_OP_OR, target, target, NONE, 0, (int64_t)value);
    } else {
        ts_emit_constant(out, target,
                         (int64_t)ts_zero_extend(operation == MOVN ? ~value : value, width));
    }
    return shift < width && (operation == MOVN || operation >= MOVZ);
}

/* Gives a register that holds the low `bits` of `source`, extended. */
static unsigned low_bits(unsigned source, unsigned bits, bool is_signed, struct ts_instruction *out)
{
    if (bits == 64)
        return source;
    if (bits == 8 || bits == 16 || bits == 32)
        ts_emit_extend(out, TS_TEMP1, source, bits / 8, is_signed);
    else if (is_signed)
        ts_emit_unknown(out, TS_TEMP1);
    else
        ts_emit(out, TS_OP_AND, TS_TEMP1, source, NONE, 0, (int64_t)(TS_BIT(bits) - 1));
    return TS_TEMP1;
}

/* lsl, lsr, asr, uxtb, sxtw, ubfx, sbfiz and their like. */
static bool decode_bitfield(uint32_t word, struct ts_instruction *out)
{
    enum { SIGNED, MERGE, UNSIGNED };
    unsigned operation = ts_field(word, 30, 29), width = width_of(word);
    unsigned rotation = ts_field(word, 21, 16), top = ts_field(word, 15, 10);
    if (operation > UNSIGNED || bit_at(word, 22) != is_wide(word) || (rotation | top) >= width)
        return false;
    if (operation == MERGE)
        return unknown_result(word, out);
    unsigned target = target_at(word, 0), value = source_at(word, 5);
    if (top + 1 != rotation) /* A plain lsl pushes the other bits out by itself. */
        value = low_bits(value, top + 1, operation == SIGNED, out);
    if (top < rotation)
        ts_emit_shift_left(out, target, value, width - rotation);
    else if (rotation)
        ts_emit_shift_right(out, target, value, rotation, operation == SIGNED);
    else
        ts_emit_move(out, target, value);
    return narrow_result(word, target, out);
}

static bool decode_immediate(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    switch (ts_field(word, 25, 23)) {
    case 0:
    case 1:
        return decode_pc_relative(word, address, out);
    case 2:
        return emit_sum(word, register_or_sp(word, 0), register_or_sp(word, 5), NONE, 0,
                        ts_field(word, 21, 10) << 12 * bit_at(word, 22), out);
    case 3:
        if (matches(word, 0x7ff00000, 0x11c00000)) /* smax, umin... */
            return unknown_result(word, out);
        /* addg and subg. Like a signature, a memory tag is no part of the address. */
        return matches(word, 0xa040c000, 0x80000000) &&
               emit_sum(word, register_or_sp(word, 0), register_or_sp(word, 5), NONE, 0,
                        ts_field(word, 21, 16) * 16, out);
    case 4:
        return decode_logical_immediate(word, out);
    case 5:
        return decode_move_wide(word, out);
    case 6:
        return decode_bitfield(word, out);
    default: /* extr */
        return (matches(word, 0xe0600000, 0x80400000) || matches(word, 0xe0608000, 0)) &&
               unknown_result(word, out);
    }
}

enum { SHIFT_LEFT, SHIFT_RIGHT, SHIFT_SIGNED, SHIFT_ROTATE };

/* Gives the register and the scale of a "shifted register" operand. */
static unsigned shifted_source(uint32_t word, struct ts_instruction *out, int32_t *scale)
{
    unsigned source = source_at(word, 16), kind = ts_field(word, 23, 22);
    unsigned count = ts_field(word, 15, 10);
    *scale = source != NONE;
    if (count == 0 || source == NONE)
        return source;
    if (kind == SHIFT_LEFT && count <= 30) {
        *scale = 1 << count;
        return source;
    }
    if (kind == SHIFT_LEFT)
        ts_emit_shift_left(out, TS_TEMP1, source, count);
    else if (kind == SHIFT_ROTATE)
        ts_emit_unknown(out, TS_TEMP1);
    else
        ts_emit_shift_right(out, TS_TEMP1,
                            low_bits(source, width_of(word), kind == SHIFT_SIGNED, out), count,
                            kind == SHIFT_SIGNED);
    return TS_TEMP1;
}

static bool decode_logical_register(uint32_t word, struct ts_instruction *out)
{
    unsigned operation = ts_field(word, 30, 29), a = source_at(word, 5);
    unsigned target = target_at(word, 0);
    out->spoiled_flags = operation == LOGICAL_AND_FLAGS;
    if (operation == LOGICAL_XOR)
        return unknown_result(word, out);
    int32_t scale;
    unsigned b = shifted_source(word, out, &scale);
    bool inverts = bit_at(word, 21); /* ~x is -x - 1. */
    if (operation == LOGICAL_OR && a == NONE && scale == 1 && !inverts)
        ts_emit_move(out, target, b);
    else
        ts_emit(out,
                operation != LOGICAL_OR ? TS_OP_AND
                : a == NONE             ? TS_OP_ADD
                                        : TS_OP_OR,
                target, a, b, inverts ? -scale : scale, -inverts);
    return narrow_result(word, target, out);
}

static bool decode_sum_of_registers(uint32_t word, struct ts_instruction *out)
{
    if (bit_at(word, 21)) { /* add x1, x1, w0, sxtb #2 */
        unsigned shift = ts_field(word, 12, 10);
        return shift <= 4 && ts_field(word, 23, 22) == 0 &&
               emit_sum(word, register_or_sp(word, 0), register_or_sp(word, 5),
                        extended_source(word, out), 1 << shift, 0, out);
    }
    int32_t scale;
    unsigned b = shifted_source(word, out, &scale);
    return ts_field(word, 23, 22) != SHIFT_ROTATE &&
           emit_sum(word, target_at(word, 0), source_at(word, 5), b, scale, 0, out);
}

static bool decode_select(uint32_t word, struct ts_instruction *out)
{
    unsigned target = target_at(word, 0), first = source_at(word, 5), second = source_at(word, 16);
    enum ts_condition condition = condition_at(word, 12);
    if (bit_at(word, 29) || bit_at(word, 11))
        return false;
    bool is_plain = matches(word, 0xc0000400, 0x80000000) && condition != TS_ALWAYS;
    if (!is_plain || (target != first && target != second))
        return unknown_result(word, out);
    out->flags = TS_PREDICATED;
    out->condition = target == second ? condition : condition ^ 1;
    ts_emit_move(out, target, target == second ? first : second);
    return true;
}

static bool decode_one_or_two_sources(uint32_t word, struct ts_instruction *out)
{
    unsigned opcode = ts_field(word, 15, 10);
    if (matches(word, 0xffffc000, 0xdac10000) || matches(word, 0xfffffbe0, 0xdac143e0))
        return true; /* pac, aut and xpac */
    if (bit_at(word, 30))
        return ts_field(word, 20, 16) == 0 && !bit_at(word, 29) && opcode <= 8 &&
               unknown_result(word, out);
    if (matches(word, 0xffe0fc00, 0x9ac01000)) { /* irg */
        ts_emit_move(out, register_or_sp(word, 0), register_or_sp(word, 5));
        return true;
    }
    out->spoiled_flags = bit_at(word, 29); /* subps */
    uint64_t allocated = TS_BITS(2, 3) | TS_BITS(8, 11) | TS_BITS(16, 27) |
                         (is_wide(word) ? TS_BIT(0) | TS_BIT(5) | TS_BIT(12) : 0);
    return allocated >> opcode & 1 && !(bit_at(word, 29) && opcode) && unknown_result(word, out);
}

static bool decode_register(uint32_t word, struct ts_instruction *out)
{
    if (!bit_at(word, 28)) {
        bool is_extended = bit_at(word, 24) && bit_at(word, 21);
        if (!is_extended && ts_field(word, 15, 10) >= width_of(word))
            return false;
        return bit_at(word, 24) ? decode_sum_of_registers(word, out)
                                : decode_logical_register(word, out);
    }
    switch (ts_field(word, 24, 21)) {
    case 0: /* adc and sbc; rmif and setf */
        out->spoiled_flags = bit_at(word, 29);
        if (ts_field(word, 15, 10) == 0)
            return unknown_result(word, out);
        return matches(word, 0xffe07c10, 0xba000400) || matches(word, 0xffffbc1f, 0x3a00080d);
    case 2: /* ccmp */
        out->spoiled_flags = 1;
        return matches(word, 0x20000410, 0x20000000);
    case 4:
        return decode_select(word, out);
    case 6:
        return decode_one_or_two_sources(word, out);
    case 8: /* madd */
        return ts_field(word, 30, 29) == 0 && unknown_result(word, out);
    case 9: /* smaddl and umaddl */
    case 13:
        return ts_field(word, 31, 29) == 4 && unknown_result(word, out);
    case 10: /* smulh and umulh */
    case 14:
        return ts_field(word, 31, 29) == 4 && !bit_at(word, 15) && unknown_result(word, out);
    default:
        return false;
    }
}

static bool decode_exception(uint32_t word, struct ts_instruction *out)
{
    enum { SVC = 0x00000001, HVC, SMC, BRK = 0x00200000, HLT = 0x00400000 };
    switch (word & 0x00e0001f) {
    case SVC:
        out->transfer = TS_TRANSFER_SYSTEM_CALL;
        ts_emit_unknown(out, 0);
        return true;
    case HVC:
    case SMC: /* Firmware gives its results in x0 to x17. */
        for (unsigned name = 0; name <= 17; name++)
            ts_emit_unknown(out, name);
        return true;
    case BRK:
    case HLT:
        out->transfer = TS_TRANSFER_TRAP;
        return true;
    default:
        return false;
    }
}

static void decode_hint(uint32_t word, struct ts_instruction *out)
{
    enum { NOP, PACIASP = 25, PACIBSP = 27, BTI_C = 34, BTI_J = 36, BTI_JC = 38, CHKFEAT = 40 };
    unsigned hint = ts_field(word, 11, 5);
    if (hint == NOP)
        out->flags = TS_PADDING;
    else if (hint == PACIASP || hint == PACIBSP || hint == BTI_C || hint == BTI_J || hint == BTI_JC)
        out->flags = TS_LANDING;
    else if (hint == CHKFEAT)
        ts_emit_unknown(out, 16);
}

static bool decode_system(uint32_t word, struct ts_instruction *out)
{
    if (bit_at(word, 21)) {                                         /* mrs and sysl */
        out->spoiled_flags = matches(word, 0xffffffc0, 0xd53b2400); /* The random numbers. */
        return forget_target(word, out);
    }
    if (matches(word, 0xfffff01f, 0xd503201f))
        decode_hint(word, out);
    else if (matches(word, 0xffffffe0, 0xd50b7420) || matches(word, 0xffffffe0, 0xd50b7480))
        ts_emit_sized(out, TS_OP_STORE, NONE, source_at(word, 0), 0, 0); /* dc zva, dc gzva */
    else /* msr nzcv; cfinv, xaflag and axflag */
        out->spoiled_flags =
            matches(word, 0xffffffe0, 0xd51b4200) || matches(word, 0xfffff09f, 0xd500401f);
    return true;
}

/* br, blr and ret, with or without authentication, and eret. */
static bool decode_branch_to_register(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    enum { BR, BLR, RET, ERET = 4, BR_MODIFIED = 8, BLR_MODIFIED };
    unsigned operation = ts_field(word, 24, 21), source = source_at(word, 5);
    bool authenticates = matches(word, 0x001ff800, 0x001f0800);
    if (operation >= BR_MODIFIED ? !authenticates
        : authenticates          ? register_or_sp(word, 0) != 31
                                 : !matches(word, 0x001ffc1f, 0x001f0000))
        return false;
    switch (operation) {
    case BR:
    case BR_MODIFIED:
        ts_emit_move(out, TS_TEMP0, source);
        out->transfer = TS_TRANSFER_INDIRECT_JUMP;
        return true;
    case BLR:
    case BLR_MODIFIED:
        ts_emit_move(out, TS_TEMP0, source);
        ts_emit_link(out, LR, address + 4);
        out->transfer = TS_TRANSFER_INDIRECT_CALL;
        return true;
    case RET:
        ts_emit_move(out, TS_TEMP0, authenticates ? LR : source);
        out->transfer = TS_TRANSFER_RETURN;
        return !authenticates || source == NONE;
    case ERET:
        ts_emit_unknown(out, TS_TEMP0);
        out->transfer = TS_TRANSFER_INDIRECT_JUMP;
        return source == NONE;
    default:
        return false;
    }
}

/* The offset is in bits `high` to `low`. */
static bool emit_jump(uint32_t word, uint64_t address, unsigned high, unsigned low,
                      enum ts_condition condition, struct ts_instruction *out)
{
    out->transfer = TS_TRANSFER_JUMP;
    out->condition = condition;
    out->destination = address + ts_sign_extend(ts_field(word, high, low), high - low + 1) * 4;
    return true;
}

static bool decode_control(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    if (matches(word, 0x7c000000, 0x14000000)) { /* b and bl */
        emit_jump(word, address, 25, 0, TS_ALWAYS, out);
        if (bit_at(word, 31)) {
            out->transfer = TS_TRANSFER_CALL;
            ts_emit_link(out, LR, address + 4);
        }
        return true;
    }
    if (matches(word, 0xff000000, 0x54000000))
        return emit_jump(word, address, 23, 5, condition_at(word, 0), out);
    if (matches(word, 0x7e000000, 0x34000000)) { /* cbz and cbnz */
        ts_emit_sized(out, TS_OP_COMPARE, TS_OWN_FLAGS, source_at(word, 0), 0, width_of(word) / 8);
        out->flag_set = TS_OWN_FLAGS;
        return emit_jump(word, address, 23, 5, bit_at(word, 24) ? TS_NOT_EQUAL : TS_EQUAL, out);
    }
    if (matches(word, 0x7e000000, 0x36000000)) /* tbz and tbnz */
        return emit_jump(word, address, 18, 5, TS_OPAQUE, out);
    if (matches(word, 0xfe000000, 0xd6000000))
        return decode_branch_to_register(word, address, out);
    if (matches(word, 0xff000000, 0xd4000000))
        return decode_exception(word, out);
    return matches(word, 0xffc00000, 0xd5000000) && decode_system(word, out);
}

bool ts_aarch64_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                       struct ts_place place, struct ts_instruction *out)
{
    (void)abi;
    if (size < 4 || place.address % 4)
        return false;
    uint32_t word = (uint32_t)ts_load(bytes, 4, false);
    ts_emit_begin(out, 4);
    switch (ts_field(word, 28, 25)) {
    case 0x0:
        if (bit_at(word, 31))
            return ts_aarch64_decode_sme(word, out);
        out->transfer = TS_TRANSFER_TRAP; /* udf */
        out->flags = word ? 0 : TS_PADDING;
        return word <= UINT16_MAX;
    case 0x2:
        return ts_aarch64_decode_sve(word, out);
    case 0x4:
    case 0x6:
    case 0xc:
    case 0xe:
        return ts_aarch64_decode_memory(word, place.address, out);
    case 0x5:
    case 0xd:
        return decode_register(word, out);
    case 0x7:
    case 0xf:
        return ts_aarch64_decode_simd(word, out);
    case 0x8:
    case 0x9:
        return decode_immediate(word, place.address, out);
    case 0xa:
    case 0xb:
        return decode_control(word, place.address, out);
    default:
        return false;
    }
}
