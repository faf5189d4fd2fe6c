/* The ARM instruction set (A32), through Armv8. */
#include "core/isa/arm.h"

enum { RM = ARM_AT_0, RS = ARM_AT_8, RD = ARM_AT_12, RN = ARM_AT_16 };

static struct arm_operand shifted_register(struct arm_decoder *decoder)
{
    return ts_arm_shifted(decoder, arm_register(decoder, 0), arm_field(decoder, 6, 5),
                          arm_field(decoder, 11, 7));
}

static bool compute(struct arm_decoder *decoder, struct arm_operand second)
{
    enum arm_operation operation = arm_field(decoder, 24, 21);
    unsigned target = arm_register(decoder, 12), first = arm_register(decoder, 16);
    bool sets_flags = arm_bit(decoder, 20);
    if (operation >= ARM_TST && operation <= ARM_CMN && (!sets_flags || target))
        return false;
    if ((operation == ARM_MOV || operation == ARM_MVN) && first)
        return false;
    return ts_arm_compute(decoder, operation, target, first, second, sets_flags);
}

static bool compute_immediate(struct arm_decoder *decoder)
{
    return compute(decoder, arm_immediate(arm_rotate_right(arm_field(decoder, 7, 0),
                                                           2 * arm_field(decoder, 11, 8))));
}

static bool compute_register(struct arm_decoder *decoder)
{
    /* Linkers fill gaps with zeroes: andeq r0, r0, r0. */
    if (!decoder->word)
        return ts_arm_padding(decoder);
    return compute(decoder, shifted_register(decoder));
}

static bool compute_register_shifted(struct arm_decoder *decoder)
{
    return compute(decoder, ts_arm_opaque(decoder));
}

static bool move_half(struct arm_decoder *decoder)
{
    ts_arm_move_half(decoder, arm_register(decoder, 12),
                     arm_field(decoder, 19, 16) << 12 | arm_field(decoder, 11, 0),
                     arm_bit(decoder, 22));
    return true;
}

static bool write_status(struct arm_decoder *decoder)
{
    bool saved_status = arm_bit(decoder, 22);
    if (!saved_status && arm_bit(decoder, 19))
        arm_spoil_flags(decoder);
    if (!saved_status && arm_bit(decoder, 16))
        ts_arm_change_bank(decoder);
    return arm_field(decoder, 19, 16) != 0;
}

static bool change_state(struct arm_decoder *decoder)
{
    if (arm_bit(decoder, 17))
        ts_arm_change_bank(decoder);
    return true;
}

static bool exchange(struct arm_decoder *decoder)
{
    return ts_arm_exchange(decoder, arm_register(decoder, 0), arm_bit(decoder, 5));
}

static int64_t branch_offset(const struct arm_decoder *decoder)
{
    return ts_sign_extend(decoder->word, 24) * 4;
}

static bool branch(struct arm_decoder *decoder)
{
    ts_arm_branch(decoder, branch_offset(decoder), arm_bit(decoder, 24), false);
    return true;
}

static bool call_thumb(struct arm_decoder *decoder)
{
    ts_arm_branch(decoder, branch_offset(decoder) + (arm_bit(decoder, 24) ? 2 : 0), true, true);
    return true;
}

/* The fields that single loads and stores have in common. */
static struct arm_access access_at(const struct arm_decoder *decoder, struct arm_operand offset,
                                   unsigned size)
{
    return (struct arm_access){.data = arm_register(decoder, 12),
                               .second = arm_register(decoder, 12) + 1,
                               .base = arm_register(decoder, 16),
                               .offset = arm_signed(offset, arm_bit(decoder, 23)),
                               .indexing = arm_indexing(arm_bit(decoder, 24), arm_bit(decoder, 21)),
                               .size = size,
                               .load = arm_bit(decoder, 20)};
}

