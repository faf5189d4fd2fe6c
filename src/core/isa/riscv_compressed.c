/* The 16-bit instructions of the C, Zcb and Zcmop extensions, as their full forms. */
#include "core/isa/riscv.h"

typedef struct ts_riscv_fields fields;

enum { ZERO, SP = TS_RISCV_SP };
enum { BYTE, HALF, WORD, DOUBLE, UNSIGNED_BYTE, UNSIGNED_HALF }; /* funct3 of loads and stores */

static const fields reserved;

/* Bits `high` to `low` of the instruction, as bits `position` and up of an immediate. */
static int32_t part(uint32_t half, unsigned high, unsigned low, unsigned position)
{
    return (int32_t)(ts_field(half, high, low) << position);
}

/* Bit 12 is the sign of every signed immediate. */
static int32_t sign(uint32_t half, unsigned position)
{
    return -part(half, 12, 12, position);
}

/* The three-bit fields name x8 to x15. */
static unsigned short_register(uint32_t half, unsigned low)
{
    return 8 + ts_field(half, low + 2, low);
}

static fields with_immediate(unsigned opcode, unsigned funct3, unsigned rd, unsigned rs1,
                             int32_t immediate)
{
    return (fields){opcode, funct3, .rd = rd, .rs1 = rs1, .immediate = immediate};
}

static fields with_registers(unsigned opcode, unsigned funct3, unsigned funct7, unsigned rd,
                             unsigned rs1, unsigned rs2)
{
    return (fields){opcode, funct3, funct7, rd, rs1, rs2, .immediate = 0};
}

/* `data` is rd to a load and rs2 to a store. */
static fields memory_access(unsigned opcode, unsigned width, unsigned data, unsigned base,
                            int32_t offset)
{
    return (fields){opcode, width, .rd = data, .rs1 = base, .rs2 = data, .immediate = offset};
}

static fields expand_small_access(uint32_t half, unsigned data, unsigned base)
{
    int32_t even = part(half, 5, 5, 1), odd = part(half, 6, 6, 0);
    switch (ts_field(half, 12, 10)) {
    case 0:
        return memory_access(RISCV_LOAD, UNSIGNED_BYTE, data, base, even | odd);
    case 1:
        return memory_access(RISCV_LOAD, odd ? HALF : UNSIGNED_HALF, data, base, even);
    case 2:
        return memory_access(RISCV_STORE, BYTE, data, base, even | odd);
    case 3:
        return odd ? reserved : memory_access(RISCV_STORE, HALF, data, base, even);
    default:
        return reserved;
    }
}

/* The loads and stores of quadrants 0 and 2. RV32 has c.flw and c.fsw for c.ld and c.sd. */
struct access_form {
    uint8_t opcode, width;
};

static struct access_form access_form(unsigned funct3, bool rv32)
{
    bool is_single = rv32 && funct3 % 4 == 3, floats = is_single || funct3 % 4 == 1;
    unsigned load = floats ? RISCV_LOAD_FP : RISCV_LOAD;
    unsigned store = floats ? RISCV_STORE_FP : RISCV_STORE;
    return (struct access_form){funct3 < 4 ? load : store,
                                funct3 & 1 && !is_single ? DOUBLE : WORD};
}

static fields expand_quadrant_0(uint32_t half, unsigned funct3, bool rv32)
{
    unsigned data = short_register(half, 2), base = short_register(half, 7);
    if (funct3 == 0) { /* c.addi4spn */
        int32_t offset = part(half, 12, 11, 4) | part(half, 10, 7, 6) | part(half, 6, 6, 2) |
                         part(half, 5, 5, 3);
        return offset ? with_immediate(RISCV_OP_IMM, RISCV_ADD, data, SP, offset) : reserved;
    }
    if (funct3 == 4)
        return expand_small_access(half, data, base);
    struct access_form form = access_form(funct3, rv32);
    int32_t offset =
        form.width == DOUBLE ? part(half, 6, 5, 6) : part(half, 6, 6, 2) | part(half, 5, 5, 6);
    return memory_access(form.opcode, form.width, data, base, offset | part(half, 12, 10, 3));
}

static fields expand_unary(unsigned operation, unsigned rd, bool rv32)
{
    switch (operation) {
    case 0: /* c.zext.b */
        return with_immediate(RISCV_OP_IMM, RISCV_AND, rd, rd, 0xff);
    case 1: /* c.sext.b */
        return with_immediate(RISCV_OP_IMM, RISCV_SLL, rd, rd, 0x604);
    case 2: /* c.zext.h */
        return with_registers(rv32 ? RISCV_OP : RISCV_OP_32, RISCV_XOR, RISCV_UNSIGNED_WORD, rd, rd,
                              ZERO);
    case 3: /* c.sext.h */
        return with_immediate(RISCV_OP_IMM, RISCV_SLL, rd, rd, 0x605);
    case 4: /* c.zext.w */
        return with_registers(RISCV_OP_32, RISCV_ADD, RISCV_UNSIGNED_WORD, rd, rd, ZERO);
    case 5: /* c.not */
        return with_immediate(RISCV_OP_IMM, RISCV_XOR, rd, rd, -1);
    default:
        return reserved;
    }
}

