/* PowerPC, 32-bit and 64-bit, through Power ISA 3.1: branches, and arithmetic with immediates.
 *
 * Whether an order is signed is settled by the comparison, not by the branch. So branches here test
 * "below" and "above", and TS_OP_SIGNED on the comparison turns them into "less" and "greater". */
#include "core/isa/ppc.h"

enum { WORD = 4, PREFIX_OPCODE = 1 };

static int64_t signed_immediate(const struct ppc_decoder *decoder)
{
    return ts_sign_extend(decoder->word, 16);
}

static bool trap_immediate(struct ppc_decoder *decoder)
{
    return ts_ppc_trap_if(decoder, false);
}

static bool multiply_immediate(struct ppc_decoder *decoder)
{
    ts_emit(decoder->out, TS_OP_ADD, ppc_rt(decoder), TS_NO_REGISTER, ppc_ra(decoder),
            (int32_t)signed_immediate(decoder), 0);
    return true;
}

static bool subtract_from_immediate(struct ppc_decoder *decoder)
{
    ts_emit(decoder->out, TS_OP_ADD, ppc_rt(decoder), TS_NO_REGISTER, ppc_ra(decoder), -1,
            signed_immediate(decoder));
    return true;
}

static bool compare_immediate(struct ppc_decoder *decoder)
{
    bool is_signed = ppc_bit(decoder, 26);
    return ts_ppc_compare(decoder, TS_NO_REGISTER,
                          is_signed ? signed_immediate(decoder) : ppc_field(decoder, 15, 0),
                          is_signed);
}

/* addic and addic., in which r0 is itself. */
static bool add_carrying(struct ppc_decoder *decoder)
{
    ts_emit_add(decoder->out, ppc_rt(decoder), ppc_ra(decoder), signed_immediate(decoder));
    if (ppc_bit(decoder, 26))
        ts_ppc_record(decoder, ppc_rt(decoder));
    return true;
}

/* addi and addis. */
static bool add_immediate(struct ppc_decoder *decoder)
{
    ts_emit_add(decoder->out, ppc_rt(decoder), ppc_base(decoder),
                signed_immediate(decoder) * (ppc_bit(decoder, 26) ? 0x10000 : 1));
    return true;
}

static int64_t logical_immediate(const struct ppc_decoder *decoder)
{
    return ppc_field(decoder, 15, 0) << (ppc_bit(decoder, 26) ? 16 : 0);
}

static bool or_immediate(struct ppc_decoder *decoder)
{
    unsigned target = ppc_ra(decoder), source = ppc_rt(decoder);
    int64_t immediate = logical_immediate(decoder);
    /* nop is ori 0, 0, 0. The same on r1 or r2 also ends a dispatch group. */
    if (!immediate && target == source)
        decoder->out->flags |= TS_PADDING;
    else
        ts_emit(decoder->out, immediate ? TS_OP_OR : TS_OP_ADD, target, source, TS_NO_REGISTER, 0,
                immediate);
    return true;
}

static bool xor_immediate(struct ppc_decoder *decoder)
{
    if (logical_immediate(decoder))
        ts_emit_unknown(decoder->out, ppc_ra(decoder));
    else
        ts_emit_move(decoder->out, ppc_ra(decoder), ppc_rt(decoder));
    return true;
}

static bool and_immediate(struct ppc_decoder *decoder)
{
    ts_emit(decoder->out, TS_OP_AND, ppc_ra(decoder), ppc_rt(decoder), TS_NO_REGISTER, 0,
            logical_immediate(decoder));
    ts_ppc_record(decoder, ppc_ra(decoder));
    return true;
}

static void keep_bits(struct ppc_decoder *decoder, unsigned target, unsigned source, uint64_t mask)
{
    int64_t extended = ts_sign_extend(mask, decoder->word_size * 8);
    if (extended == -1)
        ts_emit_move(decoder->out, target, source);
    else if (mask == UINT8_MAX || mask == UINT16_MAX || mask == UINT32_MAX)
        ts_emit_extend(decoder->out, target, source,
                       mask == UINT8_MAX    ? 1
                       : mask == UINT16_MAX ? 2
                                            : 4,
                       false);
    else
        ts_emit(decoder->out, TS_OP_AND, target, source, TS_NO_REGISTER, 0, extended);
}

/* RA = the low `width` bits of RS, rotated left and masked. Compilers spell every shift and mask
 * this way, and in those the mask keeps bits from one side of the rotation only. */
