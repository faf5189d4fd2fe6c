/* RV32GC and RV64GC, with the bit manipulation, scalar cryptography, conditional, cache block, half
 * precision, vector and control flow integrity extensions. */
#include "core/isa/riscv.h"

typedef struct ts_riscv_fields fields;

enum { NONE = TS_NO_REGISTER };

static unsigned source(unsigned name)
{
    return name ? name : NONE;
}

/* What is written to x0 goes to a temporary. */
static unsigned target(fields f)
{
    return f.rd ? f.rd : TS_TEMP2;
}

/* Always true, so that a case can return it. */
static bool forget_target(fields f, struct ts_instruction *out)
{
    ts_emit_unknown(out, target(f));
    return true;
}

static bool is_word_operation(fields f)
{
    return f.opcode == RISCV_OP_32 || f.opcode == RISCV_OP_IMM_32;
}

static unsigned register_size(fields f)
{
    return f.rv32 ? 4 : 8;
}

static uint64_t relative_address(fields f, uint64_t address)
{
    return ts_zero_extend(address + f.immediate, register_size(f) * 8);
}

/* An operation on words extends the sign of its result. */
static bool finish_word(fields f, struct ts_instruction *out)
{
    if (is_word_operation(f))
        ts_emit_extend(out, target(f), target(f), 4, true);
    return true;
}

static bool emit_extension(fields f, unsigned size, bool is_signed, struct ts_instruction *out)
{
    ts_emit_extend(out, target(f), source(f.rs1), size, is_signed);
    return true;
}

/* Gives a register that holds the low word of rs1, extended. */
static unsigned low_word(fields f, bool is_signed, struct ts_instruction *out)
{
    ts_emit_extend(out, TS_TEMP1, source(f.rs1), 4, is_signed);
    return TS_TEMP1;
}

static bool decode_shift_immediate(fields f, struct ts_instruction *out)
{
    enum { LOGICAL, UNSIGNED_WORD = 0x02, ARITHMETIC = 0x10, UNARY = 0x18 };
    enum { SEXT_B = 0x604, SEXT_H = 0x605 };
    unsigned count = f.immediate & 63, kind = ts_field((uint32_t)f.immediate, 11, 6);
    bool word = is_word_operation(f), left = f.funct3 == RISCV_SLL;
    if (word && left && kind == UNSIGNED_WORD) {
        ts_emit_shift_left(out, target(f), low_word(f, false, out), count);
        return true;
    }
    if ((word || f.rv32) && count >= 32)
        return false;
    if (left && kind == LOGICAL) {
        ts_emit_shift_left(out, target(f), source(f.rs1), count);
        return finish_word(f, out);
    }
    if (!left && (kind == LOGICAL || kind == ARITHMETIC)) {
        bool is_signed = kind == ARITHMETIC;
        ts_emit_shift_right(out, target(f), word ? low_word(f, is_signed, out) : source(f.rs1),
                            count, is_signed);
        return count || finish_word(f, out);
    }
    if (!word && left && (f.immediate == SEXT_B || f.immediate == SEXT_H))
        return emit_extension(f, f.immediate == SEXT_B ? 1 : 2, true, out);
    /* Counts and rotations; single bits, byte orders and the steps of hashes. */
    uint64_t others =
        TS_BIT(0x0a) | TS_BIT(0x12) | TS_BIT(0x1a) | (left ? TS_BIT(0x04) | TS_BIT(0x0c) : 0);
    return (kind == UNARY || (!word && others >> kind & 1)) && forget_target(f, out);
}