static bool access_word_or_byte(struct arm_decoder *decoder)
{
    struct arm_operand offset =
        arm_bit(decoder, 25) ? shifted_register(decoder) : arm_immediate(arm_field(decoder, 11, 0));
    return ts_arm_access(decoder, access_at(decoder, offset, arm_bit(decoder, 22) ? 1 : 4));
}

/* ldrh, strh, ldrsb, ldrsh, ldrd and strd. */
static bool access_other(struct arm_decoder *decoder)
{
    unsigned high = arm_field(decoder, 11, 8), low = arm_field(decoder, 3, 0);
    bool immediate = arm_bit(decoder, 22);
    struct arm_access access =
        access_at(decoder, immediate ? arm_immediate(high << 4 | low) : arm_plain(low),
                  arm_bit(decoder, 5) ? 2 : 1);
    if (!immediate && high)
        return false;
    if (arm_bit(decoder, 6) && access.load) {
        access.is_signed = true;
    } else if (arm_bit(decoder, 6)) {
        access.size = 8;
        access.load = !arm_bit(decoder, 5);
        if (access.data % 2 || (!arm_bit(decoder, 24) && arm_bit(decoder, 21)))
            return false;
    }
    return ts_arm_access(decoder, access);
}

/* ldrex, strex, and Armv8's lda, stl, ldaex and stlex. */
static bool access_ordered(struct arm_decoder *decoder)
{
    static const uint8_t sizes[] = {4, 8, 1, 2};
    bool load = arm_bit(decoder, 20), exclusive = arm_bit(decoder, 9);
    unsigned data = arm_register(decoder, load ? 12 : 0),
             other = arm_register(decoder, load ? 0 : 12);
    struct arm_access access = {.data = data,
                                .second = data + 1,
                                .base = arm_register(decoder, 16),
                                .offset = arm_immediate(0),
                                .size = sizes[arm_field(decoder, 22, 21)],
                                .load = load};
    bool has_status = exclusive && !load;
    if ((!has_status && other != ARM_PC) || (!exclusive && arm_bit(decoder, 8)) ||
        (access.size == 8 && (!exclusive || data % 2)))
        return false;
    return ts_arm_exclusive(decoder, access, has_status ? other : TS_NO_REGISTER);
}

static bool swap(struct arm_decoder *decoder)
{
    ts_emit_sized(decoder->out, TS_OP_STORE, arm_register(decoder, 0), arm_register(decoder, 16), 0,
                  arm_bit(decoder, 22) ? 1 : 4);
    return true;
}

static bool access_multiple(struct arm_decoder *decoder)
{
    return ts_arm_multiple(decoder, (struct arm_multiple){.base = arm_register(decoder, 16),
                                                          .list = arm_field(decoder, 15, 0),
                                                          .load = arm_bit(decoder, 20),
                                                          .write_back = arm_bit(decoder, 21),
                                                          .increment = arm_bit(decoder, 23),
                                                          .before = arm_bit(decoder, 24)});
}

static bool extend(struct arm_decoder *decoder)
{
    unsigned kind = arm_field(decoder, 21, 20);
    ts_arm_extend(decoder, arm_register(decoder, 12), arm_register(decoder, 16),
                  arm_register(decoder, 0), arm_field(decoder, 11, 10), kind ? kind - 1 : 0,
                  !arm_bit(decoder, 22));
    return kind != 1;
}

static bool extract(struct arm_decoder *decoder)
{
    return ts_arm_extract(decoder, arm_register(decoder, 12), arm_register(decoder, 0),
                          arm_field(decoder, 11, 7), arm_field(decoder, 20, 16) + 1,
                          !arm_bit(decoder, 22));
}

static bool insert(struct arm_decoder *decoder)
{
    return ts_arm_insert(decoder, arm_register(decoder, 12), arm_register(decoder, 0),
                         arm_field(decoder, 11, 7), arm_field(decoder, 20, 16));
}

static bool parallel_arithmetic(struct arm_decoder *decoder)
{
    unsigned operation = arm_field(decoder, 7, 5);
    return arm_field(decoder, 21, 20) && operation != 5 && operation != 6;
}

