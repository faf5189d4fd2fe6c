#include "core/isa/relocations.h"

#include "core/base/text.h"

#include <elf.h>

/* `width` bits of the value, from bit `from`, go to the instruction at bit `to`. */
struct piece {
    uint8_t from, width, to;
};

struct relocation_field {
    uint8_t size;
    uint8_t rounded_from; /* Pieces from this bit up make up for a signed low part. 0 for none. */
    bool halfwords;       /* A Thumb instruction: its high half comes first. */
    struct piece pieces[8];
};

enum field_name {
    WORD64,
    WORD32,
    WORD16,
    WORD8,
    WORD6,
    PREL31,
    A64_BRANCH26,
    A64_BRANCH19,
    A64_BRANCH14,
    A64_ADR,
    A64_ADRP,
    A64_LOW12,
    A64_LOW12_2,
    A64_LOW12_4,
    A64_LOW12_8,
    A64_LOW12_16,
    A64_LOW15_8,
    ARM_BRANCH,
    ARM_MOVW,
    ARM_MOVT,
    THUMB_BRANCH24,
    THUMB_BRANCH19,
    THUMB_BRANCH11,
    THUMB_BRANCH8,
    THUMB_MOVW,
    THUMB_MOVT,
    PPC_BRANCH24,
    PPC_BRANCH14,
    PPC_HIGH,
    PPC_HIGH_ADJUSTED,
    PPC_DS,
    RV_BRANCH,
    RV_JUMP,
    RV_CALL,
    RV_HIGH,
    RV_LOW_I,
    RV_LOW_S,
    RV_SHORT_BRANCH,
    RV_SHORT_JUMP,
};

static const struct relocation_field fields[] = {
    [WORD64] = {8, .pieces = {{0, 64, 0}}},
    [WORD32] = {4, .pieces = {{0, 32, 0}}},
    [WORD16] = {2, .pieces = {{0, 16, 0}}},
    [WORD8] = {1, .pieces = {{0, 8, 0}}},
    [WORD6] = {1, .pieces = {{0, 6, 0}}},
    [PREL31] = {4, .pieces = {{0, 31, 0}}},
    [A64_BRANCH26] = {4, .pieces = {{2, 26, 0}}},
    [A64_BRANCH19] = {4, .pieces = {{2, 19, 5}}},
    [A64_BRANCH14] = {4, .pieces = {{2, 14, 5}}},
    [A64_ADR] = {4, .pieces = {{0, 2, 29}, {2, 19, 5}}},
    [A64_ADRP] = {4, .pieces = {{12, 2, 29}, {14, 19, 5}}},
    [A64_LOW12] = {4, .pieces = {{0, 12, 10}}},
    [A64_LOW12_2] = {4, .pieces = {{1, 11, 10}}},
    [A64_LOW12_4] = {4, .pieces = {{2, 10, 10}}},
    [A64_LOW12_8] = {4, .pieces = {{3, 9, 10}}},
    [A64_LOW12_16] = {4, .pieces = {{4, 8, 10}}},
    [A64_LOW15_8] = {4, .pieces = {{3, 12, 10}}},
    [ARM_BRANCH] = {4, .pieces = {{2, 24, 0}}},
    [ARM_MOVW] = {4, .pieces = {{0, 12, 0}, {12, 4, 16}}},
    [ARM_MOVT] = {4, .pieces = {{16, 12, 0}, {28, 4, 16}}},
    /* Within 4 MB the two J bits are set, as the assembler left them. */
    [THUMB_BRANCH24] = {4, .halfwords = true, .pieces = {{1, 11, 0}, {12, 10, 16}, {22, 1, 26}}},
    [THUMB_BRANCH19] = {4, .halfwords = true,
                        .pieces = {{1, 11, 0}, {12, 6, 16}, {18, 1, 13}, {19, 1, 11}, {20, 1, 26}}},
    [THUMB_BRANCH11] = {2, .pieces = {{1, 11, 0}}},
    [THUMB_BRANCH8] = {2, .pieces = {{1, 8, 0}}},
    [THUMB_MOVW] = {4, .halfwords = true,
                    .pieces = {{0, 8, 0}, {8, 3, 12}, {11, 1, 26}, {12, 4, 16}}},
    [THUMB_MOVT] = {4, .halfwords = true,
                    .pieces = {{16, 8, 0}, {24, 3, 12}, {27, 1, 26}, {28, 4, 16}}},
    [PPC_BRANCH24] = {4, .pieces = {{2, 24, 2}}},
    [PPC_BRANCH14] = {4, .pieces = {{2, 14, 2}}},
    [PPC_HIGH] = {2, .pieces = {{16, 16, 0}}},
    [PPC_HIGH_ADJUSTED] = {2, .rounded_from = 16, .pieces = {{16, 16, 0}}},
    [PPC_DS] = {2, .pieces = {{2, 14, 2}}},
    [RV_BRANCH] = {4, .pieces = {{1, 4, 8}, {5, 6, 25}, {11, 1, 7}, {12, 1, 31}}},
    [RV_JUMP] = {4, .pieces = {{1, 10, 21}, {11, 1, 20}, {12, 8, 12}, {20, 1, 31}}},
    [RV_CALL] = {8, .rounded_from = 12, .pieces = {{0, 12, 52}, {12, 20, 12}}}, /* auipc; jalr */
    [RV_HIGH] = {4, .rounded_from = 12, .pieces = {{12, 20, 12}}},
    [RV_LOW_I] = {4, .pieces = {{0, 12, 20}}},
    [RV_LOW_S] = {4, .pieces = {{0, 5, 7}, {5, 7, 25}}},
    [RV_SHORT_BRANCH] = {2, .pieces = {{1, 2, 3}, {3, 2, 10}, {5, 1, 2}, {6, 2, 5}, {8, 1, 12}}},
    [RV_SHORT_JUMP] = {2, .pieces = {{1, 3, 3},
                                     {4, 1, 11},
                                     {5, 1, 2},
                                     {6, 1, 7},
                                     {7, 1, 6},
                                     {8, 2, 9},
                                     {10, 1, 8},
                                     {11, 1, 12}}},
};