static bool decode_immediate(fields f, struct ts_instruction *out)
{
    if (f.funct3 == RISCV_SLL || f.funct3 == RISCV_SRL)
        return decode_shift_immediate(f, out);
    if (is_word_operation(f) && f.funct3 != RISCV_ADD)
        return false;
    if (f.funct3 == RISCV_ADD) {
        if (is_word_operation(f) && f.immediate == 0)
            return emit_extension(f, 4, true, out);
        if (f.rd == 0)
            out->flags = f.rs1 == 0 && f.immediate == 0 ? TS_PADDING : 0;
        else
            ts_emit_add(out, f.rd, source(f.rs1), f.immediate);
        return f.rd == 0 || finish_word(f, out);
    }
    if (f.funct3 != RISCV_AND && f.funct3 != RISCV_OR)
        return forget_target(f, out);
    ts_emit(out, f.funct3 == RISCV_AND ? TS_OP_AND : TS_OP_OR, target(f), source(f.rs1), NONE, 0,
            f.immediate);
    return true;
}

static void emit_binary(fields f, enum ts_op_kind kind, unsigned a, unsigned b, int32_t scale,
                        struct ts_instruction *out)
{
    ts_emit(out, kind, target(f), a, b, b == NONE ? 0 : scale, 0);
}

static bool decode_register(fields f, struct ts_instruction *out)
{
    enum { SHIFT_AND_ADD = 0x10 };
    /* By funct7, a bit for each funct3 that is allocated: for whole registers, and for words. */
    static const uint8_t allocated[128][2] = {
        [0x00] = {0xff, 0x23}, [0x01] = {0xff, 0xf1}, [0x04] = {0x90, 0x11}, [0x05] = {0xfe},
        [0x07] = {0xa0},       [0x10] = {0x54, 0x54}, [0x14] = {0x16},       [0x18] = {0x01},
        [0x19] = {0x01},       [0x1a] = {0x01},       [0x1b] = {0x01},       [0x1d] = {0x01},
        [0x1f] = {0x01},       [0x20] = {0xf1, 0x21}, [0x24] = {0x22},       [0x30] = {0x22, 0x22},
        [0x34] = {0x02},       [0x38] = {0x01},       [0x3a] = {0x01},       [0x3f] = {0x01},
        [0x58] = {0x01},       [0x5a] = {0x01},       [0x78] = {0x01},       [0x7a] = {0x01},
    };
    bool word = is_word_operation(f);
    unsigned a = source(f.rs1), b = source(f.rs2);
    if (!(allocated[f.funct7][word] >> f.funct3 & 1))
        return false;
    if (f.funct3 == RISCV_ADD && (f.funct7 == RISCV_BASE || f.funct7 == RISCV_ALTERNATE)) {
        emit_binary(f, TS_OP_ADD, a, b, f.funct7 == RISCV_BASE ? 1 : -1, out);
        return finish_word(f, out);
    }
    if (f.funct7 == RISCV_BASE && (f.funct3 == RISCV_AND || f.funct3 == RISCV_OR))
        emit_binary(f, f.funct3 == RISCV_AND ? TS_OP_AND : TS_OP_OR, a, b, 1, out);
    else if (f.funct7 == SHIFT_AND_ADD || (f.funct7 == RISCV_UNSIGNED_WORD && f.funct3 == 0))
        emit_binary(f, TS_OP_ADD, b, word ? low_word(f, false, out) : a, 1 << f.funct3 / 2, out);
    else if ((word || (f.rv32 && f.funct3 == RISCV_XOR)) && f.funct7 == RISCV_UNSIGNED_WORD &&
             b == NONE)
        emit_extension(f, 2, false, out);
    else
        return forget_target(f, out) && finish_word(f, out);
    return true;
}

static struct ts_op *emit_access(fields f, enum ts_op_kind kind, unsigned data, unsigned size,
                                 struct ts_instruction *out)
{
    return ts_emit_sized(out, kind, data, source(f.rs1), f.immediate, size);
}

static bool decode_floating_access(fields f, struct ts_instruction *out)
{
    bool stores = f.opcode == RISCV_STORE_FP;
    if (f.funct3 >= 1 && f.funct3 <= 4) {
        emit_access(f, stores ? TS_OP_STORE : TS_OP_LOAD, NONE, 1u << f.funct3, out)->vector =
            1 + (stores ? f.rs2 : f.rd);
        return true;
    }
    if (stores)
        ts_emit_sized(out, TS_OP_STORE, NONE, source(f.rs1), 0, 0);
    return !(f.funct7 & 8); /* A vector's elements are never wider than 64 bits. */
}

