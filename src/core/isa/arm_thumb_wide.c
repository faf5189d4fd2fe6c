/* Thumb's 32-bit encodings, but for those that only the M profile has. */
#include "core/isa/arm.h"

enum { RM = ARM_AT_0, RD = ARM_AT_8, RT = ARM_AT_12, RN = ARM_AT_16 };

/* The shift amount or bit position that is split over bits 14 to 12, and 7 and 6. */
static unsigned split_amount(const struct arm_decoder *decoder)
{
    return arm_field(decoder, 14, 12) << 2 | arm_field(decoder, 7, 6);
}

static uint32_t split_immediate(const struct arm_decoder *decoder)
{
    return arm_field(decoder, 26, 26) << 11 | arm_field(decoder, 14, 12) << 8 |
           arm_field(decoder, 7, 0);
}

static bool compute(struct arm_decoder *decoder, struct arm_operand second)
{
    /* Each as it is, with no first operand, and with no target. 0 marks a gap in the last two. */
    static const struct {
        bool exists;
        uint8_t plain, move, test;
    } operations[16] = {
        [0] = {true, ARM_AND, 0, ARM_TST},  [1] = {true, ARM_BIC, 0, 0},
        [2] = {true, ARM_ORR, ARM_MOV, 0},  [3] = {true, ARM_ORN, ARM_MVN, 0},
        [4] = {true, ARM_EOR, 0, ARM_TEQ},  [8] = {true, ARM_ADD, 0, ARM_CMN},
        [10] = {true, ARM_ADC, 0, 0},       [11] = {true, ARM_SBC, 0, 0},
        [13] = {true, ARM_SUB, 0, ARM_CMP}, [14] = {true, ARM_RSB, 0, 0},
    };
    unsigned index = arm_field(decoder, 24, 21), operation = operations[index].plain;
    unsigned target = arm_register(decoder, 8), first = arm_register(decoder, 16);
    bool sets_flags = arm_bit(decoder, 20);
    if (target == ARM_PC || first == ARM_PC) {
        operation = target == ARM_PC ? operations[index].test : operations[index].move;
        if (!operation || (target == ARM_PC && !sets_flags))
            return false;
    }
    return operations[index].exists &&
           ts_arm_compute(decoder, operation, target, first, second, sets_flags);
}

static bool compute_register(struct arm_decoder *decoder)
{
    return compute(decoder, ts_arm_shifted(decoder, arm_register(decoder, 0),
                                           arm_field(decoder, 5, 4), split_amount(decoder)));
}

static bool compute_immediate(struct arm_decoder *decoder)
{
    static const uint32_t repeats[] = {0x00000001, 0x00010001, 0x01000100, 0x01010101};
    uint32_t code = split_immediate(decoder), byte = ts_field(code, 7, 0);
    uint32_t value = code >> 8 < TS_COUNT(repeats) ? byte * repeats[code >> 8]
                                                   : arm_rotate_right(byte | 0x80, code >> 7);
    return (value || !code) && compute(decoder, arm_immediate(value));
}

/* addw, subw and adr. */
static bool add_wide(struct arm_decoder *decoder)
{
    decoder->pc &= ~3u;
    return ts_arm_compute(decoder, arm_bit(decoder, 23) ? ARM_SUB : ARM_ADD,
                          arm_register(decoder, 8), arm_register(decoder, 16),
                          arm_immediate(split_immediate(decoder)), false);
}

static bool move_half(struct arm_decoder *decoder)
{
    ts_arm_move_half(decoder, arm_register(decoder, 8),
                     arm_field(decoder, 19, 16) << 12 | split_immediate(decoder),
                     arm_bit(decoder, 23));
    return true;
}

static bool extract(struct arm_decoder *decoder)
{
    return ts_arm_extract(decoder, arm_register(decoder, 8), arm_register(decoder, 16),
                          split_amount(decoder), arm_field(decoder, 4, 0) + 1,
                          !arm_bit(decoder, 23));
}

static bool insert(struct arm_decoder *decoder)
{
    return ts_arm_insert(decoder, arm_register(decoder, 8), arm_register(decoder, 16),
                         split_amount(decoder), arm_field(decoder, 4, 0));
}