enum {
    ZERO = TS_ORIGIN_ZERO,
    PLACE = TS_ORIGIN_PLACE,
    PAGE = TS_ORIGIN_PAGE,
    TABLE = TS_ORIGIN_TABLE,
    PAIR = TS_ORIGIN_PAIR,
    SLOT = TS_RELOCATION_SLOT,
    ADDS = TS_RELOCATION_ADDS,
    SUBTRACTS = TS_RELOCATION_SUBTRACTS,
    CALL = TS_RELOCATION_CALL,
};

/* Each table ends with type 0, which is "none" everywhere. */
const struct ts_relocation_type ts_relocations_x86_64[] = {
    {R_X86_64_PC32, PLACE, WORD32, 0},
    {R_X86_64_PLT32, PLACE, WORD32, 0},
    {R_X86_64_64, ZERO, WORD64, 0},
    {R_X86_64_32, ZERO, WORD32, 0},
    {R_X86_64_32S, ZERO, WORD32, 0},
    {R_X86_64_PC64, PLACE, WORD64, 0},
    {R_X86_64_PC8, PLACE, WORD8, 0},
    {R_X86_64_GOTPCREL, PLACE, WORD32, SLOT},
    {R_X86_64_GOTPCRELX, PLACE, WORD32, SLOT},
    {R_X86_64_REX_GOTPCRELX, PLACE, WORD32, SLOT},
    {R_X86_64_GOTTPOFF, PLACE, WORD32, SLOT},
    {R_X86_64_TLSGD, PLACE, WORD32, SLOT},
    {R_X86_64_TLSLD, PLACE, WORD32, SLOT},
    {R_X86_64_GOTPC32, PLACE, WORD32, 0},
    {R_X86_64_GOTPC64, PLACE, WORD64, 0},
    {R_X86_64_GOTOFF64, TABLE, WORD64, 0},
    {R_X86_64_PLTOFF64, TABLE, WORD64, 0},
    {R_X86_64_GOT64, TABLE, WORD64, SLOT},
    {0},
};

const struct ts_relocation_type ts_relocations_i386[] = {
    {R_386_32, ZERO, WORD32, 0},         {R_386_PC32, PLACE, WORD32, 0},
    {R_386_PLT32, PLACE, WORD32, 0},     {R_386_GOTPC, PLACE, WORD32, 0},
    {R_386_GOTOFF, TABLE, WORD32, 0},    {R_386_GOT32, TABLE, WORD32, SLOT},
    {R_386_GOT32X, TABLE, WORD32, SLOT}, {0},
};