static bool decode_atomic(fields f, struct ts_instruction *out)
{
    enum { LR = 2, CAS = 5 };
    unsigned operation = f.funct7 >> 2;
    if (operation != LR)
        ts_emit_sized(out, TS_OP_STORE, NONE, source(f.rs1), 0, 1u << f.funct3);
    unsigned widest = f.rv32 ? 2 : 3;
    if (operation == CAS && f.funct3 > widest && f.rd)
        ts_emit_unknown(out, f.rd | 1);
    return (operation <= CAS || operation % 4 == 0) && (operation != LR || f.rs2 == 0) &&
           f.funct3 <= widest + (operation == CAS) && forget_target(f, out);
}

static bool decode_floating(fields f, struct ts_instruction *out)
{
    /* Comparisons, conversions to integers, and moves and classes. */
    const uint64_t writers = TS_BIT(0x14) | TS_BIT(0x18) | TS_BIT(0x1c);
    const uint64_t others = TS_BITS(0, 5) | TS_BIT(8) | TS_BIT(0x0b) | TS_BIT(0x1a) | TS_BIT(0x1e);
    unsigned operation = f.funct7 >> 2;
    return writers >> operation & 1 ? forget_target(f, out) : others >> operation & 1;
}

static bool decode_vector(fields f, struct ts_instruction *out)
{
    enum { MASK_FORMS = 2, CONFIGURE = 7, TO_SCALAR = 0x10 };
    if (f.funct3 == CONFIGURE || (f.funct3 == MASK_FORMS && f.funct7 >> 1 == TO_SCALAR))
        forget_target(f, out);
    return true;
}

static bool decode_fence(fields f, struct ts_instruction *out)
{
    enum { CACHE_BLOCK = 2, CBO_ZERO = 4 };
    if (f.funct3 == CACHE_BLOCK && f.immediate == CBO_ZERO)
        ts_emit_sized(out, TS_OP_STORE, NONE, source(f.rs1), 0, 0);
    return f.rd == 0 && (f.funct3 == CACHE_BLOCK || (f.funct3 < CACHE_BLOCK && f.rs1 == 0));
}

static bool decode_privileged(unsigned function, fields f, struct ts_instruction *out)
{
    enum { WRS_NTO = 0x00d, WRS_STO = 0x01d, SRET = 0x102, WFI = 0x105, MRET = 0x302 };
    enum { SFENCE_VMA = 0x09 };
    switch (function) {
    case RISCV_ECALL >> 20:
        out->transfer = TS_TRANSFER_SYSTEM_CALL;
        ts_emit_unknown(out, TS_RISCV_A0);
        break;
    case RISCV_EBREAK >> 20:
        out->transfer = TS_TRANSFER_TRAP;
        break;
    case SRET:
    case MRET:
        /* It goes to mepc, which is no return address. */
        if (f.rv32 && function == MRET)
            ts_emit_move(out, TS_TEMP1, TS_RISCV_MEPC);
        out->transfer = TS_TRANSFER_RETURN;
        ts_emit_unknown(out, TS_TEMP0);
        break;
    case WRS_NTO:
    case WRS_STO:
    case WFI:
        break;
    default:
        return f.funct7 == SFENCE_VMA;
    }
    return f.rs1 == 0;
}

/* csrr, csrw and csrrw of a control register that has a number among the general ones. */
static void exchange_control(fields f, unsigned control, struct ts_instruction *out)
{
    enum { CSRRW = 1, CSRRWI = 5 };
    ts_emit_move(out, TS_TEMP1, control);
    if (f.funct3 == CSRRW)
        ts_emit_move(out, control, source(f.rs1));
    else if (f.rs1 || f.funct3 == CSRRWI)
        ts_emit_unknown(out, control);
    if (f.rd)
        ts_emit_move(out, f.rd, TS_TEMP1);
}