static fields expand_arithmetic(uint32_t half, bool rv32)
{
    static const uint8_t forms[7][3] = {
        {RISCV_OP, RISCV_ADD, RISCV_ALTERNATE},
        {RISCV_OP, RISCV_XOR},
        {RISCV_OP, RISCV_OR},
        {RISCV_OP, RISCV_AND},
        {RISCV_OP_32, RISCV_ADD, RISCV_ALTERNATE},
        {RISCV_OP_32, RISCV_ADD},
        {RISCV_OP, RISCV_ADD, RISCV_MULTIPLY},
    };
    unsigned rd = short_register(half, 7), kind = ts_field(half, 11, 10);
    int32_t low = part(half, 6, 2, 0);
    if (kind <= 1) /* c.srli and c.srai */
        return with_immediate(RISCV_OP_IMM, RISCV_SRL, rd, rd,
                              part(half, 10, 10, 10) | part(half, 12, 12, 5) | low);
    if (kind == 2)
        return with_immediate(RISCV_OP_IMM, RISCV_AND, rd, rd, sign(half, 5) | low);
    unsigned form = part(half, 12, 12, 2) | part(half, 6, 5, 0);
    if (form == TS_COUNT(forms))
        return expand_unary(ts_field(half, 4, 2), rd, rv32);
    return with_registers(forms[form][0], forms[form][1], forms[form][2], rd, rd,
                          short_register(half, 2));
}

static fields expand_upper(uint32_t half, unsigned rd, int32_t immediate)
{
    if (immediate == 0) /* c.mop, which stands in for sspush and sspopchk. */
        return rd % 2 && rd < 16 ? with_immediate(RISCV_MISC_MEM, 0, ZERO, ZERO, 0) : reserved;
    if (rd != SP)
        return with_immediate(RISCV_LUI, 0, rd, ZERO, immediate * 4096);
    return with_immediate(RISCV_OP_IMM, RISCV_ADD, SP, SP,
                          sign(half, 9) | part(half, 6, 6, 4) | part(half, 5, 5, 6) |
                              part(half, 4, 3, 7) | part(half, 2, 2, 5));
}

/* c.j and c.jal */
static fields expand_jump(uint32_t half, unsigned link)
{
    return with_immediate(RISCV_JAL, 0, link, ZERO,
                          sign(half, 11) | part(half, 11, 11, 4) | part(half, 10, 9, 8) |
                              part(half, 8, 8, 10) | part(half, 7, 7, 6) | part(half, 6, 6, 7) |
                              part(half, 5, 3, 1) | part(half, 2, 2, 5));
}

static fields expand_quadrant_1(uint32_t half, unsigned funct3, bool rv32)
{
    unsigned rd = ts_field(half, 11, 7);
    int32_t immediate = sign(half, 5) | part(half, 6, 2, 0);
    switch (funct3) {
    case 0:
        return with_immediate(RISCV_OP_IMM, RISCV_ADD, rd, rd, immediate);
    case 1:
        if (rv32)
            return expand_jump(half, TS_RISCV_RA);
        return rd ? with_immediate(RISCV_OP_IMM_32, RISCV_ADD, rd, rd, immediate) : reserved;
    case 2:
        return with_immediate(RISCV_OP_IMM, RISCV_ADD, rd, ZERO, immediate);
    case 3:
        return expand_upper(half, rd, immediate);
    case 4:
        return expand_arithmetic(half, rv32);
    case 5:
        return expand_jump(half, ZERO);
    default: /* c.beqz and c.bnez */
        return with_immediate(RISCV_BRANCH, funct3 & 1, ZERO, short_register(half, 7),
                              sign(half, 8) | part(half, 11, 10, 3) | part(half, 6, 5, 6) |
                                  part(half, 4, 3, 1) | part(half, 2, 2, 5));
    }
}

/* c.add, c.mv, c.jr, c.jalr and c.ebreak */
static fields expand_register_pair(bool second_form, unsigned rd, unsigned rs2)
{
    if (rs2 && second_form)
        return with_registers(RISCV_OP, RISCV_ADD, RISCV_BASE, rd, rd, rs2);
    if (rs2)
        return with_immediate(RISCV_OP_IMM, RISCV_ADD, rd, rs2, 0);
    if (rd)
        return with_immediate(RISCV_JALR, 0, second_form ? TS_RISCV_RA : ZERO, rd, 0);
    return second_form ? with_immediate(RISCV_SYSTEM, 0, ZERO, ZERO, RISCV_EBREAK >> 20) : reserved;
}

static fields expand_quadrant_2(uint32_t half, unsigned funct3, bool rv32)
{
    unsigned rd = ts_field(half, 11, 7), rs2 = ts_field(half, 6, 2);
    struct access_form form = access_form(funct3, rv32);
    unsigned opcode = form.opcode, width = form.width;
    int32_t high = part(half, 12, 12, 5);
    if (funct3 == 0)
        return with_immediate(RISCV_OP_IMM, RISCV_SLL, rd, rd, high | (int32_t)rs2);
    if (funct3 == 4)
        return expand_register_pair(high, rd, rs2);
    /* The offset is a multiple of the size, and its top bits lie where the zeroes would. */
    if (funct3 > 4)
        return memory_access(opcode, width, rs2, SP,
                             part(half, 12, 7 + width, width) | part(half, 6 + width, 7, 6));
    if (opcode == RISCV_LOAD && rd == ZERO)
        return reserved;
    return memory_access(opcode, width, rd, SP,
                         high | part(half, 6, 2 + width, width) | part(half, 1 + width, 2, 6));
}

struct ts_riscv_fields ts_riscv_expand(uint32_t half, bool rv32)
{
    unsigned funct3 = ts_field(half, 15, 13);
    switch (ts_field(half, 1, 0)) {
    case 0:
        return expand_quadrant_0(half, funct3, rv32);
    case 1:
        return expand_quadrant_1(half, funct3, rv32);
    default:
        return expand_quadrant_2(half, funct3, rv32);
    }
}
