/* What Armv6-M to Armv8.1-M add to 32-bit Thumb or mean otherwise: the stack pointers, TrustZone,
 * low-overhead loops, conditional selects, long shifts, PACBTI and the custom coprocessors. */
#include "core/isa/arm.h"

enum { RM = ARM_AT_0, RD = ARM_AT_8, RT = ARM_AT_12, RN = ARM_AT_16 };

/* SYSm of mrs and msr. The other security state's have bit 7 set. */
enum { LAST_STATUS = 7, MSP, PSP, CONTROL = 20 };

/* Code that runs on the process stack does not write psp, so that leaves sp alone. */
static bool write_special(struct arm_decoder *decoder)
{
    unsigned special = arm_field(decoder, 7, 0);
    if (special <= LAST_STATUS)
        arm_spoil_flags(decoder);
    else if (special == PSP)
        ts_emit_move(decoder->out, ARM_PSP, arm_register(decoder, 16));
    else if (special == MSP || special == CONTROL)
        ts_emit_unknown(decoder->out, ARM_SP);
    return true;
}

static bool read_process_stack(struct arm_decoder *decoder)
{
    ts_emit_move(decoder->out, arm_register(decoder, 8), ARM_PSP);
    return true;
}

/* tst lr, #16, with which handlers ask about EXC_RETURN. The bits are left in TS_TEMP1. */
static bool test_bits(struct arm_decoder *decoder)
{
    ts_emit(decoder->out, TS_OP_AND, TS_TEMP1, arm_register(decoder, 16), TS_NO_REGISTER, 0,
            arm_field(decoder, 7, 0));
    arm_spoil_flags(decoder);
    return true;
}

static bool landing(struct arm_decoder *decoder)
{
    decoder->out->flags |= TS_LANDING;
    return true;
}

/* pac and pacbti leave the return address's signature in ip. */
static bool sign_return_address(struct arm_decoder *decoder)
{
    ts_emit_unknown(decoder->out, ARM_IP);
    return arm_bit(decoder, 4) || landing(decoder);
}

static bool authenticate_and_exchange(struct arm_decoder *decoder)
{
    return ts_arm_exchange(decoder, arm_register(decoder, 16), false);
}

static bool clear_multiple(struct arm_decoder *decoder)
{
    enum { APSR = 15 };
    TS_EACH_BIT (reg, arm_field(decoder, ARM_LR, 0))
        ts_emit_constant(decoder->out, (unsigned)reg, 0);
    if (arm_bit(decoder, APSR))
        arm_spoil_flags(decoder);
    return arm_field(decoder, APSR, 0) && !arm_bit(decoder, ARM_SP);
}

/* vlstm, which may fill its 136 bytes later. */
static bool store_lazily(struct arm_decoder *decoder)
{
    ts_emit_sized(decoder->out, TS_OP_STORE, TS_NO_REGISTER, arm_register(decoder, 16), 0, 136);
    return true;
}

static int32_t loop_distance(const struct arm_decoder *decoder)
{
    return (int32_t)(arm_field(decoder, 10, 1) << 2 | arm_field(decoder, 11, 11) << 1);
}

/* dls and dlstp: lr counts what is left. */
static bool start_loop(struct arm_decoder *decoder)
{
    ts_emit_move(decoder->out, ARM_LR, arm_register(decoder, 16));
    return arm_register(decoder, 16) != ARM_SP;
}

/* wls and wlstp, which write lr only if they do not branch. */
static bool start_or_skip_loop(struct arm_decoder *decoder)
{
    struct ts_instruction *out = decoder->out;
    ts_emit_sized(out, TS_OP_COMPARE, TS_OWN_FLAGS, arm_register(decoder, 16), 0, 4);
    ts_emit_unknown(out, ARM_LR);
    ts_arm_branch(decoder, loop_distance(decoder), false, true);
    out->condition = TS_EQUAL;
    out->flag_set = TS_OWN_FLAGS;
    return !decoder->in_block && arm_register(decoder, 16) != ARM_SP;
}

/* le and letp. The form with no counter loops for ever. */
static bool end_loop(struct arm_decoder *decoder)
{
    ts_arm_branch(decoder, -loop_distance(decoder), false, true);
    if (!arm_bit(decoder, 21)) {
        ts_emit_unknown(decoder->out, ARM_LR);
        decoder->out->condition = TS_OPAQUE;
    }
    return !decoder->in_block && arm_field(decoder, 21, 20) != 3;
}

/* lsll, asrl, uqshl and their like, on one register or on an even and an odd one. */
static bool shift_long(struct arm_decoder *decoder)
{
    unsigned low = arm_register(decoder, 16), high = arm_register(decoder, 8);
    bool is_pair = high != ARM_PC;
    ts_emit_unknown(decoder->out, is_pair ? low & ~1u : low);
    if (is_pair)
        ts_emit_unknown(decoder->out, high);
    return is_pair ? high != ARM_SP : low != ARM_SP && low != ARM_PC;
}