static bool extend(struct arm_decoder *decoder)
{
    static const uint8_t sizes[] = {2, 0, 1, 0};
    unsigned kind = arm_field(decoder, 22, 21);
    ts_arm_extend(decoder, arm_register(decoder, 8), arm_register(decoder, 16),
                  arm_register(decoder, 0), arm_field(decoder, 5, 4), sizes[kind],
                  !arm_bit(decoder, 20));
    return kind != 3;
}

static bool parallel_arithmetic(struct arm_decoder *decoder)
{
    return arm_field(decoder, 21, 20) != 3 && arm_field(decoder, 5, 4) != 3;
}

/* b.w, bl and blx. */
static bool branch(struct arm_decoder *decoder)
{
    uint32_t sign = arm_field(decoder, 26, 26);
    uint32_t offset = sign << 24 | (uint32_t)(arm_bit(decoder, 13) == sign) << 23 |
                      (uint32_t)(arm_bit(decoder, 11) == sign) << 22 |
                      arm_field(decoder, 25, 16) << 12 | arm_field(decoder, 10, 0) << 1;
    ts_arm_branch(decoder, ts_sign_extend(offset, 25), arm_bit(decoder, 14), arm_bit(decoder, 12));
    return true;
}

static bool branch_if(struct arm_decoder *decoder)
{
    unsigned condition = arm_field(decoder, 25, 22);
    uint32_t offset = arm_field(decoder, 26, 26) << 20 | arm_field(decoder, 11, 11) << 19 |
                      arm_field(decoder, 13, 13) << 18 | arm_field(decoder, 21, 16) << 12 |
                      arm_field(decoder, 10, 0) << 1;
    ts_arm_branch(decoder, ts_sign_extend(offset, 21), false, true);
    ts_arm_set_condition(decoder->out, condition);
    return condition < ARM_CONDITION_ALWAYS && !decoder->in_block;
}

/* tbb and tbh: the pc moves on by twice the table's entry. */
static bool table_branch(struct arm_decoder *decoder)
{
    struct ts_instruction *out = decoder->out;
    unsigned base = arm_register(decoder, 16);
    bool follows = base == ARM_PC;
    int32_t size = arm_bit(decoder, 4) ? 2 : 1;
    struct ts_op *load = ts_emit(out, TS_OP_LOAD, TS_TEMP0, follows ? TS_NO_REGISTER : base,
                                 arm_register(decoder, 0), size, follows ? decoder->pc : 0);
    load->size = (uint16_t)size;
    load->flags = follows ? TS_OP_PC_RELATIVE : 0;
    ts_emit(out, TS_OP_ADD, TS_TEMP0, TS_NO_REGISTER, TS_TEMP0, 2, decoder->pc)->flags =
        TS_OP_PC_RELATIVE;
    out->transfer = TS_TRANSFER_INDIRECT_JUMP;
    return true;
}

static bool write_special(struct arm_decoder *decoder)
{
    /* Firmware that does not say which profile it is for may still write the M profile's
     * registers that are, or choose, a stack pointer. */
    enum { MSP = 8, PSP = 9, CONTROL = 20, LAST_STATUS = 7 };
    unsigned special = arm_field(decoder, 7, 0);
    if (special == MSP || special == PSP || special == CONTROL)
        ts_emit_unknown(decoder->out, ARM_SP);
    if (special <= LAST_STATUS)
        arm_spoil_flags(decoder);
    if (!special && arm_bit(decoder, 8) && !arm_bit(decoder, 20))
        ts_arm_change_bank(decoder);
    return true;
}

static bool change_state(struct arm_decoder *decoder)
{
    if (arm_bit(decoder, 8))
        ts_arm_change_bank(decoder);
    return true;
}

/* pac and pacbti leave the return address's signature in ip. */
static bool sign_return_address(struct arm_decoder *decoder)
{
    ts_emit_unknown(decoder->out, ARM_IP);
    return true;
}

static struct arm_access access_at(const struct arm_decoder *decoder, struct arm_operand offset,
                                   unsigned size)
{
    return (struct arm_access){.data = arm_register(decoder, 12),
                               .second = arm_register(decoder, 8),
                               .base = arm_register(decoder, 16),
                               .offset = offset,
                               .size = size,
                               .load = arm_bit(decoder, 20)};
}

