/* Takes apart the integer instructions that make up nine tenths of compiled x86-64 code, several
 * times faster than Zydis. It gives them in Zydis's form, so what they do is still said only once.
 */
#include "core/isa/skim.h"
#include "core/isa/x86_operands.h"

enum { REX = 0x4, REX_W = 8, REX_R = 4, REX_X = 2, REX_B = 1, OPERAND_SIZE = 0x66, ESCAPE = 0x0f };
enum { REGISTER_MODE = 3, HAS_INDEX = 4, NO_BASE = 5 };

/* The operands, destination first. RM is a register or memory, as the ModRM byte says. */
enum operand_form {
    UNCOMMON,
    NO_OPERANDS,
    RELATIVE,
    RAX_IMMEDIATE,
    IN_OPCODE,    /* And an immediate, if it has one. */
    RM_IMMEDIATE, /* Likewise. This and the rest have a ModRM byte. */
    RM_REGISTER,
    REGISTER_RM,
};

struct opcode_form {
    uint16_t mnemonic;
    uint8_t operands;  /* enum operand_form */
    uint8_t immediate; /* Its size. 4 is 2 for 16-bit operands. */
    uint8_t size;      /* Of the operands, where no prefix changes it. */
    uint8_t rm_size;   /* Where that differs. */
    uint8_t group;     /* 1 + a row of `groups`, where the ModRM byte gives the mnemonic. */
};

#define M(name) ZYDIS_MNEMONIC_##name
#define ARITHMETIC(first, name)                                                                    \
    [first] = {.mnemonic = M(name), .operands = RM_REGISTER, .size = 1},                           \
    [(first) + 1] = {.mnemonic = M(name), .operands = RM_REGISTER},                                \
    [(first) + 2] = {.mnemonic = M(name), .operands = REGISTER_RM, .size = 1},                     \
    [(first) + 3] = {.mnemonic = M(name), .operands = REGISTER_RM},                                \
    [(first) + 4] = {.mnemonic = M(name), .operands = RAX_IMMEDIATE, .immediate = 1, .size = 1},   \
    [(first) + 5] = {.mnemonic = M(name), .operands = RAX_IMMEDIATE, .immediate = 4}

enum { ARITHMETIC_GROUP = 1, SHIFT_GROUP, MOV_GROUP, TEST_GROUP, NOP_GROUP };
static const uint16_t groups[][8] = {
    {M(ADD), M(OR), 0, 0, M(AND), M(SUB), M(XOR), M(CMP)},
    {[4] = M(SHL), M(SHR), 0, M(SAR)},
    {M(MOV)},
    {M(TEST)},
    {M(NOP)},
};

/* By opcode, and from 0x100 on by what follows the escape byte. One mnemonic stands for all the
 * conditions, which are read from the opcode. */
