/* The part of MVE that is encoded as coprocessors 14 and 15. The rest is encoded as NEON is. Vector
 * registers are numbered as d0 to d15. */
#include "core/isa/arm.h"

enum { RM = ARM_AT_0, RT = ARM_AT_12, RN = ARM_AT_16, QUAD = 16 };

/* A field of three bits that names an even register. */
static unsigned even_register(const struct arm_decoder *decoder, unsigned low)
{
    return arm_field(decoder, low + 2, low) << 1;
}

/* `unit` scales the offset. */
static bool access_at_offset(struct arm_decoder *decoder, unsigned base, unsigned size,
                             unsigned unit, unsigned vector)
{
    struct arm_operand offset = arm_immediate(arm_field(decoder, 6, 0) * unit);
    return base != ARM_PC &&
           ts_arm_access(decoder,
                         (struct arm_access){
                             .data = TS_NO_REGISTER,
                             .base = base,
                             .offset = arm_signed(offset, arm_bit(decoder, 23)),
                             .indexing = arm_indexing(arm_bit(decoder, 24), arm_bit(decoder, 21)),
                             .size = size,
                             .vector = vector,
                             .load = arm_bit(decoder, 20)});
}

/* vldrw and vstrw, and those of bytes and halfwords. */
static bool access_whole(struct arm_decoder *decoder)
{
    unsigned element = arm_field(decoder, 8, 7);
    return element != 3 && access_at_offset(decoder, arm_register(decoder, 16), QUAD, 1u << element,
                                            1 + even_register(decoder, 13));
}

/* vldrb.u16 and its like, whose elements are narrower in memory. */
static bool access_narrow(struct arm_decoder *decoder)
{
    unsigned in_memory = arm_field(decoder, 19, 19), in_register = arm_field(decoder, 8, 7);
    return in_register > in_memory && in_register != 3 &&
           access_at_offset(decoder, arm_field(decoder, 18, 16), QUAD >> (in_register - in_memory),
                            1u << in_memory, 0);
}

/* vstr FPCXTNS, [sp, #-4]! and the other system registers. */
static bool access_system(struct arm_decoder *decoder)
{
    return access_at_offset(decoder, arm_register(decoder, 16), 4, 4, 0);
}

static bool scatter_or_gather(struct arm_decoder *decoder)
{
    if (!arm_bit(decoder, 20))
        ts_emit_sized(decoder->out, TS_OP_STORE, TS_NO_REGISTER, arm_register(decoder, 16), 0, 0);
    return true;
}

/* vld2, vld4, vst2 and vst4. Each instruction moves a part of the whole. */
static bool access_interleaved(struct arm_decoder *decoder)
{
    unsigned size = arm_bit(decoder, 0) ? 4 * QUAD : 2 * QUAD;
    bool advances = arm_bit(decoder, 21);
    return ts_arm_access(decoder,
                         (struct arm_access){.data = TS_NO_REGISTER,
                                             .base = arm_register(decoder, 16),
                                             .offset = arm_immediate(advances ? size : 0),
                                             .indexing = advances ? ARM_POST_INDEXED : ARM_OFFSET,
                                             .size = size,
                                             .load = arm_bit(decoder, 20)});
}

/* vidup, vddup, viwdup and vdwdup. With a size of 3 it is a comparison. */
static bool count_along(struct arm_decoder *decoder)
{
    if (arm_field(decoder, 21, 20) != 3)
        ts_emit_unknown(decoder->out, even_register(decoder, 17));
    return true;
}

/* vaddv, vmladav and their long forms, which also have an odd register. */
static bool accumulate(struct arm_decoder *decoder)
{
    unsigned high = even_register(decoder, 20) + 1;
    ts_emit_unknown(decoder->out, even_register(decoder, 13));
    if (high != ARM_PC)
        ts_emit_unknown(decoder->out, high);
    return high != ARM_SP;
}

/* clang-format off */
static const struct arm_form forms[] = {
    {0xffb01fe0, 0xec000f00, NULL, 0, RM | RN},         /* vmov r0, r1, q0[2], q0[0] */
    {0xffb01fe0, 0xec100f00, NULL, RM | RN, 0},         /* vmov q0[2], q0[0], r0, r1 */
    {0xefa01000, 0xec800000, scatter_or_gather, RN, 0},
    {0xff80101e, 0xfc801000, access_interleaved, RN, 0},
    {0xff011080, 0xfd001000, NULL, 0, 0},               /* vldrw q0, [q1, #4] */
    {0xef200000, 0xec000000, ts_arm_refuse, 0, 0},
    {0xfe001180, 0xec000180, access_system, 0, 0},
    {0xfe001000, 0xec001000, access_whole, 0, 0},
    {0xee401000, 0xec000000, access_narrow, 0, 0},
    {0xff810f70, 0xee010f60, count_along, 0, 0},
    {0xffa01ff0, 0xeea00fc0, NULL, 0, RM},              /* vshlc */
    {0xefc10f51, 0xee800f01, NULL, 0, RT},              /* vabav */
    {0xeff00f51, 0xeee00f00, NULL, 0, RT},              /* vmaxv, vminnmv */
    {0xef800050, 0xee800000, accumulate, 0, 0},
    {0xef000010, 0xee000000, NULL, 0, 0},               /* All that write only vectors and VPR */
};
/* clang-format on */

bool ts_arm_decode_mve(struct arm_decoder *decoder)
{
    return ts_arm_match(decoder, forms, TS_COUNT(forms));
}