const struct ts_relocation_type ts_relocations_aarch64[] = {
    {R_AARCH64_CALL26, PLACE, A64_BRANCH26, 0},
    {R_AARCH64_JUMP26, PLACE, A64_BRANCH26, 0},
    {R_AARCH64_ABS64, ZERO, WORD64, 0},
    {R_AARCH64_ABS32, ZERO, WORD32, 0},
    {R_AARCH64_PREL64, PLACE, WORD64, 0},
    {R_AARCH64_PREL32, PLACE, WORD32, 0},
    {R_AARCH64_CONDBR19, PLACE, A64_BRANCH19, 0},
    {R_AARCH64_LD_PREL_LO19, PLACE, A64_BRANCH19, 0},
    {R_AARCH64_TSTBR14, PLACE, A64_BRANCH14, 0},
    {R_AARCH64_ADR_PREL_LO21, PLACE, A64_ADR, 0},
    {R_AARCH64_ADR_PREL_PG_HI21, PAGE, A64_ADRP, 0},
    {R_AARCH64_ADR_PREL_PG_HI21_NC, PAGE, A64_ADRP, 0},
    {R_AARCH64_ADD_ABS_LO12_NC, ZERO, A64_LOW12, 0},
    {R_AARCH64_LDST8_ABS_LO12_NC, ZERO, A64_LOW12, 0},
    {R_AARCH64_LDST16_ABS_LO12_NC, ZERO, A64_LOW12_2, 0},
    {R_AARCH64_LDST32_ABS_LO12_NC, ZERO, A64_LOW12_4, 0},
    {R_AARCH64_LDST64_ABS_LO12_NC, ZERO, A64_LOW12_8, 0},
    {R_AARCH64_LDST128_ABS_LO12_NC, ZERO, A64_LOW12_16, 0},
    {R_AARCH64_ADR_GOT_PAGE, PAGE, A64_ADRP, SLOT},
    {R_AARCH64_LD64_GOT_LO12_NC, ZERO, A64_LOW12_8, SLOT},
    {R_AARCH64_GOT_LD_PREL19, PLACE, A64_BRANCH19, SLOT},
    {R_AARCH64_LD64_GOTPAGE_LO15, TABLE, A64_LOW15_8, SLOT},
    {0},
};

const struct ts_relocation_type ts_relocations_arm[] = {
    {R_ARM_ABS32, ZERO, WORD32, 0},
    {R_ARM_TARGET1, ZERO, WORD32, 0},
    {R_ARM_REL32, PLACE, WORD32, 0},
    {R_ARM_PREL31, PLACE, PREL31, 0},
    {R_ARM_CALL, PLACE, ARM_BRANCH, CALL},
    {R_ARM_JUMP24, PLACE, ARM_BRANCH, 0},
    {R_ARM_PC24, PLACE, ARM_BRANCH, 0},
    {R_ARM_PLT32, PLACE, ARM_BRANCH, 0},
    {R_ARM_THM_PC22, PLACE, THUMB_BRANCH24, CALL},
    {R_ARM_THM_JUMP24, PLACE, THUMB_BRANCH24, 0},
    {R_ARM_THM_JUMP19, PLACE, THUMB_BRANCH19, 0},
    {R_ARM_THM_PC11, PLACE, THUMB_BRANCH11, 0},
    {R_ARM_THM_PC9, PLACE, THUMB_BRANCH8, 0},
    {R_ARM_MOVW_ABS_NC, ZERO, ARM_MOVW, 0},
    {R_ARM_MOVT_ABS, ZERO, ARM_MOVT, 0},
    {R_ARM_MOVW_PREL_NC, PLACE, ARM_MOVW, 0},
    {R_ARM_MOVT_PREL, PLACE, ARM_MOVT, 0},
    {R_ARM_THM_MOVW_ABS_NC, ZERO, THUMB_MOVW, 0},
    {R_ARM_THM_MOVT_ABS, ZERO, THUMB_MOVT, 0},
    {R_ARM_THM_MOVW_PREL_NC, PLACE, THUMB_MOVW, 0},
    {R_ARM_THM_MOVT_PREL, PLACE, THUMB_MOVT, 0},
    {R_ARM_GOTPC, PLACE, WORD32, 0},
    {R_ARM_GOTOFF, TABLE, WORD32, 0},
    {R_ARM_GOT32, TABLE, WORD32, SLOT},
    {R_ARM_GOT_PREL, PLACE, WORD32, SLOT},
    {R_ARM_TARGET2, PLACE, WORD32, SLOT},
    {0},
};