static const struct opcode_form forms[0x200] = {
    ARITHMETIC(0x00, ADD),
    ARITHMETIC(0x08, OR),
    ARITHMETIC(0x20, AND),
    ARITHMETIC(0x28, SUB),
    ARITHMETIC(0x30, XOR),
    ARITHMETIC(0x38, CMP),
    [0x50 ... 0x57] = {.mnemonic = M(PUSH), .operands = IN_OPCODE, .size = 8},
    [0x58 ... 0x5f] = {.mnemonic = M(POP), .operands = IN_OPCODE, .size = 8},
    [0x63] = {.mnemonic = M(MOVSXD), .operands = REGISTER_RM, .rm_size = 4},
    [0x70 ... 0x7f] = {.mnemonic = M(JZ), .operands = RELATIVE, .immediate = 1, .size = 8},
    [0x80] = {.operands = RM_IMMEDIATE, .immediate = 1, .size = 1, .group = ARITHMETIC_GROUP},
    [0x81] = {.operands = RM_IMMEDIATE, .immediate = 4, .group = ARITHMETIC_GROUP},
    [0x83] = {.operands = RM_IMMEDIATE, .immediate = 1, .group = ARITHMETIC_GROUP},
    [0x84] = {.mnemonic = M(TEST), .operands = RM_REGISTER, .size = 1},
    [0x85] = {.mnemonic = M(TEST), .operands = RM_REGISTER},
    [0x88] = {.mnemonic = M(MOV), .operands = RM_REGISTER, .size = 1},
    [0x89] = {.mnemonic = M(MOV), .operands = RM_REGISTER},
    [0x8a] = {.mnemonic = M(MOV), .operands = REGISTER_RM, .size = 1},
    [0x8b] = {.mnemonic = M(MOV), .operands = REGISTER_RM},
    [0x8d] = {.mnemonic = M(LEA), .operands = REGISTER_RM},
    [0x90] = {.mnemonic = M(NOP), .operands = NO_OPERANDS},
    [0xa8] = {.mnemonic = M(TEST), .operands = RAX_IMMEDIATE, .immediate = 1, .size = 1},
    [0xb8 ... 0xbf] = {.mnemonic = M(MOV), .operands = IN_OPCODE, .immediate = 4},
    [0xc1] = {.operands = RM_IMMEDIATE, .immediate = 1, .group = SHIFT_GROUP},
    [0xc3] = {.mnemonic = M(RET), .operands = NO_OPERANDS, .size = 8},
    [0xc6] = {.operands = RM_IMMEDIATE, .immediate = 1, .size = 1, .group = MOV_GROUP},
    [0xc7] = {.operands = RM_IMMEDIATE, .immediate = 4, .group = MOV_GROUP},
    [0xcc] = {.mnemonic = M(INT3), .operands = NO_OPERANDS},
    [0xe8] = {.mnemonic = M(CALL), .operands = RELATIVE, .immediate = 4, .size = 8},
    [0xe9] = {.mnemonic = M(JMP), .operands = RELATIVE, .immediate = 4, .size = 8},
    [0xeb] = {.mnemonic = M(JMP), .operands = RELATIVE, .immediate = 1, .size = 8},
    [0xf6] = {.operands = RM_IMMEDIATE, .immediate = 1, .size = 1, .group = TEST_GROUP},
    [0x11f] = {.operands = RM_IMMEDIATE, .group = NOP_GROUP},
    [0x140 ... 0x14f] = {.mnemonic = M(CMOVZ), .operands = REGISTER_RM},
    [0x180 ... 0x18f] = {.mnemonic = M(JZ), .operands = RELATIVE, .immediate = 4, .size = 8},
    [0x190 ... 0x19f] = {.mnemonic = M(SETZ), .operands = RM_IMMEDIATE, .size = 1},
    [0x1b6] = {.mnemonic = M(MOVZX), .operands = REGISTER_RM, .rm_size = 1},
    [0x1b7] = {.mnemonic = M(MOVZX), .operands = REGISTER_RM, .rm_size = 2},
    [0x1be] = {.mnemonic = M(MOVSX), .operands = REGISTER_RM, .rm_size = 1},
    [0x1bf] = {.mnemonic = M(MOVSX), .operands = REGISTER_RM, .rm_size = 2},
};

/* An instruction's fields. Registers are numbered as they are encoded, with their REX bits. */
struct fields {
    const struct opcode_form *form;
    int32_t displacement, immediate;
    uint16_t mnemonic;
    uint8_t opcode, rex, length, size;
    uint8_t reg, rm; /* `rm` is the base for memory, and may then be NONE. */
    uint8_t index, scale;
    bool is_memory, is_pc_relative;
};

static inline int32_t read_signed(const uint8_t **at, unsigned size)
{
    int32_t value = size ? (int32_t)ts_sign_extend(ts_load(*at, 4, false), size * 8) : 0;
    *at += size;
    return value;
}

static inline uint8_t extended(const struct fields *fields, unsigned number, unsigned bit)
{
    return (uint8_t)(number + (fields->rex & bit ? 8 : 0));
}