static void rotate_and_mask(struct ppc_decoder *decoder, unsigned width, unsigned amount,
                            uint64_t mask)
{
    unsigned target = ppc_ra(decoder), source = ppc_rt(decoder), bits = decoder->word_size * 8;
    uint64_t wrapped = TS_BIT(amount) - 1;
    if (!amount) {
        keep_bits(decoder, target, source, mask);
    } else if (!(mask & wrapped)) {
        if ((mask | wrapped) != ts_zero_extend(UINT64_MAX, bits)) {
            keep_bits(decoder, target, source, mask >> amount);
            source = target;
        }
        ts_emit_shift_left(decoder->out, target, source, amount);
    } else if (!(mask & ~wrapped)) {
        ts_emit_shift_right(decoder->out, target, source, width - amount, false);
        if (mask != wrapped || width != bits)
            keep_bits(decoder, target, target, mask);
    } else {
        ts_emit_unknown(decoder->out, target);
    }
}

static bool record_ra(struct ppc_decoder *decoder)
{
    if (ppc_bit(decoder, 0))
        ts_ppc_record(decoder, ppc_ra(decoder));
    return true;
}

static bool rotate_opaquely(struct ppc_decoder *decoder)
{
    ts_emit_unknown(decoder->out, ppc_ra(decoder));
    return record_ra(decoder);
}

/* rlwinm. A mask that wraps round also fills the high half of a 64-bit register. */
static bool rotate_word(struct ppc_decoder *decoder)
{
    unsigned high = 31 - ppc_field(decoder, 10, 6), low = 31 - ppc_field(decoder, 5, 1);
    uint32_t up_to_high = (uint32_t)TS_BITS(0, high), from_low = (uint32_t)TS_BITS(low, 31);
    if (high < low && decoder->word_size > WORD)
        return rotate_opaquely(decoder);
    rotate_and_mask(decoder, 32, ppc_rb(decoder),
                    high < low ? up_to_high | from_low : up_to_high & from_low);
    return record_ra(decoder);
}

static bool rotate_doubleword(struct ppc_decoder *decoder)
{
    enum { RLDICL, RLDICR, RLDIC, RLDIMI, BY_REGISTER };
    unsigned kind = ppc_field(decoder, 4, 2);
    unsigned amount = ppc_field(decoder, 1, 1) << 5 | ppc_rb(decoder);
    unsigned edge = 63 - (ppc_field(decoder, 5, 5) << 5 | ppc_field(decoder, 10, 6));
    if (decoder->word_size == WORD || kind > BY_REGISTER)
        return false;
    if (kind >= RLDIMI || (kind == RLDIC && edge < amount))
        return rotate_opaquely(decoder);
    rotate_and_mask(decoder, 64, amount,
                    kind == RLDICR ? TS_BITS(edge, 63) : TS_BITS(kind == RLDIC ? amount : 0, edge));
    return record_ra(decoder);
}

/* A branch that links sets lr whether or not it is taken. */
static bool finish_branch(struct ppc_decoder *decoder, enum ts_transfer plain,
                          enum ts_transfer linking)
{
    bool links = ppc_bit(decoder, 0);
    decoder->out->transfer = (uint8_t)(links ? linking : plain);
    if (links)
        ts_emit_link(decoder->out, PPC_LR, ppc_wrap(decoder, decoder->address + WORD));
    return true;
}

static bool branch_by(struct ppc_decoder *decoder, unsigned bits)
{
    uint64_t from = ppc_bit(decoder, 1) ? 0 : decoder->address;
    decoder->out->destination =
        ppc_wrap(decoder, from + (uint64_t)ts_sign_extend(decoder->word & ~3u, bits));
    return finish_branch(decoder, TS_TRANSFER_JUMP, TS_TRANSFER_CALL);
}

enum { BO_KEEP_CTR = 23, BO_IF_SET = 24, BO_IGNORE_CR = 25 };

static void take_condition(struct ppc_decoder *decoder)
{
    static const uint8_t conditions[] = {TS_BELOW, TS_ABOVE, TS_EQUAL, TS_OPAQUE};
    struct ts_instruction *out = decoder->out;
    if (!ppc_bit(decoder, BO_KEEP_CTR)) {
        ts_emit_add(out, PPC_CTR, PPC_CTR, -1);
        out->condition = TS_OPAQUE;
    } else if (!ppc_bit(decoder, BO_IGNORE_CR)) {
        out->condition = conditions[ppc_field(decoder, 17, 16)];
        out->flag_set = (uint8_t)ppc_field(decoder, 20, 18);
        if (out->condition != TS_OPAQUE && !ppc_bit(decoder, BO_IF_SET))
            out->condition ^= 1;
    }
}

static bool branch(struct ppc_decoder *decoder)
{
    return branch_by(decoder, 26);
}

static bool branch_if(struct ppc_decoder *decoder)
{
    take_condition(decoder);
    return branch_by(decoder, 16);
}

static bool branch_through(struct ppc_decoder *decoder, unsigned source, enum ts_transfer transfer)
{
    ts_emit_move(decoder->out, TS_TEMP0, source);
    take_condition(decoder);
    return !ppc_field(decoder, 15, 13) &&
           finish_branch(decoder, transfer, TS_TRANSFER_INDIRECT_CALL);
}

