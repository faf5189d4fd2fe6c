/* What the ARM and Thumb decoders share. They take instructions apart; these functions say what
 * the parts mean. Each that returns bool gives false for a form that the architecture leaves
 * undefined or unpredictable, which is how most data in code gives itself away. */
#pragma once

#include "core/isa/abi.h"
#include "core/isa/emit.h"

/* r0 to r14 keep their numbers. ARM_PC occurs in encodings only, never in an operation. */
enum { ARM_R7 = 7, ARM_FP = 11, ARM_IP, ARM_SP, ARM_LR, ARM_PC };

/* The M profile's process stack pointer has the number that the pc leaves free. */
enum { ARM_PSP = 15 };

enum arm_profile { ARM_A_PROFILE, ARM_M_PROFILE };

enum { ARM_CONDITION_ALWAYS = 14, ARM_CONDITION_NONE };

struct arm_decoder {
    struct ts_instruction *out;
    uint32_t word; /* A 32-bit Thumb instruction has its first halfword on top. */
    uint32_t pc;   /* As the instruction reads it: 8 bytes ahead, or 4 in Thumb. */
    bool thumb, m_profile;
    bool in_block; /* Under an IT instruction. */
};

static inline uint32_t arm_field(const struct arm_decoder *decoder, unsigned high, unsigned low)
{
    return ts_field(decoder->word, high, low);
}

static inline bool arm_bit(const struct arm_decoder *decoder, unsigned bit)
{
    return decoder->word >> bit & 1;
}

/* The register whose number starts at bit `low`. */
static inline unsigned arm_register(const struct arm_decoder *decoder, unsigned low)
{
    return ts_field(decoder->word, low + 3, low);
}

/* For struct arm_form: the register fields, by their lowest bit. */
enum { ARM_AT_0 = 1, ARM_AT_8 = 4, ARM_AT_12 = 8, ARM_AT_16 = 16 };

/* A class of encodings. The first that matches decides. */
struct arm_form {
    uint32_t mask, match;
    bool (*decode)(struct arm_decoder *decoder); /* Optional. */
    uint8_t reads;                               /* Fields that may not name the pc. */
    uint8_t writes;                              /* Likewise, and their registers become unknown. */
};

bool ts_arm_match(struct arm_decoder *decoder, const struct arm_form *forms, size_t count);

/* index * scale + immediate */
struct arm_operand {
    unsigned index;
    int32_t scale;
    uint32_t immediate;
};

static inline struct arm_operand arm_immediate(uint32_t value)
{
    return (struct arm_operand){TS_NO_REGISTER, 0, value};
}

static inline struct arm_operand arm_plain(unsigned index)
{
    return (struct arm_operand){index, 1, 0};
}

static inline struct arm_operand arm_negated(struct arm_operand operand)
{
    return (struct arm_operand){operand.index, (int32_t) - (uint32_t)operand.scale,
                                -operand.immediate};
}

static inline struct arm_operand arm_signed(struct arm_operand operand, bool add)
{
    return add ? operand : arm_negated(operand);
}

static inline uint32_t arm_rotate_right(uint32_t value, unsigned amount)
{
    return value >> amount | value << (-amount & 31);
}

enum arm_shift { ARM_LSL, ARM_LSR, ARM_ASR, ARM_ROR };

/* A register shifted by an encoded amount. May compute it in TS_TEMP1. */
struct arm_operand ts_arm_shifted(struct arm_decoder *decoder, unsigned source,
                                  enum arm_shift shift, unsigned amount);

/* A value that no operation describes, in TS_TEMP1. */
struct arm_operand ts_arm_opaque(struct arm_decoder *decoder);

/* In the order of their ARM encodings. Only Thumb has ORN. */
enum arm_operation {
    ARM_AND,
    ARM_EOR,
    ARM_SUB,
    ARM_RSB,
    ARM_ADD,
    ARM_ADC,
    ARM_SBC,
    ARM_RSC,
    ARM_TST,
    ARM_TEQ,
    ARM_CMP,
    ARM_CMN,
    ARM_ORR,
    ARM_MOV,
    ARM_BIC,
    ARM_MVN,
    ARM_ORN,
};