static inline void read_modrm(const uint8_t **at, struct fields *out)
{
    unsigned modrm = *(*at)++, mode = modrm >> 6, base = modrm % 8;
    out->reg = extended(out, ts_field(modrm, 5, 3), REX_R);
    out->is_memory = mode != REGISTER_MODE;
    out->is_pc_relative = !mode && base == NO_BASE;
    if (out->is_memory && base == HAS_INDEX) {
        unsigned sib = *(*at)++, index = extended(out, ts_field(sib, 5, 3), REX_X);
        out->index = index == SP ? NONE : (uint8_t)index;
        out->scale = (uint8_t)(1U << (sib >> 6));
        base = sib % 8;
    }
    bool has_base = mode || base != NO_BASE;
    out->rm = has_base ? extended(out, base, REX_B) : NONE;
    out->displacement = read_signed(at, mode == 1 ? 1 : mode == 2 || !has_base ? 4 : 0);
}

/* It may read TS_SKIM_ROOM bytes. */
static inline __attribute__((always_inline)) bool read_fields(const uint8_t *bytes,
                                                              struct fields *out)
{
    const uint8_t *at = bytes;
    bool is_narrow = *at == OPERAND_SIZE;
    at += is_narrow;
    uint8_t rex = *at >> 4 == REX ? *at++ : 0;
    const struct opcode_form *form = &forms[*at == ESCAPE ? 0x100 + *++at : *at];
    *out = (struct fields){
        .form = form, .mnemonic = form->mnemonic, .opcode = *at++, .rex = rex, .index = NONE};
    out->size = form->size ? form->size : rex & REX_W ? 8 : is_narrow ? 2 : 4;
    if (form->operands >= RM_IMMEDIATE)
        read_modrm(&at, out);
    else if (form->operands == IN_OPCODE)
        out->rm = extended(out, out->opcode % 8, REX_B);
    if (form->group)
        out->mnemonic = groups[form->group - 1][out->reg % 8];
    out->immediate = read_signed(&at, form->immediate == 4 && out->size == 2 ? 2 : form->immediate);
    out->length = (uint8_t)(at - bytes);
    if (form->operands == NO_OPERANDS)
        return !rex;
    bool has_long_immediate = form->operands == IN_OPCODE && rex & REX_W;
    bool has_odd_size = is_narrow && (form->size == 8 || form->rm_size > 1);
    return out->mnemonic && !has_long_immediate && !has_odd_size &&
           (out->is_memory || out->mnemonic != M(LEA));
}

static ZydisRegister register_named(const struct fields *fields, unsigned number, unsigned size)
{
    static const uint16_t first[] = {
        [2] = ZYDIS_REGISTER_AX, [4] = ZYDIS_REGISTER_EAX, [8] = ZYDIS_REGISTER_RAX};
    if (number == NONE)
        return ZYDIS_REGISTER_NONE;
    if (size > 1)
        return first[size] + number;
    return fields->rex && number >= SP ? ZYDIS_REGISTER_SPL + number - SP
                                       : ZYDIS_REGISTER_AL + number;
}

static void set_register(const struct fields *fields, unsigned number, unsigned size,
                         ZydisDecodedOperand *out)
{
    out->type = ZYDIS_OPERAND_TYPE_REGISTER;
    out->size = (ZyanU16)(size * 8);
    out->reg.value = register_named(fields, number, size);
}

static void set_rm(const struct fields *fields, ZydisDecodedOperand *out)
{
    unsigned size = fields->form->rm_size ? fields->form->rm_size : fields->size;
    set_register(fields, fields->rm, size, out);
    if (!fields->is_memory)
        return;
    out->type = ZYDIS_OPERAND_TYPE_MEMORY;
    out->mem = (ZydisDecodedOperandMem){
        .type = ZYDIS_MEMOP_TYPE_MEM,
        .base = fields->is_pc_relative ? ZYDIS_REGISTER_RIP : register_named(fields, fields->rm, 8),
        .index = register_named(fields, fields->index, 8),
        .scale = fields->scale,
        .disp.value = fields->displacement};
}

