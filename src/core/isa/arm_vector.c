/* VFP, NEON and the system coprocessors. Vector registers are numbered as d0 to d31. */
#include "core/isa/arm.h"

enum { RT = ARM_AT_12, RN = ARM_AT_16, DOUBLE = 8 };
enum { COPROCESSOR_HALF = 9, COPROCESSOR_SINGLE, COPROCESSOR_DOUBLE };

static unsigned first_double(const struct arm_decoder *decoder)
{
    return (unsigned)arm_bit(decoder, 22) << 4 | arm_field(decoder, 15, 12);
}

static struct arm_access vfp_access(const struct arm_decoder *decoder, unsigned size)
{
    bool is_double = arm_field(decoder, 11, 8) == COPROCESSOR_DOUBLE;
    return (struct arm_access){
        .data = TS_NO_REGISTER,
        .base = arm_register(decoder, 16),
        .size = size,
        .vector = 1 + (is_double ? first_double(decoder) : arm_field(decoder, 15, 12)),
        .load = arm_bit(decoder, 20)};
}

/* vldr and vstr. */
static bool access_one(struct arm_decoder *decoder)
{
    unsigned coprocessor = arm_field(decoder, 11, 8);
    if (coprocessor < COPROCESSOR_HALF)
        return false;
    struct arm_access access = vfp_access(decoder, 2u << (coprocessor - COPROCESSOR_HALF));
    uint32_t offset = arm_field(decoder, 7, 0) * (coprocessor == COPROCESSOR_HALF ? 2 : 4);
    access.offset = arm_signed(arm_immediate(offset), arm_bit(decoder, 23));
    return ts_arm_access(decoder, access);
}

/* vldm, vstm, vpush and vpop. An odd count of words for doubles is fldmx, with a word of padding.
 */
static bool access_many(struct arm_decoder *decoder)
{
    bool before = arm_bit(decoder, 24), increment = arm_bit(decoder, 23);
    unsigned words = arm_field(decoder, 7, 0);
    bool is_double = arm_bit(decoder, 8);
    unsigned count = is_double ? words / 2 : words;
    unsigned first =
        is_double ? first_double(decoder) : arm_field(decoder, 15, 12) << 1 | arm_bit(decoder, 22);
    if (before == increment || !count || first + count > 32 || (is_double && count > 16))
        return false;
    struct arm_access access = vfp_access(decoder, words * 4);
    access.offset = arm_immediate(0);
    if (arm_bit(decoder, 21)) {
        access.indexing = before ? ARM_PRE_INDEXED : ARM_POST_INDEXED;
        access.offset = arm_signed(arm_immediate(words * 4), increment);
    }
    return ts_arm_access(decoder, access);
}

/* Wireless MMX registers, which setjmp and the exception unwinder save where they exist. */
static bool access_wireless(struct arm_decoder *decoder)
{
    return ts_arm_access(decoder,
                         (struct arm_access){.data = TS_NO_REGISTER,
                                             .base = arm_register(decoder, 16),
                                             .offset = arm_immediate(arm_field(decoder, 7, 0) * 4),
                                             .indexing = ARM_POST_INDEXED,
                                             .size = arm_bit(decoder, 22) ? DOUBLE : 4,
                                             .load = arm_bit(decoder, 20)});
}

static bool read_flags(struct arm_decoder *decoder)
{
    arm_spoil_flags(decoder);
    return true;
}

/* clang-format off */
static const struct arm_form conditional_forms[] = {
    {0x0f000e10, 0x0e000a00, NULL, 0, 0},           /* vadd, vcmp, vcvt */
    {0x0f000f10, 0x0e000900, NULL, 0, 0},           /* The same on half precision */
    {0x0f200c00, 0x0d000800, access_one, 0, 0},
    {0x0ff00ed0, 0x0c400a10, NULL, RT | RN, 0},     /* vmov d0, r0, r1 */
    {0x0ff00ed0, 0x0c500a10, NULL, 0, RT | RN},     /* vmov r0, r1, d0 */
    {0x0e000e00, 0x0c000a00, access_many, RN, 0},
    {0x0fffffff, 0x0ef1fa10, read_flags, 0, 0},     /* vmrs APSR_nzcv, fpscr */
    {0x0ff00fff, 0x0ef00a10, NULL, 0, RT},          /* vmrs */
    {0x0ff00fff, 0x0ee00a10, NULL, RT, 0},          /* vmsr */
    {0x0ff00c7f, 0x0e000810, NULL, RT, 0},          /* vmov s0, r0 */
    {0x0ff00c7f, 0x0e100810, NULL, 0, RT},          /* vmov r0, s0 */
    {0x0f100f1f, 0x0e000b10, NULL, RT, 0},          /* vmov d0[1], r0 and vdup */
    {0x0f100f1f, 0x0e100b10, NULL, 0, RT},          /* vmov r0, d0[1] */
    {0x0f100e10, 0x0e000e10, NULL, RT, 0},          /* mcr p14 and p15 */
    {0x0f10fe10, 0x0e10fe10, read_flags, 0, 0},     /* mrc to APSR_nzcv */
    {0x0f100e10, 0x0e100e10, NULL, 0, RT},          /* mrc */
    {0x0ff00e00, 0x0c400e00, NULL, RT | RN, 0},     /* mcrr */
    {0x0ff00e00, 0x0c500e00, NULL, 0, RT | RN},     /* mrrc */
    {0xffe00fff, 0xece00102, access_wireless, 0, 0},
};