/* target = first OPERATION second. A target of ARM_PC makes it a jump. */
bool ts_arm_compute(struct arm_decoder *decoder, enum arm_operation operation, unsigned target,
                    unsigned first, struct arm_operand second, bool sets_flags);

/* movw, or movt if `top`. */
void ts_arm_move_half(struct arm_decoder *decoder, unsigned target, uint32_t value, bool top);

/* target = addend + the low `size` bytes of source rotated by `rotation` bytes. An addend of ARM_PC
 * is none, and a size of 0 stands for the forms that extend two bytes at once. */
void ts_arm_extend(struct arm_decoder *decoder, unsigned target, unsigned addend, unsigned source,
                   unsigned rotation, unsigned size, bool is_signed);

/* ubfx and sbfx. */
bool ts_arm_extract(struct arm_decoder *decoder, unsigned target, unsigned source, unsigned low,
                    unsigned width, bool is_signed);

/* bfi, or bfc if the source is ARM_PC. */
bool ts_arm_insert(struct arm_decoder *decoder, unsigned target, unsigned source, unsigned low,
                   unsigned high);

enum arm_indexing { ARM_OFFSET, ARM_PRE_INDEXED, ARM_POST_INDEXED };

static inline enum arm_indexing arm_indexing(bool before, bool write_back)
{
    return !before ? ARM_POST_INDEXED : write_back ? ARM_PRE_INDEXED : ARM_OFFSET;
}

struct arm_access {
    unsigned data;   /* TS_NO_REGISTER for what is not a general register. */
    unsigned second; /* Of a pair of words. */
    unsigned base;
    struct arm_operand offset;
    enum arm_indexing indexing;
    unsigned size; /* 8 with a general register means a pair. */
    unsigned vector;
    bool load, is_signed;
};

bool ts_arm_access(struct arm_decoder *decoder, struct arm_access access);

/* ldrex, lda and stl have a `status` of TS_NO_REGISTER. strex may or may not store. */
bool ts_arm_exclusive(struct arm_decoder *decoder, struct arm_access access, unsigned status);

struct arm_multiple {
    unsigned base, list;
    bool load, increment, before, write_back;
};

bool ts_arm_multiple(struct arm_decoder *decoder, struct arm_multiple multiple);

/* b, bl and blx to the pc plus an offset. */
void ts_arm_branch(struct arm_decoder *decoder, int64_t offset, bool link, bool to_thumb);

/* bx and blx through a register. */
bool ts_arm_exchange(struct arm_decoder *decoder, unsigned source, bool link);

void ts_arm_set_condition(struct ts_instruction *out, unsigned code);

static inline void arm_spoil_flags(struct arm_decoder *decoder)
{
    decoder->out->spoiled_flags = 1;
}

/* For a change of processor mode, which has its own sp and lr. */
void ts_arm_change_bank(struct arm_decoder *decoder);

/* Whole instructions, for struct arm_form. */
bool ts_arm_refuse(struct arm_decoder *decoder);
bool ts_arm_trap(struct arm_decoder *decoder);
bool ts_arm_padding(struct arm_decoder *decoder);
bool ts_arm_system_call(struct arm_decoder *decoder);
bool ts_arm_flags_if_s(struct arm_decoder *decoder); /* S is bit 20. */

/* VFP, NEON and coprocessors, which both instruction sets encode alike. */
bool ts_arm_coprocessor(struct arm_decoder *decoder);
bool ts_arm_neon_compute(struct arm_decoder *decoder);
bool ts_arm_neon_access(struct arm_decoder *decoder);

bool ts_arm_decode_arm(const uint8_t *bytes, size_t size, struct ts_place place,
                       struct ts_instruction *out);
bool ts_arm_decode_thumb(const uint8_t *bytes, size_t size, struct ts_place place,
                         enum arm_profile profile, struct ts_instruction *out);
bool ts_arm_decode_wide_thumb(struct arm_decoder *decoder);
bool ts_arm_decode_wide_m_profile(struct arm_decoder *decoder);
bool ts_arm_decode_mve(struct arm_decoder *decoder);
