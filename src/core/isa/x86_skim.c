#include "core/isa/skim.h"

enum { REX = 0x4, REX_W = 8, REX_R = 4, REX_B = 1, ESCAPE = 0x0f, SP = 4, REGISTER_MODE = 3 };

/* The low bits of a form are the size of its immediate. */
enum {
    IMMEDIATE = 7,
    MODRM = 1 << 3,
    NAMES_REGISTER = 1 << 4, /* The ModRM's middle field does, and is not more of the opcode. */
    IN_OPCODE = 1 << 5,      /* The opcode's low bits name a register. */
    PLAIN = 1 << 6,
    BRANCH = 1 << 7,
    TWO_REGISTERS = MODRM | NAMES_REGISTER,
};

#define ARITHMETIC(first)                                                                          \
    [(first)...(first) + 3] = TWO_REGISTERS, [(first) + 4] = PLAIN | 1, [(first) + 5] = PLAIN | 4

/* By opcode, and from 0x100 on by what follows the escape byte. */
static const uint8_t forms[0x200] = {
    ARITHMETIC(0x00),             /* add */
    ARITHMETIC(0x08),             /* or */
    ARITHMETIC(0x20),             /* and */
    ARITHMETIC(0x28),             /* sub */
    ARITHMETIC(0x30),             /* xor */
    ARITHMETIC(0x38),             /* cmp */
    [0x50 ... 0x5f] = IN_OPCODE,  /* push, pop */
    [0x63] = TWO_REGISTERS,       /* movsxd */
    [0x70 ... 0x7f] = BRANCH | 1, /* jcc */
    [0x80] = MODRM | 1,           /* arithmetic with an immediate */
    [0x81] = MODRM | 4,
    [0x83] = MODRM | 1,
    [0x84 ... 0x85] = TWO_REGISTERS, /* test */
    [0x88 ... 0x8b] = TWO_REGISTERS, /* mov */
    [0x8d] = TWO_REGISTERS,          /* lea */
    [0xa8] = PLAIN | 1,              /* test */
    [0xb8 ... 0xbf] = IN_OPCODE | 4, /* mov */
    [0xc1] = MODRM | 1,              /* shifts */
    [0xc6] = MODRM | 1,              /* mov */
    [0xc7] = MODRM | 4,
    [0xe8 ... 0xe9] = BRANCH | 4, /* call, jmp */
    [0xeb] = BRANCH | 1,
    [0x11f] = MODRM,                   /* nop */
    [0x140 ... 0x14f] = TWO_REGISTERS, /* cmov */
    [0x180 ... 0x18f] = BRANCH | 4,    /* jcc */
    [0x190 ... 0x19f] = MODRM,         /* set */
    [0x1b6 ... 0x1b7] = TWO_REGISTERS, /* movzx */
    [0x1be ... 0x1bf] = TWO_REGISTERS, /* movsx */
};

/* The size of a ModRM byte and its address, or 0 if it names sp or the pc or is no instruction. */
static unsigned skim_modrm(const uint8_t *bytes, unsigned opcode, unsigned rex)
{
    enum { LEA = 0x8d, MOV_BYTE = 0xc6, MOV = 0xc7, HAS_INDEX = 4, NO_BASE = 5 };
    unsigned mode = bytes[0] >> 6, middle = ts_field(bytes[0], 5, 3), last = bytes[0] % 8;
    if ((forms[opcode] & NAMES_REGISTER && middle == SP && !(rex & REX_R)) ||
        ((opcode == MOV || opcode == MOV_BYTE) && middle))
        return 0;
    if (mode == REGISTER_MODE)
        return opcode != LEA && (last != SP || rex & REX_B);
    unsigned size = last == HAS_INDEX ? 2 : 1;
    if (mode)
        return size + (mode == 1 ? 1 : 4);
    return last == NO_BASE ? 0 : size + (last == HAS_INDEX && bytes[1] % 8 == NO_BASE ? 4 : 0);
}

/* Without a REX prefix, a number from 4 on may stand for the second byte of another register. */
static unsigned named_by(unsigned field, unsigned rex, unsigned extension)
{
    enum { SECOND_BYTES = 4 };
    return rex ? 1U << (field + (rex & extension ? 8 : 0))
               : 1U << field | 1U << field % SECOND_BYTES;
}

/* `bytes` starts at the opcode's last byte. The short forms write rax without naming it. */
static uint16_t registers_named(const uint8_t *bytes, unsigned form, unsigned rex)
{
    unsigned named = form & IN_OPCODE ? named_by(bytes[0] % 8, rex, REX_B) : 1;
    if (form & NAMES_REGISTER)
        named |= named_by(ts_field(bytes[1], 5, 3), rex, REX_R);
    if (form & MODRM && bytes[1] >> 6 == REGISTER_MODE)
        named |= named_by(bytes[1] % 8, rex, REX_B);
    return (uint16_t)(named & ~(1U << SP));
}

bool ts_x86_64_skim(const uint8_t *bytes, uint64_t address, struct ts_skimmed *out)
{
    enum {
        OPERAND_SIZE = 0x66,
        PUSH = 0x50,
        POP = 0x58,
        CALL = 0xe8,
        JUMP = 0xe9,
        SHORT_JUMP = 0xeb
    };
    const uint8_t *at = bytes;
    bool is_narrow = *at == OPERAND_SIZE;
    at += is_narrow;
    unsigned rex = *at >> 4 == REX ? *at++ : 0;
    unsigned opcode = *at == ESCAPE ? 0x100 + *++at : *at, form = forms[opcode];
    unsigned immediate = form & IMMEDIATE,
             modrm = form & MODRM ? skim_modrm(at + 1, opcode, rex) : 0;
    if (!form || (form & MODRM && !modrm) ||
        (is_narrow && (rex & REX_W || form & (BRANCH | IN_OPCODE))) ||
        (form & IN_OPCODE && (rex & REX_W || (opcode % 8 == SP && !(rex & REX_B)))))
        return false;
    uint16_t named = registers_named(at, form, rex);
    at += 1 + modrm;
    *out = (struct ts_skimmed){
        .named = named,
        .length = (uint8_t)(at - bytes + (is_narrow && immediate == 4 ? 2 : immediate))};
    if (form & BRANCH) {
        int32_t distance = immediate == 1 ? (int8_t)*at : (int32_t)ts_load(at, 4, false);
        out->destination = address + out->length + (uint64_t)(int64_t)distance;
        out->transfer = opcode == CALL ? TS_TRANSFER_CALL : TS_TRANSFER_JUMP;
        out->conditional = opcode != CALL && opcode != JUMP && opcode != SHORT_JUMP;
    } else if (opcode >> 4 == PUSH >> 4) {
        out->pushed = opcode < POP ? 8 : -8;
    }
    return true;
}