/* clang-format off */
static const struct arm_form register_forms[] = {
    {0xffffffff, 0xe1a00000, ts_arm_padding, 0, 0},                       /* mov r0, r0 */
    {0x0fffffd0, 0x012fff10, exchange, 0, 0},                             /* bx, blx */
    {0x0fbf0fff, 0x010f0000, NULL, 0, RD},                                /* mrs */
    {0x0fb0fff0, 0x0120f000, write_status, RM, 0},                        /* msr */
    {0x0fff0ff0, 0x016f0f10, NULL, RM, RD},                               /* clz */
    {0x0f900ff0, 0x01000050, NULL, RM | RN, RD},                          /* qadd, qsub */
    {0xff900df0, 0xe1000040, NULL, RM | RN, RD},                          /* crc32 */
    {0xfff000f0, 0xe1200070, ts_arm_trap, 0, 0},                          /* bkpt */
    {0x0fd00090, 0x01000080, NULL, RM | RS | RD, RN},                     /* smlabb, smlawb */
    {0x0ff00090, 0x01400080, NULL, RM | RS, RD | RN},                     /* smlalbb */
    {0x0ff0f090, 0x01600080, NULL, RM | RS, RN},                          /* smulbb */
    {0x0e000010, 0x00000000, compute_register, 0, 0},
    {0x0e000090, 0x00000010, compute_register_shifted, RM | RS | RD | RN, 0},
    {0x0fe0f0f0, 0x00000090, ts_arm_flags_if_s, RM | RS, RN},             /* mul */
    {0x0fe000f0, 0x00200090, ts_arm_flags_if_s, RM | RS | RD, RN},        /* mla */
    {0x0ff000f0, 0x00400090, NULL, RM | RS, RD | RN},                     /* umaal */
    {0x0ff000f0, 0x00600090, NULL, RM | RS | RD, RN},                     /* mls */
    {0x0f8000f0, 0x00800090, ts_arm_flags_if_s, RM | RS, RD | RN},        /* umull, smlal */
    {0x0fb00ff0, 0x01000090, swap, RM | RN, RD},
    {0x0f800cf0, 0x01800c90, access_ordered, 0, 0},
    {0x0e0000f0, 0x00000090, ts_arm_refuse, 0, 0},
    {0x0e000090, 0x00000090, access_other, 0, 0},
};

static const struct arm_form immediate_forms[] = {
    {0x0fb00000, 0x03000000, move_half, RD, 0},
    {0xffffffff, 0xe320f000, ts_arm_padding, 0, 0},                       /* nop */
    {0x0fffff00, 0x0320f000, NULL, 0, 0},                                 /* yield, wfi, csdb */
    {0x0fb0f000, 0x0320f000, write_status, 0, 0},                         /* msr */
    {0x0e000000, 0x02000000, compute_immediate, 0, 0},
};

