/* Thumb: IT blocks and the 16-bit encodings. Above its pointer bit, a mode holds the IT state as
 * the processor keeps it: the next condition, and then what is left of the mask. */
#include "core/isa/arm.h"

enum { FIRST_WIDE_HALFWORD = 0xe800, IT_SHIFT = 1, IT_MASK = 0xf, IT_LAST = 8 };

static unsigned low_register(const struct arm_decoder *decoder, unsigned low)
{
    return arm_field(decoder, low + 2, low);
}

/* Most 16-bit arithmetic sets the flags, except in an IT block. */
static bool compute(struct arm_decoder *decoder, enum arm_operation operation, unsigned target,
                    unsigned first, struct arm_operand second)
{
    bool tests = operation >= ARM_TST && operation <= ARM_CMN;
    return ts_arm_compute(decoder, operation, target, first, second, tests || !decoder->in_block);
}

static bool shift_by_immediate(struct arm_decoder *decoder)
{
    /* Linkers fill gaps with zeroes: movs r0, r0. */
    if (!decoder->word)
        ts_arm_padding(decoder);
    return compute(decoder, ARM_MOV, low_register(decoder, 0), 0,
                   ts_arm_shifted(decoder, low_register(decoder, 3), arm_field(decoder, 12, 11),
                                  arm_field(decoder, 10, 6)));
}

static bool add_or_subtract(struct arm_decoder *decoder)
{
    unsigned second = low_register(decoder, 6);
    return compute(decoder, arm_bit(decoder, 9) ? ARM_SUB : ARM_ADD, low_register(decoder, 0),
                   low_register(decoder, 3),
                   arm_bit(decoder, 10) ? arm_immediate(second) : arm_plain(second));
}

static bool compute_immediate(struct arm_decoder *decoder)
{
    static const uint8_t operations[] = {ARM_MOV, ARM_CMP, ARM_ADD, ARM_SUB};
    unsigned target = low_register(decoder, 8);
    return compute(decoder, operations[arm_field(decoder, 12, 11)], target, target,
                   arm_immediate(arm_field(decoder, 7, 0)));
}

static bool compute_registers(struct arm_decoder *decoder)
{
    /* Shifts by a register and multiplication are as opaque to us as eor. */
    static const uint8_t operations[] = {ARM_AND, ARM_EOR, ARM_EOR, ARM_EOR, ARM_EOR, ARM_ADC,
                                         ARM_SBC, ARM_EOR, ARM_TST, ARM_RSB, ARM_CMP, ARM_CMN,
                                         ARM_ORR, ARM_EOR, ARM_BIC, ARM_MVN};
    enum arm_operation operation = operations[arm_field(decoder, 9, 6)];
    unsigned target = low_register(decoder, 0), source = low_register(decoder, 3);
    if (operation == ARM_RSB)
        return compute(decoder, operation, target, source, arm_immediate(0));
    return compute(decoder, operation, target, target, arm_plain(source));
}

static bool compute_high_registers(struct arm_decoder *decoder)
{
    static const uint8_t operations[] = {ARM_ADD, ARM_CMP, ARM_MOV};
    enum arm_operation operation = operations[arm_field(decoder, 9, 8)];
    unsigned target = (unsigned)arm_bit(decoder, 7) << 3 | low_register(decoder, 0);
    return ts_arm_compute(decoder, operation, target, target, arm_plain(arm_register(decoder, 3)),
                          operation == ARM_CMP);
}

/* Only the M profile has bxns and blxns, and it has no ARM code for `bx pc` to go to. */
static bool exchange(struct arm_decoder *decoder)
{
    unsigned source = arm_register(decoder, 3);
    return (decoder->m_profile ? source != ARM_PC : !arm_bit(decoder, 2)) &&
           ts_arm_exchange(decoder, source, arm_bit(decoder, 7));
}

static bool access_word_at(struct arm_decoder *decoder, unsigned base)
{
    return ts_arm_access(decoder,
                         (struct arm_access){.data = low_register(decoder, 8),
                                             .base = base,
                                             .offset = arm_immediate(arm_field(decoder, 7, 0) * 4),
                                             .size = 4,
                                             .load = arm_bit(decoder, 11)});
}

static bool load_literal(struct arm_decoder *decoder)
{
    return access_word_at(decoder, ARM_PC);
}

static bool access_stack(struct arm_decoder *decoder)
{
    return access_word_at(decoder, ARM_SP);
}