/* The coprocessor decides how many words move. */
static bool access_custom(struct arm_decoder *decoder)
{
    bool before = arm_bit(decoder, 24), advances = arm_bit(decoder, 21);
    uint32_t offset = before || advances ? arm_field(decoder, 7, 0) * 4 : 0;
    return ts_arm_access(
        decoder,
        (struct arm_access){.data = TS_NO_REGISTER,
                            .base = arm_register(decoder, 16),
                            .offset = arm_signed(arm_immediate(offset), arm_bit(decoder, 23)),
                            .indexing = advances ? arm_indexing(before, true) : ARM_OFFSET,
                            .load = arm_bit(decoder, 20)});
}

/* clang-format off */
static const struct arm_form forms_e8[] = {
    {0xffffffff, 0xe97fe97f, landing, 0, 0},                    /* sg */
    {0xffff0000, 0xe89f0000, clear_multiple, 0, 0},             /* clrm */
    {0xfff0c000, 0xea508000, NULL, 0, RD},                      /* csel, csinc, csinv, csneg */
    {0xfff0810d, 0xea50010d, shift_long, 0, 0},
    {0xffbf0e00, 0xec9f0a00, NULL, 0, 0},                       /* vscclrm */
    {0xfff0ff7f, 0xec200a00, store_lazily, RN, 0},
    {0xfff0ff7f, 0xec300a00, NULL, RN, 0},                      /* vlldm */
    {0, 0, ts_arm_decode_wide_thumb, 0, 0},
};

static const struct arm_form forms_f0[] = {
    {0xf800d000, 0xf000d000, ts_arm_decode_wide_thumb, 0, 0},   /* bl, which is the commonest */
    {0xffffffff, 0xf00fe001, NULL, 0, 0},                       /* lctp */
    {0xffcff001, 0xf00fc001, end_loop, 0, 0},
    {0xfff0ffff, 0xf040e001, start_loop, RN, 0},                /* dls */
    {0xffc0ffff, 0xf000e001, start_loop, RN, 0},                /* dlstp */
    {0xfff0f001, 0xf040c001, start_or_skip_loop, RN, 0},        /* wls */
    {0xffc0f001, 0xf000c001, start_or_skip_loop, RN, 0},        /* wlstp */
    {0xffc0ffff, 0xf000e801, NULL, RN, 0},                      /* vctp */
    {0xff80d001, 0xf000c001, ts_arm_refuse, 0, 0},
    {0xf800d001, 0xf000c001, NULL, 0, 0},                       /* bf: the real branch follows */
    {0xf800d001, 0xf000c000, ts_arm_refuse, 0, 0},              /* blx to ARM code */
    {0xfff0ff00, 0xf0100f00, test_bits, RN, 0},
    {0xfff0f300, 0xf3808000, write_special, RN, 0},             /* msr */
    {0xfffff0ff, 0xf3ef8000 | PSP, read_process_stack, RD, 0},
    {0xffffffef, 0xf3af800d, sign_return_address, 0, 0},
    {0xffffffff, 0xf3af800f, landing, 0, 0},                    /* bti */
    {0xff100000, 0xf9000000, ts_arm_refuse, 0, 0},              /* NEON's loads and stores */
    {0xfff00ff0, 0xfb500f00, NULL, 0, 0},                       /* autg */
    {0xfff00ff0, 0xfb500f10, authenticate_and_exchange, RN, 0}, /* bxaut */
    {0, 0, ts_arm_decode_wide_thumb, 0, 0},
};

/* Coprocessors 0 to 7, as the RP2350 has them. */
static const struct arm_form custom_forms[] = {
    {0x0ff00000, 0x0c400000, NULL, RT | RN, 0},                 /* mcrr */
    {0x0ff00000, 0x0c500000, NULL, 0, RT | RN},                 /* mrrc */
    {0x0fa00000, 0x0c000000, ts_arm_refuse, 0, 0},
    {0x0e000000, 0x0c000000, access_custom, RN, 0},             /* ldc, stc */
    {0x0f000010, 0x0e000000, NULL, 0, 0},                       /* cdp */
    {0x0f100010, 0x0e000010, NULL, RT, 0},                      /* mcr */
    {0x0f10f010, 0x0e10f010, ts_arm_flags_if_s, 0, 0},          /* mrc to APSR_nzcv */
    {0x0f100010, 0x0e100010, NULL, 0, RT},                      /* mrc */
};
/* clang-format on */

bool ts_arm_decode_wide_m_profile(struct arm_decoder *decoder)
{
    enum { FIRST_STANDARD = 8, FIRST_OF_MVE = 14 };
    if (arm_field(decoder, 27, 26) == 3 && arm_field(decoder, 25, 24) != 3) {
        unsigned coprocessor = arm_field(decoder, 11, 8);
        if (coprocessor < FIRST_STANDARD)
            return ts_arm_match(decoder, custom_forms, TS_COUNT(custom_forms));
        if (coprocessor >= FIRST_OF_MVE)
            return ts_arm_decode_mve(decoder);
    }
    return arm_bit(decoder, 28) ? ts_arm_match(decoder, forms_f0, TS_COUNT(forms_f0))
                                : ts_arm_match(decoder, forms_e8, TS_COUNT(forms_e8));
}