static bool decode_system(fields f, struct ts_instruction *out)
{
    enum { PRIVILEGED, CSRRW, MAY_BE_OPERATION = 4 };
    enum { MSCRATCH = 0x340, MEPC, CYCLE = 0xc00, VLENB = 0xc22 };
    unsigned function = f.immediate & 0xfff;
    if (f.funct3 == PRIVILEGED)
        return f.rd == 0 && decode_privileged(function, f, out);
    if (f.funct3 == MAY_BE_OPERATION)
        return (function & 0xb00) == 0x800 && forget_target(f, out);
    if (f.funct3 == CSRRW && function == CYCLE) /* unimp */
        out->transfer = TS_TRANSFER_TRAP;
    else if (f.rv32 && (function == MSCRATCH || function == MEPC))
        exchange_control(f, function == MEPC ? TS_RISCV_MEPC : TS_RISCV_MSCRATCH, out);
    else if (function == VLENB)
        ts_emit_move(out, target(f), TS_RISCV_VLENB);
    else
        forget_target(f, out);
    return true;
}

static bool decode_branch(fields f, uint64_t address, struct ts_instruction *out)
{
    static const uint8_t conditions[8] = {TS_EQUAL, TS_NOT_EQUAL, TS_ALWAYS, TS_ALWAYS,
                                          TS_LESS,  TS_NOT_LESS,  TS_BELOW,  TS_NOT_BELOW};
    ts_emit(out, TS_OP_COMPARE, TS_OWN_FLAGS, source(f.rs1), source(f.rs2), f.rs2 != 0, 0)->size =
        register_size(f);
    out->transfer = TS_TRANSFER_JUMP;
    out->destination = relative_address(f, address);
    out->flag_set = TS_OWN_FLAGS;
    out->condition = conditions[f.funct3];
    return out->condition != TS_ALWAYS;
}

static bool decode_jump(fields f, uint64_t address, struct ts_instruction *out)
{
    if (f.opcode == RISCV_JAL) {
        out->destination = relative_address(f, address);
        out->transfer = f.rd ? TS_TRANSFER_CALL : TS_TRANSFER_JUMP;
    } else {
        bool through_link = f.immediate == 0 && (f.rs1 == TS_RISCV_RA || f.rs1 == TS_RISCV_T0);
        ts_emit_add(out, TS_TEMP0, source(f.rs1), f.immediate);
        /* A PLT stub jumps by `jalr t1, t3`, to tell the resolver which one it is. */
        if (f.rd && f.rd != TS_RISCV_RA && f.rd != TS_RISCV_T0) {
            ts_emit_address(out, f.rd, address + out->length)->flags |= TS_OP_PAGE;
            f.rd = 0;
        }
        out->transfer = f.rd           ? TS_TRANSFER_INDIRECT_CALL
                        : through_link ? TS_TRANSFER_RETURN
                                       : TS_TRANSFER_INDIRECT_JUMP;
    }
    if (f.rd)
        ts_emit_link(out, f.rd, address + out->length);
    return f.opcode == RISCV_JAL || f.funct3 == 0;
}