static bool take_single_offset(struct arm_decoder *decoder, struct arm_access *access)
{
    if (access->base == ARM_PC || arm_bit(decoder, 23)) {
        access->offset = arm_signed(arm_immediate(arm_field(decoder, 11, 0)), arm_bit(decoder, 23));
        return true;
    }
    if (arm_bit(decoder, 11)) {
        access->offset = arm_signed(arm_immediate(arm_field(decoder, 7, 0)), arm_bit(decoder, 9));
        access->indexing = arm_indexing(arm_bit(decoder, 10), arm_bit(decoder, 8));
        return arm_bit(decoder, 10) || arm_bit(decoder, 8);
    }
    access->offset =
        ts_arm_shifted(decoder, arm_register(decoder, 0), ARM_LSL, arm_field(decoder, 5, 4));
    return !arm_field(decoder, 10, 6);
}

static bool access_single(struct arm_decoder *decoder)
{
    struct arm_access access =
        access_at(decoder, arm_immediate(0), 1u << arm_field(decoder, 22, 21));
    access.is_signed = arm_bit(decoder, 24);
    if (access.size > (access.is_signed ? 2 : 4) || !take_single_offset(decoder, &access))
        return false;
    if (access.data == ARM_PC && !access.load)
        return false;
    if (access.data == ARM_PC && access.size < 4) /* pld, pldw and pli */
        return access.indexing == ARM_OFFSET;
    return ts_arm_access(decoder, access);
}

static bool access_pair(struct arm_decoder *decoder)
{
    struct arm_access access = access_at(
        decoder, arm_signed(arm_immediate(arm_field(decoder, 7, 0) * 4), arm_bit(decoder, 23)), 8);
    access.indexing = arm_indexing(arm_bit(decoder, 24), arm_bit(decoder, 21));
    return ts_arm_access(decoder, access);
}

static bool access_exclusive_word(struct arm_decoder *decoder)
{
    struct arm_access access = access_at(decoder, arm_immediate(arm_field(decoder, 7, 0) * 4), 4);
    return ts_arm_exclusive(decoder, access,
                            access.load ? TS_NO_REGISTER : arm_register(decoder, 8));
}

/* The other sizes of ldrex and strex, and Armv8's lda, stl, ldaex and stlex. */
static bool access_ordered(struct arm_decoder *decoder)
{
    struct arm_access access = access_at(decoder, arm_immediate(0), 1u << arm_field(decoder, 5, 4));
    bool exclusive = arm_bit(decoder, 6), has_status = exclusive && !access.load;
    unsigned status = arm_register(decoder, 0);
    if (!arm_bit(decoder, 7) && (!exclusive || access.size == 4))
        return false;
    if (access.size == 8 ? !exclusive : access.second != ARM_PC)
        return false;
    return (has_status || status == ARM_PC) &&
           ts_arm_exclusive(decoder, access, has_status ? status : TS_NO_REGISTER);
}

static bool access_multiple(struct arm_decoder *decoder)
{
    bool load = arm_bit(decoder, 20), increment = arm_bit(decoder, 23);
    if (increment == arm_bit(decoder, 24) || arm_bit(decoder, ARM_SP) ||
        (arm_bit(decoder, ARM_PC) && (!load || arm_bit(decoder, ARM_LR))))
        return false;
    return ts_arm_multiple(decoder, (struct arm_multiple){.base = arm_register(decoder, 16),
                                                          .list = arm_field(decoder, 15, 0),
                                                          .load = load,
                                                          .increment = increment,
                                                          .before = !increment,
                                                          .write_back = arm_bit(decoder, 21)});
}

/* clang-format off */
static const struct arm_form forms_e8[] = {
    {0xfe400000, 0xe8000000, access_multiple, 0, 0},
    {0xfff0ffe0, 0xe8d0f000, table_branch, RM, 0},
    {0xfff0f03f, 0xe840f000, NULL, RN, RD},                     /* tt */
    {0xfff00000, 0xe8400000, access_exclusive_word, 0, 0},      /* strex */
    {0xfff00f00, 0xe8500f00, access_exclusive_word, 0, 0},      /* ldrex */
    {0xffe00000, 0xe8c00000, access_ordered, 0, 0},
    {0xff600000, 0xe8400000, ts_arm_refuse, 0, 0},
    {0xfe400000, 0xe8400000, access_pair, 0, 0},
    {0xfff08010, 0xeac00000, NULL, RM | RN, RD},                /* pkhbt */
    {0xfe008000, 0xea000000, compute_register, RM, 0},
    {0xff000000, 0xef000000, ts_arm_neon_compute, 0, 0},
    {0xfc000000, 0xec000000, ts_arm_coprocessor, 0, 0},
};