static bool access_indexed(struct arm_decoder *decoder)
{
    enum { LDRSB = 3, LDRSH = 7 };
    static const uint8_t sizes[] = {4, 2, 1, 1, 4, 2, 1, 2};
    unsigned operation = arm_field(decoder, 11, 9);
    return ts_arm_access(
        decoder, (struct arm_access){.data = low_register(decoder, 0),
                                     .base = low_register(decoder, 3),
                                     .offset = arm_plain(low_register(decoder, 6)),
                                     .size = sizes[operation],
                                     .load = operation >= LDRSB,
                                     .is_signed = operation == LDRSB || operation == LDRSH});
}

static bool access_at_offset(struct arm_decoder *decoder)
{
    unsigned size = arm_bit(decoder, 15) ? 2 : arm_bit(decoder, 12) ? 1 : 4;
    return ts_arm_access(
        decoder, (struct arm_access){.data = low_register(decoder, 0),
                                     .base = low_register(decoder, 3),
                                     .offset = arm_immediate(arm_field(decoder, 10, 6) * size),
                                     .size = size,
                                     .load = arm_bit(decoder, 11)});
}

/* adr, and add r0, sp, #4. */
static bool take_address(struct arm_decoder *decoder)
{
    decoder->pc &= ~3u;
    return ts_arm_compute(decoder, ARM_ADD, low_register(decoder, 8),
                          arm_bit(decoder, 11) ? ARM_SP : ARM_PC,
                          arm_immediate(arm_field(decoder, 7, 0) * 4), false);
}

static bool adjust_stack(struct arm_decoder *decoder)
{
    return ts_arm_compute(decoder, arm_bit(decoder, 7) ? ARM_SUB : ARM_ADD, ARM_SP, ARM_SP,
                          arm_immediate(arm_field(decoder, 6, 0) * 4), false);
}

static bool compare_and_branch(struct arm_decoder *decoder)
{
    ts_emit_sized(decoder->out, TS_OP_COMPARE, TS_OWN_FLAGS, low_register(decoder, 0), 0, 4);
    ts_arm_branch(decoder, arm_field(decoder, 9, 9) << 6 | arm_field(decoder, 7, 3) << 1, false,
                  true);
    decoder->out->condition = arm_bit(decoder, 11) ? TS_NOT_EQUAL : TS_EQUAL;
    decoder->out->flag_set = TS_OWN_FLAGS;
    return !decoder->in_block;
}

static bool extend(struct arm_decoder *decoder)
{
    ts_emit_extend(decoder->out, low_register(decoder, 0), low_register(decoder, 3),
                   arm_bit(decoder, 6) ? 1 : 2, !arm_bit(decoder, 7));
    return true;
}

static bool reverse(struct arm_decoder *decoder)
{
    ts_emit_unknown(decoder->out, low_register(decoder, 0));
    return true;
}

static bool push_or_pop(struct arm_decoder *decoder)
{
    bool pop = arm_bit(decoder, 11);
    unsigned extra = arm_field(decoder, 8, 8) << (pop ? ARM_PC : ARM_LR);
    return ts_arm_multiple(decoder, (struct arm_multiple){.base = ARM_SP,
                                                          .list = arm_field(decoder, 7, 0) | extra,
                                                          .load = pop,
                                                          .increment = pop,
                                                          .before = !pop,
                                                          .write_back = true});
}

static bool access_multiple(struct arm_decoder *decoder)
{
    unsigned base = low_register(decoder, 8);
    bool load = arm_bit(decoder, 11);
    return ts_arm_multiple(decoder,
                           (struct arm_multiple){.base = base,
                                                 .list = arm_field(decoder, 7, 0),
                                                 .load = load,
                                                 .increment = true,
                                                 .write_back = !load || !arm_bit(decoder, base)});
}

static bool if_then(struct arm_decoder *decoder)
{
    unsigned condition = arm_field(decoder, 7, 4), mask = arm_field(decoder, 3, 0);
    bool has_else = mask & (mask - 1);
    decoder->out->next_mode =
        (uint16_t)(arm_field(decoder, 7, 0) << IT_SHIFT | TS_MODE_POINTER_BIT);
    return mask && !decoder->in_block && condition != ARM_CONDITION_NONE &&
           !(condition == ARM_CONDITION_ALWAYS && has_else);
}

static bool branch_if(struct arm_decoder *decoder)
{
    ts_arm_branch(decoder, ts_sign_extend(decoder->word, 8) * 2, false, true);
    ts_arm_set_condition(decoder->out, arm_field(decoder, 11, 8));
    return !decoder->in_block;
}

static bool branch(struct arm_decoder *decoder)
{
    ts_arm_branch(decoder, ts_sign_extend(decoder->word, 11) * 2, false, true);
    return true;
}