static bool decode_fields(fields f, uint64_t address, struct ts_instruction *out)
{
    unsigned size = 1u << f.funct3 % 4; /* Of a load or a store. */
    if (f.rv32 && is_word_operation(f))
        return false;
    switch (f.opcode) {
    case RISCV_LOAD:
        emit_access(f, TS_OP_LOAD, source(f.rd), size, out)->flags =
            f.funct3 < 4 && size < register_size(f) ? TS_OP_SIGNED : 0;
        return f.funct3 < 4 ? size <= register_size(f) : size < register_size(f);
    case RISCV_STORE:
        emit_access(f, TS_OP_STORE, f.rs2 ? f.rs2 : ts_emit_constant(out, TS_TEMP1, 0)->target,
                    size, out);
        return f.funct3 < 4 && size <= register_size(f);
    case RISCV_LOAD_FP:
    case RISCV_STORE_FP:
        return decode_floating_access(f, out);
    case RISCV_OP_IMM:
    case RISCV_OP_IMM_32:
        return decode_immediate(f, out);
    case RISCV_OP:
    case RISCV_OP_32:
        return decode_register(f, out);
    case RISCV_LUI:
        ts_emit_constant(out, target(f), f.immediate);
        return true;
    case RISCV_AUIPC:
        if (f.rd)
            ts_emit_address(out, f.rd, relative_address(f, address))->flags |= TS_OP_PAGE;
        else
            out->flags = TS_LANDING; /* lpad */
        return true;
    case RISCV_BRANCH:
        return decode_branch(f, address, out);
    case RISCV_JAL:
    case RISCV_JALR:
        return decode_jump(f, address, out);
    case RISCV_AMO:
        return decode_atomic(f, out);
    case RISCV_MISC_MEM:
        return decode_fence(f, out);
    case RISCV_SYSTEM:
        return decode_system(f, out);
    case RISCV_OP_FP:
        return decode_floating(f, out);
    case RISCV_OP_V:
        return decode_vector(f, out);
    case RISCV_MADD:
    case RISCV_MSUB:
    case RISCV_NMSUB:
    case RISCV_NMADD:
        return f.funct3 <= 4 || f.funct3 == 7; /* The rounding mode. */
    case RISCV_OP_VECTOR_CRYPTO:
        return f.funct3 == 2;
    default:
        return false;
    }
}

static int32_t immediate_of(uint32_t word)
{
    switch (ts_field(word, 6, 0)) {
    case RISCV_LUI:
    case RISCV_AUIPC:
        return (int32_t)(word & 0xfffff000);
    case RISCV_STORE:
    case RISCV_STORE_FP:
        return (int32_t)ts_sign_extend(ts_field(word, 31, 25) << 5 | ts_field(word, 11, 7), 12);
    case RISCV_BRANCH:
        return (int32_t)ts_sign_extend(ts_field(word, 31, 31) << 12 | ts_field(word, 7, 7) << 11 |
                                           ts_field(word, 30, 25) << 5 | ts_field(word, 11, 8) << 1,
                                       13);
    case RISCV_JAL:
        return (int32_t)ts_sign_extend(ts_field(word, 31, 31) << 20 | ts_field(word, 19, 12) << 12 |
                                           ts_field(word, 20, 20) << 11 |
                                           ts_field(word, 30, 21) << 1,
                                       21);
    default:
        return (int32_t)word >> 20;
    }
}

/* A debugger serves the middle one of `slli zero, zero, 31; ebreak; srai zero, zero, 7`. */
static bool is_semihosting_call(const uint8_t *bytes, size_t size)
{
    enum { SRAI_ZERO_7 = 0x40705013 };
    return size >= 8 && ts_load(bytes, 4, false) == RISCV_EBREAK &&
           ts_load(bytes + 4, 4, false) == SRAI_ZERO_7;
}

bool ts_riscv_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                     struct ts_place place, struct ts_instruction *out)
{
    bool rv32 = abi->word_size == 4;
    if (size < 2 || place.address % 2)
        return false;
    ts_emit_begin(out, bytes[0] % 4 == 3 ? 4 : 2);
    if (size < out->length)
        return false;
    uint32_t word = (uint32_t)ts_load(bytes, out->length, false);
    if (word == 0) { /* c.unimp */
        out->transfer = TS_TRANSFER_TRAP;
        out->flags = TS_PADDING;
        return true;
    }
    if (out->length == 2) {
        fields expanded = ts_riscv_expand(word, rv32);
        expanded.rv32 = rv32;
        return decode_fields(expanded, place.address, out);
    }
    if (is_semihosting_call(bytes, size))
        word = RISCV_ECALL;
    fields f = {.opcode = ts_field(word, 6, 0),
                .funct3 = ts_field(word, 14, 12),
                .funct7 = ts_field(word, 31, 25),
                .rd = ts_field(word, 11, 7),
                .rs1 = ts_field(word, 19, 15),
                .rs2 = ts_field(word, 24, 20),
                .immediate = immediate_of(word),
                .rv32 = rv32};
    return decode_fields(f, place.address, out);
}