/* The 64-bit ABIs keep the numbers of the 32-bit one, and add their own. */
const struct ts_relocation_type ts_relocations_ppc[] = {
    {R_PPC_REL24, PLACE, PPC_BRANCH24, TS_RELOCATION_BRANCH},
    {R_PPC_LOCAL24PC, PLACE, PPC_BRANCH24, 0},
    {R_PPC_PLTREL24, PLACE, PPC_BRANCH24, TS_RELOCATION_NO_ADDEND},
    {R_PPC_REL14, PLACE, PPC_BRANCH14, 0},
    {R_PPC_ADDR32, ZERO, WORD32, 0},
    {R_PPC_UADDR32, ZERO, WORD32, 0},
    {R_PPC_REL32, PLACE, WORD32, 0},
    {R_PPC_ADDR16_LO, ZERO, WORD16, 0},
    {R_PPC_ADDR16_HI, ZERO, PPC_HIGH, 0},
    {R_PPC_ADDR16_HA, ZERO, PPC_HIGH_ADJUSTED, 0},
    {R_PPC_REL16_LO, PLACE, WORD16, 0},
    {R_PPC_REL16_HI, PLACE, PPC_HIGH, 0},
    {R_PPC_REL16_HA, PLACE, PPC_HIGH_ADJUSTED, 0},
    {R_PPC_GOT16, TABLE, WORD16, SLOT},
    {R_PPC_GOT16_LO, TABLE, WORD16, SLOT},
    {R_PPC_GOT16_HA, TABLE, PPC_HIGH_ADJUSTED, SLOT},
    {R_PPC64_ADDR64, ZERO, WORD64, 0},
    {R_PPC64_UADDR64, ZERO, WORD64, 0},
    {R_PPC64_REL64, PLACE, WORD64, 0},
    {R_PPC64_ADDR16_LO_DS, ZERO, PPC_DS, 0},
    {R_PPC64_TOC16, TABLE, WORD16, 0},
    {R_PPC64_TOC16_LO, TABLE, WORD16, 0},
    {R_PPC64_TOC16_HA, TABLE, PPC_HIGH_ADJUSTED, 0},
    {R_PPC64_TOC16_DS, TABLE, PPC_DS, 0},
    {R_PPC64_TOC16_LO_DS, TABLE, PPC_DS, 0},
    {R_PPC64_GOT16_DS, TABLE, PPC_DS, SLOT},
    {R_PPC64_GOT16_LO_DS, TABLE, PPC_DS, SLOT},
    {0},
};

const struct ts_relocation_type ts_relocations_riscv[] = {
    {R_RISCV_64, ZERO, WORD64, 0},
    {R_RISCV_32, ZERO, WORD32, 0},
    {R_RISCV_32_PCREL, PLACE, WORD32, 0},
    {R_RISCV_BRANCH, PLACE, RV_BRANCH, 0},
    {R_RISCV_JAL, PLACE, RV_JUMP, 0},
    {R_RISCV_CALL, PLACE, RV_CALL, 0},
    {R_RISCV_CALL_PLT, PLACE, RV_CALL, 0},
    {R_RISCV_RVC_BRANCH, PLACE, RV_SHORT_BRANCH, 0},
    {R_RISCV_RVC_JUMP, PLACE, RV_SHORT_JUMP, 0},
    {R_RISCV_PCREL_HI20, PLACE, RV_HIGH, 0},
    {R_RISCV_GOT_HI20, PLACE, RV_HIGH, SLOT},
    {R_RISCV_PCREL_LO12_I, PAIR, RV_LOW_I, 0},
    {R_RISCV_PCREL_LO12_S, PAIR, RV_LOW_S, 0},
    {R_RISCV_HI20, ZERO, RV_HIGH, 0},
    {R_RISCV_LO12_I, ZERO, RV_LOW_I, 0},
    {R_RISCV_LO12_S, ZERO, RV_LOW_S, 0},
    {R_RISCV_ADD8, ZERO, WORD8, ADDS},
    {R_RISCV_ADD16, ZERO, WORD16, ADDS},
    {R_RISCV_ADD32, ZERO, WORD32, ADDS},
    {R_RISCV_ADD64, ZERO, WORD64, ADDS},
    {R_RISCV_SUB6, ZERO, WORD6, SUBTRACTS},
    {R_RISCV_SUB8, ZERO, WORD8, SUBTRACTS},
    {R_RISCV_SUB16, ZERO, WORD16, SUBTRACTS},
    {R_RISCV_SUB32, ZERO, WORD32, SUBTRACTS},
    {R_RISCV_SUB64, ZERO, WORD64, SUBTRACTS},
    {R_RISCV_SET6, ZERO, WORD6, 0},
    {R_RISCV_SET8, ZERO, WORD8, 0},
    {R_RISCV_SET16, ZERO, WORD16, 0},
    {R_RISCV_SET32, ZERO, WORD32, 0},
    {0},
};