/* addpcis, and lnia where it adds nothing. */
static bool add_to_pc(struct ppc_decoder *decoder)
{
    uint32_t high = ppc_field(decoder, 15, 6) << 6 | ppc_ra(decoder) << 1 | ppc_bit(decoder, 0);
    uint64_t address = decoder->address + WORD + (uint64_t)ts_sign_extend(high << 16, 32);
    ts_emit_address(decoder->out, ppc_rt(decoder), ppc_wrap(decoder, address))->flags |= TS_OP_PAGE;
    return true;
}

/* Primary opcode 19. */
static bool branch_unit(struct ppc_decoder *decoder)
{
    enum { MCRF = 0, BCLR = 16, ISYNC = 150, BCCTR = 528, ADDPCIS = 2, CR_LOGIC = 1 };
    /* A logical operation's opcode is its truth table. These are the eight that exist. */
    const uint64_t truth_tables = TS_BIT(1) | TS_BIT(4) | TS_BITS(6, 9) | TS_BITS(13, 14);
    switch (ppc_field(decoder, 10, 1)) {
    case BCLR:
        return branch_through(decoder, PPC_LR, TS_TRANSFER_RETURN);
    case BCCTR:
        return ppc_bit(decoder, BO_KEEP_CTR) &&
               branch_through(decoder, PPC_CTR, TS_TRANSFER_INDIRECT_JUMP);
    case ISYNC:
        return true;
    case MCRF:
        return ppc_spoil(decoder, ppc_result_field(decoder));
    default:
        if (ppc_field(decoder, 5, 1) == ADDPCIS)
            return add_to_pc(decoder);
        return ppc_field(decoder, 5, 0) == CR_LOGIC << 1 &&
               truth_tables >> ppc_field(decoder, 10, 6) & 1 &&
               ppc_spoil(decoder, ppc_result_field(decoder));
    }
}

/* sc and scv, with what the kernel's calling convention lets each change. */
static bool system_call(struct ppc_decoder *decoder)
{
    enum { SC = 0x44000002, SCV = 0x44000001 };
    bool vectored = decoder->word == SCV;
    TS_EACH_BIT (reg,
                 TS_BIT(0) | TS_BITS(3, 12) | TS_BIT(PPC_CTR) | (vectored ? TS_BIT(PPC_LR) : 0))
        ts_emit_unknown(decoder->out, (unsigned)reg);
    decoder->out->spoiled_flags = vectored ? TS_BITS(0, 1) | TS_BITS(5, 7) : TS_BIT(0);
    decoder->out->transfer = TS_TRANSFER_SYSTEM_CALL;
    return vectored || decoder->word == SC;
}

/* A word of zeroes is certain to be illegal. It is glibc's abort instruction, the start of a
 * traceback table, and what linkers fill gaps with. */
static bool illegal(struct ppc_decoder *decoder)
{
    decoder->out->transfer = TS_TRANSFER_TRAP;
    decoder->out->flags |= TS_PADDING;
    return !decoder->word;
}

/* By primary opcode. The rest are loads and stores, or nothing. */
static bool (*const decoders[64])(struct ppc_decoder *decoder) = {
    [0] = illegal,
    [2] = trap_immediate,
    [3] = trap_immediate,
    [4] = ts_ppc_vector,
    [7] = multiply_immediate,
    [8] = subtract_from_immediate,
    [10] = compare_immediate,
    [11] = compare_immediate,
    [12] = add_carrying,
    [13] = add_carrying,
    [14] = add_immediate,
    [15] = add_immediate,
    [16] = branch_if,
    [17] = system_call,
    [18] = branch,
    [19] = branch_unit,
    [20] = rotate_opaquely, /* rlwimi */
    [21] = rotate_word,
    [23] = rotate_opaquely, /* rlwnm */
    [24] = or_immediate,
    [25] = or_immediate,
    [26] = xor_immediate,
    [27] = xor_immediate,
    [28] = and_immediate,
    [29] = and_immediate,
    [30] = rotate_doubleword,
    [31] = ts_ppc_extended,
    [59] = ts_ppc_floating_point,
    [60] = ts_ppc_vector_scalar,
    [63] = ts_ppc_floating_point,
};

bool ts_ppc_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out)
{
    if (size < WORD || place.address % WORD)
        return false;
    uint32_t word = (uint32_t)ts_load(bytes, WORD, abi->big_endian), opcode = word >> 26;
    struct ppc_decoder decoder = {out, place.address, word, abi->word_size};
    if (opcode != PREFIX_OPCODE) {
        ts_emit_begin(out, WORD);
        return decoders[opcode] ? decoders[opcode](&decoder) : ts_ppc_displaced(&decoder);
    }
    if (size / WORD < 2 || abi->word_size == WORD)
        return false;
    ts_emit_begin(out, 2 * WORD);
    decoder.word = (uint32_t)ts_load(bytes + WORD, WORD, abi->big_endian);
    return ts_ppc_prefixed(&decoder, word);
}