static void set_operands(const struct fields *fields, ZydisDecodedOperand *operands)
{
    enum operand_form form = fields->form->operands;
    set_rm(fields, &operands[form == REGISTER_RM]);
    if (form >= RM_REGISTER) {
        set_register(fields, fields->reg, fields->size, &operands[form == RM_REGISTER]);
    } else {
        operands[1].type = ZYDIS_OPERAND_TYPE_IMMEDIATE;
        operands[1].imm.value.s = fields->immediate;
    }
    operands[0].actions =
        fields->mnemonic == M(CMOVZ) ? ZYDIS_OPERAND_ACTION_CONDWRITE : ZYDIS_OPERAND_ACTION_WRITE;
    operands[1].actions = ZYDIS_OPERAND_ACTION_READ;
}

static bool changes_flags(const struct fields *fields)
{
    enum { LAST_ARITHMETIC = 0x3f };
    unsigned group = fields->form->group;
    return fields->form <= &forms[LAST_ARITHMETIC] || fields->mnemonic == M(TEST) ||
           group == ARITHMETIC_GROUP || group == SHIFT_GROUP;
}

bool ts_x86_parse_common(const uint8_t *bytes, struct decoding *d)
{
    struct fields fields;
    ZydisDecodedInstruction *instruction = &d->instruction;
    if (!read_fields(bytes, &fields))
        return false;
    instruction->mnemonic = fields.mnemonic;
    instruction->length = fields.length;
    instruction->opcode = fields.opcode;
    instruction->operand_width = (ZyanU8)(fields.size * 8);
    instruction->address_width = 64;
    instruction->operand_count = 1; /* Read only for setcc. */
    instruction->attributes = 0;
    instruction->meta = (ZydisDecodedInstructionMeta){
        .category = fields.mnemonic == M(JZ)      ? ZYDIS_CATEGORY_COND_BR
                    : fields.mnemonic == M(CMOVZ) ? ZYDIS_CATEGORY_CMOV
                                                  : ZYDIS_CATEGORY_INVALID};
    instruction->raw.modrm.mod = instruction->raw.modrm.rm = 0;
    instruction->raw.imm[0].is_relative = fields.form->operands == RELATIVE;
    instruction->raw.imm[0].value.s = fields.immediate;
    if (fields.form->operands > RELATIVE)
        set_operands(&fields, d->operands);
    d->has_operands = true;
    d->changes_flags = changes_flags(&fields);
    return true;
}

/* Without a REX prefix, a number from 4 on may stand for the second byte of another register. */
static unsigned may_name(const struct fields *fields, unsigned number)
{
    return 1U << number | (fields->rex ? 0 : 1U << number % SP);
}

bool ts_x86_64_skim(const uint8_t *bytes, uint64_t address, struct ts_skimmed *out)
{
    struct fields fields;
    if (!read_fields(bytes, &fields) || fields.is_pc_relative ||
        fields.form->operands == NO_OPERANDS)
        return false;
    enum operand_form form = fields.form->operands;
    unsigned named = (fields.is_memory ? 0 : may_name(&fields, fields.rm)) |
                     (form >= RM_REGISTER ? may_name(&fields, fields.reg) : 0);
    *out = (struct ts_skimmed){.named = (uint16_t)named, .length = fields.length};
    if (form == RELATIVE) {
        out->destination = address + fields.length + (uint64_t)(int64_t)fields.immediate;
        out->transfer = fields.mnemonic == M(CALL) ? TS_TRANSFER_CALL : TS_TRANSFER_JUMP;
        out->conditional = fields.mnemonic == M(JZ);
    }
    out->pushed = fields.mnemonic == M(PUSH) ? 8 : fields.mnemonic == M(POP) ? -8 : 0;
    return !(named & TS_BIT(SP));
}