const struct ts_relocation_type *ts_relocation_type(const struct ts_abi *abi, uint32_t number)
{
    for (const struct ts_relocation_type *type = abi->relocations; type && type->number; type++)
        if (type->number == number)
            return type;
    return NULL;
}

bool ts_relocation_names_table(const char *symbol)
{
    return ts_text_equal(symbol, "_GLOBAL_OFFSET_TABLE_") || ts_text_equal(symbol, ".TOC.");
}

unsigned ts_relocation_size(const struct ts_relocation_type *type)
{
    return fields[type->field].size;
}

static uint64_t swap_halves(const struct relocation_field *field, uint64_t word)
{
    return field->halfwords ? (uint32_t)(word << 16 | word >> 16) : word;
}

static uint64_t load_word(const struct ts_abi *abi, const struct relocation_field *field,
                          const uint8_t *bytes)
{
    return swap_halves(field, ts_load(bytes, field->size, abi->big_endian));
}

int64_t ts_relocation_addend(const struct ts_abi *abi, const struct ts_relocation_type *type,
                             const uint8_t *bytes)
{
    /* movt holds its addend as movw does, not shifted. */
    bool is_movt = type->field == ARM_MOVT || type->field == THUMB_MOVT;
    const struct relocation_field *field = &fields[type->field - is_movt];
    uint64_t word = load_word(abi, field, bytes), value = 0;
    unsigned bits = 1;
    for (unsigned i = 0; i < TS_COUNT(field->pieces) && field->pieces[i].width; i++) {
        struct piece piece = field->pieces[i];
        value |= ts_zero_extend(word >> piece.to, piece.width) << piece.from;
        bits = piece.from + piece.width;
    }
    return ts_sign_extend(value, bits);
}

/* Turns bl into blx, or back, as a linker does when it knows a function's mode. */
static uint64_t interwork(const struct relocation_field *field, uint64_t word, uint64_t place,
                          uint64_t *value)
{
    enum { THUMB_BL_BIT = 1 << 12, ARM_BL = 0xeb, ARM_BLX = 0xfa };
    bool to_thumb = *value & TS_MODE_POINTER_BIT;
    if (!field->halfwords)
        return (uint64_t)(to_thumb ? ARM_BLX | (*value >> 1 & 1) : ARM_BL) << 24;
    if (to_thumb)
        return word | THUMB_BL_BIT;
    *value += place & 2; /* blx counts from a multiple of 4. */
    return word & ~(uint64_t)THUMB_BL_BIT;
}

void ts_relocation_store(const struct ts_abi *abi, const struct ts_relocation_type *type,
                         uint64_t place, uint64_t value, bool is_function, uint8_t *bytes)
{
    const struct relocation_field *field = &fields[type->field];
    uint64_t word = load_word(abi, field, bytes);
    if (type->flags & (ADDS | SUBTRACTS))
        value = word + (type->flags & ADDS ? value : -value);
    if (type->flags & CALL && is_function)
        word = interwork(field, word, place, &value);
    for (unsigned i = 0; i < TS_COUNT(field->pieces) && field->pieces[i].width; i++) {
        struct piece piece = field->pieces[i];
        bool rounded = field->rounded_from && piece.from >= field->rounded_from;
        uint64_t bits = (value + (rounded ? TS_BIT(field->rounded_from - 1) : 0)) >> piece.from;
        uint64_t mask = TS_BITS(piece.to, piece.to + piece.width - 1);
        word = (word & ~mask) | (bits << piece.to & mask);
    }
    word = swap_halves(field, word);
    for (unsigned i = 0; i < field->size; i++)
        bytes[abi->big_endian ? field->size - 1 - i : i] = (uint8_t)(word >> 8 * i);
}