static const struct arm_form access_and_media_forms[] = {
    {0x0e000000, 0x04000000, access_word_or_byte, 0, 0},
    {0x0e000010, 0x06000000, access_word_or_byte, 0, 0},
    {0x0f800f10, 0x06000f10, parallel_arithmetic, RM | RN, RD},           /* uadd8, shsub16 */
    {0x0f8003f0, 0x06800070, extend, RM | RD, 0},                         /* uxtb, sxtah */
    {0x0ff00030, 0x06800010, NULL, RM | RN, RD},                          /* pkhbt */
    {0x0ff00ff0, 0x06800fb0, NULL, RM | RN, RD},                          /* sel */
    {0x0fa00030, 0x06a00010, NULL, RM, RD},                               /* ssat, usat */
    {0x0fb00ff0, 0x06a00f30, NULL, RM, RD},                               /* ssat16, usat16 */
    {0x0fbf0f70, 0x06bf0f30, NULL, RM, RD},                               /* rev, rbit */
    {0x0ff00090, 0x07000010, NULL, RM | RS, RN},                          /* smlad, smusd */
    {0x0fd0f0f0, 0x0710f010, NULL, RM | RS, RN},                          /* sdiv, udiv */
    {0x0ff00090, 0x07400010, NULL, RM | RS, RD | RN},                     /* smlald */
    {0x0ff000d0, 0x07500010, NULL, RM | RS, RN},                          /* smmla, smmul */
    {0x0ff000d0, 0x075000d0, NULL, RM | RS | RD, RN},                     /* smmls */
    {0x0ff000f0, 0x07800010, NULL, RM | RS, RN},                          /* usad8 */
    {0x0fa00070, 0x07a00050, extract, RM | RD, 0},                        /* sbfx, ubfx */
    {0x0fe00070, 0x07c00010, insert, RD, 0},                              /* bfi, bfc */
    {0xfff000f0, 0xe7f000f0, ts_arm_trap, 0, 0},                          /* udf */
};

static const struct arm_form remaining_forms[] = {
    {0x0e000000, 0x0a000000, branch, 0, 0},
    {0x0e400000, 0x08000000, access_multiple, 0, 0},
    {0x0fffffff, 0x0f000000, ts_arm_system_call, 0, 0},                   /* svc 0 */
    {0xff000000, 0xef000000, ts_arm_system_call, 0, 0},
    {0x0fffffff, 0x0f123456, ts_arm_system_call, 0, 0},                   /* semihosting */
    {0x0c000000, 0x0c000000, ts_arm_coprocessor, 0, 0},
};

static const struct arm_form unconditional_forms[] = {
    {0xfe000000, 0xf2000000, ts_arm_neon_compute, 0, 0},
    {0xff100000, 0xf4000000, ts_arm_neon_access, 0, 0},
    {0xfe000000, 0xfa000000, call_thumb, 0, 0},                           /* blx */
    {0xfe30f000, 0xf410f000, NULL, 0, 0},                                 /* pld, pli */
    {0xfe30f010, 0xf610f000, NULL, RM, 0},                                /* pld, pli */
    {0xffffffff, 0xf57ff01f, NULL, 0, 0},                                 /* clrex */
    {0xffffffc0, 0xf57ff040, NULL, 0, 0},                                 /* dsb, dmb, isb, sb */
    {0xfff1fe20, 0xf1000000, change_state, 0, 0},                         /* cps */
    {0xfffffdff, 0xf1010000, NULL, 0, 0},                                 /* setend */
    {0xfc000000, 0xfc000000, ts_arm_coprocessor, 0, 0},
};
/* clang-format on */

static bool decode_word(struct arm_decoder *decoder)
{
    if (arm_field(decoder, 31, 28) == ARM_CONDITION_NONE)
        return ts_arm_match(decoder, unconditional_forms, TS_COUNT(unconditional_forms));
    if (arm_bit(decoder, 27))
        return ts_arm_match(decoder, remaining_forms, TS_COUNT(remaining_forms));
    if (arm_bit(decoder, 26))
        return ts_arm_match(decoder, access_and_media_forms, TS_COUNT(access_and_media_forms));
    if (arm_bit(decoder, 25))
        return ts_arm_match(decoder, immediate_forms, TS_COUNT(immediate_forms));
    return ts_arm_match(decoder, register_forms, TS_COUNT(register_forms));
}

bool ts_arm_decode_arm(const uint8_t *bytes, size_t size, struct ts_place place,
                       struct ts_instruction *out)
{
    if (size < 4 || place.address % 4)
        return false;
    struct arm_decoder decoder = {
        .out = out, .word = (uint32_t)ts_load(bytes, 4, false), .pc = (uint32_t)place.address + 8};
    ts_emit_begin(out, 4);
    if (!decode_word(&decoder))
        return false;
    ts_arm_set_condition(out, arm_field(&decoder, 31, 28));
    return true;
}