/* clang-format off */
static const struct arm_form low_forms[] = {
    {0xe000, 0x6000, access_at_offset, 0, 0},
    {0xffff, 0x46c0, ts_arm_padding, 0, 0},         /* mov r8, r8 */
    {0xff03, 0x4700, exchange, 0, 0},               /* bx, blx */
    {0xff00, 0x4700, ts_arm_refuse, 0, 0},
    {0xfc00, 0x4400, compute_high_registers, 0, 0},
    {0xe000, 0x2000, compute_immediate, 0, 0},
    {0xf800, 0x1800, add_or_subtract, 0, 0},
    {0xe000, 0x0000, shift_by_immediate, 0, 0},
    {0xfc00, 0x4000, compute_registers, 0, 0},
    {0xf800, 0x4800, load_literal, 0, 0},
    {0xf000, 0x5000, access_indexed, 0, 0},
};

static const struct arm_form high_forms[] = {
    {0xf000, 0x9000, access_stack, 0, 0},
    {0xff00, 0xde00, ts_arm_trap, 0, 0},            /* udf */
    {0xff00, 0xdf00, ts_arm_system_call, 0, 0},
    {0xf000, 0xd000, branch_if, 0, 0},
    {0xf800, 0xe000, branch, 0, 0},
    {0xf000, 0x8000, access_at_offset, 0, 0},
    {0xf000, 0xa000, take_address, 0, 0},
    {0xf000, 0xc000, access_multiple, 0, 0},
    {0xff00, 0xb000, adjust_stack, 0, 0},
    {0xf500, 0xb100, compare_and_branch, 0, 0},     /* cbz, cbnz */
    {0xff00, 0xb200, extend, 0, 0},
    {0xf600, 0xb400, push_or_pop, 0, 0},
    {0xffff, 0xbf00, ts_arm_padding, 0, 0},         /* nop */
    {0xff8f, 0xbf00, NULL, 0, 0},                   /* yield, wfe, wfi, sev */
    {0xff00, 0xbf00, if_then, 0, 0},
    {0xffc0, 0xba80, ts_arm_trap, 0, 0},            /* hlt */
    {0xff00, 0xba00, reverse, 0, 0},
    {0xffff, 0xbeab, ts_arm_system_call, 0, 0},     /* bkpt 0xab: semihosting */
    {0xff00, 0xbe00, ts_arm_trap, 0, 0},            /* bkpt */
    {0xfff7, 0xb650, NULL, 0, 0},                   /* setend */
    {0xffe8, 0xb660, NULL, 0, 0},                   /* cpsie, cpsid */
};
/* clang-format on */

static bool decode_narrow(struct arm_decoder *decoder)
{
    return arm_bit(decoder, 15) ? ts_arm_match(decoder, high_forms, TS_COUNT(high_forms))
                                : ts_arm_match(decoder, low_forms, TS_COUNT(low_forms));
}

/* Gives an instruction its block's condition, and moves the block on. */
static bool apply_block(unsigned state, struct ts_instruction *out)
{
    enum { BASE_CONDITION = 0xe0, SHIFTING_PART = 0x1f };
    ts_arm_set_condition(out, state >> 4);
    if ((state & IT_MASK) == IT_LAST)
        return true;
    out->next_mode |=
        (uint16_t)(((state & BASE_CONDITION) | (state << 1 & SHIFTING_PART)) << IT_SHIFT);
    /* Only the last instruction of a block may branch. */
    return out->transfer == TS_TRANSFER_NONE || out->transfer >= TS_TRANSFER_SYSTEM_CALL;
}

bool ts_arm_decode_thumb(const uint8_t *bytes, size_t size, struct ts_place place,
                         enum arm_profile profile, struct ts_instruction *out)
{
    if (size < 2 || place.address % 2)
        return false;
    unsigned state = place.mode >> IT_SHIFT;
    struct arm_decoder decoder = {.out = out,
                                  .word = (uint32_t)ts_load(bytes, 2, false),
                                  .pc = (uint32_t)place.address + 4,
                                  .thumb = true,
                                  .m_profile = profile == ARM_M_PROFILE,
                                  .in_block = state & IT_MASK};
    bool wide = decoder.word >= FIRST_WIDE_HALFWORD;
    if (wide && size < 4)
        return false;
    if (wide)
        decoder.word = decoder.word << 16 | (uint32_t)ts_load(bytes + 2, 2, false);
    ts_emit_begin(out, wide ? 4 : 2);
    out->next_mode = TS_MODE_POINTER_BIT;
    bool decoded = !wide               ? decode_narrow(&decoder)
                   : decoder.m_profile ? ts_arm_decode_wide_m_profile(&decoder)
                                       : ts_arm_decode_wide_thumb(&decoder);
    return decoded && (!decoder.in_block || apply_block(state, out));
}
