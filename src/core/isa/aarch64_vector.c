/* AArch64: floating point, Advanced SIMD, SVE and SME. Few of them touch a general register. */
#include "core/isa/aarch64.h"

enum { NONE = TS_NO_REGISTER, VG = TS_AARCH64_VG };

/* A vector has 8 bytes for each granule, and a predicate 1. */
enum { VECTOR_BYTES = 8, PREDICATE_BYTES = 1 };

static bool decode_floating_point(uint32_t word, struct ts_instruction *out)
{
    enum { SCVTF = 2, UCVTF, FMOV_FROM_GENERAL = 7 };
    if (bit_at(word, 29))
        return false;
    bool converts = !bit_at(word, 24) && (!bit_at(word, 21) || ts_field(word, 15, 10) == 0);
    if (!converts) {
        /* fcmp and fccmp */
        out->spoiled_flags =
            matches(word, 0x01203c00, 0x00202000) || matches(word, 0x01200c00, 0x00200400);
        return !bit_at(word, 31) && ts_field(word, 23, 22) != 2;
    }
    unsigned opcode = ts_field(word, 18, 16), rounding = ts_field(word, 20, 19);
    bool from_general = opcode == SCVTF || opcode == UCVTF || opcode == FMOV_FROM_GENERAL;
    if (!from_general)
        forget_target(word, out);
    out->spoiled_flags = matches(word, 0xfffffc00, 0x1e7e0000); /* fjcvtzs */
    return bit_at(word, 21) || (opcode <= UCVTF && rounding == (from_general ? 0 : 3));
}

bool ts_aarch64_decode_simd(uint32_t word, struct ts_instruction *out)
{
    if (bit_at(word, 28) && !bit_at(word, 30))
        return decode_floating_point(word, out);
    if (matches(word, 0xbfe0ec00, 0x0e002c00)) /* smov and umov */
        return forget_target(word, out);
    return !bit_at(word, 31) || ts_field(word, 31, 24) == 0xce; /* SHA-3, SHA-512, SM3, SM4 */
}

/* cntd, incb, decw and their like: elements, counted by a pattern and multiplied. */
static bool decode_element_count(uint32_t word, struct ts_instruction *out)
{
    enum { ALL = 31 };
    if (ts_field(word, 9, 5) != ALL)
        return forget_target(word, out);
    int32_t count = (ts_field(word, 19, 16) + 1) * (VECTOR_BYTES >> ts_field(word, 23, 22));
    ts_emit(out, TS_OP_ADD, target_at(word, 0), bit_at(word, 20) ? source_at(word, 0) : NONE, VG,
            bit_at(word, 10) ? -count : count, 0);
    return true;
}

/* addvl, addpl and rdvl, and their forms for the streaming vector length, which may differ. */
static bool decode_stack_allocation(uint32_t word, struct ts_instruction *out)
{
    bool reads = bit_at(word, 23);
    unsigned target = reads ? target_at(word, 0) : register_or_sp(word, 0);
    int32_t count = (int32_t)ts_sign_extend(ts_field(word, 10, 5), 6);
    if (bit_at(word, 11))
        ts_emit_unknown(out, target);
    else
        ts_emit(out, TS_OP_ADD, target, reads ? NONE : register_or_sp(word, 16), VG,
                count * (bit_at(word, 22) ? PREDICATE_BYTES : VECTOR_BYTES), 0);
    return !reads || ts_field(word, 22, 16) == 0x3f;
}

static bool emit_store(uint32_t word, unsigned index, int32_t scale, struct ts_instruction *out)
{
    ts_emit(out, TS_OP_STORE, NONE, register_or_sp(word, 5), index, scale, 0);
    return true;
}

static bool decode_sve_store(uint32_t word, struct ts_instruction *out)
{
    unsigned form = ts_field(word, 15, 13), stored = ts_field(word, 24, 23);
    unsigned element = ts_field(word, 22, 21);
    if (matches(word, 0xffc0a000, 0xe5800000)) { /* str z8, [sp, #1, mul vl] */
        int32_t count =
            (int32_t)ts_sign_extend(ts_field(word, 21, 16) << 3 | ts_field(word, 12, 10), 9);
        return emit_store(word, VG, count * (form ? VECTOR_BYTES : PREDICATE_BYTES), out);
    }
    if (form == 7) { /* st1b z0.s, p0, [x0, #1, mul vl]; st3w */
        int32_t count = (int32_t)ts_sign_extend(ts_field(word, 19, 16), 4);
        unsigned bytes = bit_at(word, 20) ? VECTOR_BYTES * (element + 1)
                                          : (unsigned)VECTOR_BYTES << stored >> element;
        return emit_store(word, VG, count * (int32_t)bytes, out);
    }
    if (form == 2 || form == 3) /* st1w z0.s, p0, [x0, x1, lsl #2] */
        return source_at(word, 16) != NONE &&
               emit_store(word, source_at(word, 16), 1 << stored, out);
    if (form <= 1 || (form == 5 && bit_at(word, 22))) /* A vector holds the addresses. */
        return true;
    ts_emit_unknown(out, TS_TEMP1); /* A vector holds the offsets. */
    return emit_store(word, TS_TEMP1, 1, out);
}

bool ts_aarch64_decode_sve(uint32_t word, struct ts_instruction *out)
{
    static const struct {
        uint32_t mask, value;
    } writers[] = {
        {0xff20f000, 0x0420f000}, /* sqincd and its like */
        {0xff3ee000, 0x0520a000}, /* lasta, lastb */
        {0xff3ee000, 0x0530a000}, /* clasta, clastb */
        {0xff3fc000, 0x25208000}, /* cntp */
        {0xff38f800, 0x25288800}, /* incp, sqincp and their like */
    };
    if (ts_field(word, 31, 29) == 7)
        return decode_sve_store(word, out);
    if (matches(word, 0xff20f000, 0x04205000))
        return decode_stack_allocation(word, out);
    if (matches(word, 0xff30fc00, 0x0420e000) || matches(word, 0xff30f800, 0x0430e000))
        return decode_element_count(word, out);
    for (size_t i = 0; i < TS_COUNT(writers); i++)
        if (matches(word, writers[i].mask, writers[i].value))
            return forget_target(word, out);
    /* Comparisons and operations on predicates; match. */
    out->spoiled_flags = ts_field(word, 31, 29) == 1 || matches(word, 0xff20e000, 0x45208000);
    return true;
}

bool ts_aarch64_decode_sme(uint32_t word, struct ts_instruction *out)
{
    if (matches(word, 0xffff8fe0, 0xc04c03e0)) /* movt */
        return forget_target(word, out);
    /* Stores of a tile, and of several vectors. */
    if (matches(word, 0xfe200000, 0xe0200000) || matches(word, 0xfea00000, 0xa0200000)) {
        ts_emit_unknown(out, TS_TEMP1);
        emit_store(word, TS_TEMP1, 1, out);
    }
    return true;
}