static const struct arm_form forms_f0[] = {
    {0xf8009000, 0xf0009000, branch, 0, 0},                     /* b.w, bl */
    {0xf800d001, 0xf000c000, branch, 0, 0},                     /* blx */
    {0xfa008000, 0xf0000000, compute_immediate, 0, 0},
    {0xfbf08000, 0xf2000000, add_wide, RD, 0},
    {0xfbf08000, 0xf2a00000, add_wide, RD, 0},
    {0xfb708000, 0xf2400000, move_half, RD, 0},
    {0xff508020, 0xf3000000, NULL, RN, RD},                     /* ssat, usat */
    {0xff708020, 0xf3400000, extract, RD | RN, 0},              /* sbfx, ubfx */
    {0xfff08020, 0xf3600000, insert, RD, 0},                    /* bfi, bfc */
    {0xffffffff, 0xf3af8000, ts_arm_padding, 0, 0},             /* nop.w */
    {0xffffffef, 0xf3af800d, sign_return_address, 0, 0},
    {0xffffff00, 0xf3af8000, NULL, 0, 0},                       /* wfi.w, bti, aut */
    {0xfffff800, 0xf3af8000, change_state, 0, 0},               /* cps */
    {0xffffff80, 0xf3bf8f00, NULL, 0, 0},                       /* clrex, dsb, dmb, isb */
    {0xffe0f000, 0xf3808000, write_special, RN, 0},             /* msr */
    {0xffeff000, 0xf3ef8000, NULL, 0, RD},                      /* mrs */
    {0xfff0f000, 0xf7f0a000, ts_arm_trap, 0, 0},                /* udf.w */
    {0xf800d000, 0xf0008000, branch_if, 0, 0},
};

static const struct arm_form forms_f8[] = {
    {0xff100000, 0xf9000000, ts_arm_neon_access, 0, 0},
    {0xfe000000, 0xf8000000, access_single, 0, 0},
    {0xff80f0f0, 0xfa00f000, ts_arm_flags_if_s, RM | RN, RD},   /* lsl r0, r1, r2 */
    {0xff80f0c0, 0xfa00f080, extend, RM | RD, 0},               /* uxtb, sxtah */
    {0xff80f080, 0xfa80f000, parallel_arithmetic, RM | RN, RD}, /* uadd8, shsub16 */
    {0xffe0f0c0, 0xfa80f080, NULL, RM | RN, RD},                /* qadd, rev, rbit */
    {0xffe0f0f0, 0xfaa0f080, NULL, RM | RN, RD},                /* sel, clz */
    {0xffe0f0c0, 0xfac0f080, NULL, RM | RN, RD},                /* crc32 */
    {0xfff000c0, 0xfb100000, NULL, RM | RN, RD},                /* smlabb */
    {0xff8000e0, 0xfb000000, NULL, RM | RN, RD},                /* mul, mls, smlad, smmul */
    {0xffd0f0f0, 0xfb90f0f0, NULL, RM | RN, RD},                /* sdiv, udiv */
    {0xff9000f0, 0xfb800000, NULL, RM | RN, RD | RT},           /* umull, smlal */
    {0xfff000c0, 0xfbc00080, NULL, RM | RN, RD | RT},           /* smlalbb */
    {0xffe000e0, 0xfbc000c0, NULL, RM | RN, RD | RT},           /* smlald, smlsld */
    {0xfff000f0, 0xfbe00060, NULL, RM | RN, RD | RT},           /* umaal */
    {0xff000000, 0xff000000, ts_arm_neon_compute, 0, 0},
    {0xfc000000, 0xfc000000, ts_arm_coprocessor, 0, 0},
};
/* clang-format on */

bool ts_arm_decode_wide_thumb(struct arm_decoder *decoder)
{
    if (!arm_bit(decoder, 28))
        return ts_arm_match(decoder, forms_e8, TS_COUNT(forms_e8));
    if (!arm_bit(decoder, 27))
        return ts_arm_match(decoder, forms_f0, TS_COUNT(forms_f0));
    return ts_arm_match(decoder, forms_f8, TS_COUNT(forms_f8));
}