static const struct arm_form unconditional_forms[] = {
    {0xff000c10, 0xfe000800, NULL, 0, 0},           /* vsel, vmaxnm, vrinta, vcmla by element */
    {0xff000f10, 0xfe000810, NULL, 0, 0},           /* vfmal by element */
    {0xff000f00, 0xfe000d00, NULL, 0, 0},           /* vsdot by element */
    {0xfe000f00, 0xfc000800, NULL, 0, 0},           /* vcmla, vcadd, vfmal */
    {0xfe000e00, 0xfc000c00, NULL, 0, 0},           /* vsdot, vsmmla */
    {0xffe00fff, 0xfca00101, access_wireless, 0, 0},
};
/* clang-format on */

bool ts_arm_coprocessor(struct arm_decoder *decoder)
{
    if (arm_field(decoder, 31, 28) == ARM_CONDITION_NONE)
        return ts_arm_match(decoder, unconditional_forms, TS_COUNT(unconditional_forms));
    return ts_arm_match(decoder, conditional_forms, TS_COUNT(conditional_forms));
}

/* The lowest bit of each register field, which is clear where the field names a quad register. */
enum { ODD_M = 1, ODD_D = 1 << 12, ODD_N = 1 << 16 };

static bool quads_are_even(const struct arm_decoder *decoder, uint32_t fields)
{
    return !arm_bit(decoder, 6) || !(decoder->word & fields);
}

static bool is_neon_shift(const struct arm_decoder *decoder)
{
    enum { NARROW = 8, NARROW_ROUNDING, LENGTHEN, UNALLOCATED };
    unsigned operation = arm_field(decoder, 11, 8);
    if (operation >= NARROW && (arm_bit(decoder, 7) || operation == UNALLOCATED))
        return false;
    if (operation == NARROW || operation == NARROW_ROUNDING)
        return !(decoder->word & ODD_M);
    if (operation == LENGTHEN)
        return !arm_bit(decoder, 6) && !(decoder->word & ODD_D);
    return quads_are_even(decoder, ODD_D | ODD_M);
}

/* None of these touches a general register or the flags, so all that matters is which exist. */
bool ts_arm_neon_compute(struct arm_decoder *decoder)
{
    if (!arm_bit(decoder, 23))
        return quads_are_even(decoder, ODD_D | ODD_N | ODD_M);
    if (arm_bit(decoder, 4)) {
        bool moves_immediate = !arm_field(decoder, 21, 19) && !arm_bit(decoder, 7);
        return moves_immediate ? quads_are_even(decoder, ODD_D) : is_neon_shift(decoder);
    }
    if (arm_field(decoder, 21, 20) != 3)
        return true;
    if (!arm_bit(decoder, decoder->thumb ? 28 : 24)) /* vext */
        return quads_are_even(decoder, ODD_D | ODD_N | ODD_M);
    /* Forms with two registers, vtbl, and vdup from a lane. */
    return arm_field(decoder, 11, 10) != 3 || !arm_field(decoder, 9, 7);
}

/* The bytes that vld1 to vld4 and vst1 to vst4 move, or 0 for what is not one. */
static unsigned neon_access_size(const struct arm_decoder *decoder)
{
    static const uint8_t registers_by_type[16] = {4, 4, 4, 4, 3, 3, 3, 1, 2, 2, 2};
    enum { ALL_LANES = 3 };
    if (!arm_bit(decoder, 23))
        return registers_by_type[arm_field(decoder, 11, 8)] * DOUBLE;
    unsigned elements = arm_field(decoder, 9, 8) + 1, width = arm_field(decoder, 11, 10);
    if (width != ALL_LANES)
        return elements << width;
    width = arm_field(decoder, 7, 6);
    if (!arm_bit(decoder, 21) || (width == 3 && elements != 4))
        return 0;
    return elements << (width == 3 ? 2 : width);
}

bool ts_arm_neon_access(struct arm_decoder *decoder)
{
    unsigned size = neon_access_size(decoder), step = arm_register(decoder, 0);
    struct arm_access access = {.data = TS_NO_REGISTER,
                                .base = arm_register(decoder, 16),
                                .offset = arm_immediate(0),
                                .size = size,
                                .vector = 1 + first_double(decoder),
                                .load = arm_bit(decoder, 21)};
    if (step != ARM_PC) {
        access.indexing = ARM_POST_INDEXED;
        access.offset = step == ARM_SP ? arm_immediate(size) : arm_plain(step);
    }
    return size && access.base != ARM_PC && ts_arm_access(decoder, access);
}
