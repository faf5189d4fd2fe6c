/* AArch64: loads, stores and atomic operations. */
#include "core/isa/aarch64.h"

enum { NONE = TS_NO_REGISTER };

/* What moves between one register and memory. */
struct access {
    unsigned size;
    bool is_load, is_vector;
    bool is_signed, is_narrow; /* A narrow load extends the sign to 32 bits only. */
    bool is_prefetch;
};

static unsigned base_of(uint32_t word)
{
    return register_or_sp(word, 5);
}

/* For the register field at bit `low`, at a + b * scale + offset. */
static struct ts_op *emit_access(uint32_t word, unsigned low, struct access access, unsigned a,
                                 unsigned b, int32_t scale, int64_t offset,
                                 struct ts_instruction *out)
{
    unsigned name = access.is_vector || access.is_prefetch ? NONE : source_at(word, low);
    if (name == NONE && !access.is_load && !access.is_vector)
        name = ts_emit_constant(out, TS_TEMP2, 0)->target;
    struct ts_op *op =
        ts_emit(out, access.is_load ? TS_OP_LOAD : TS_OP_STORE, name, a, b, scale, offset);
    op->size = (uint16_t)access.size;
    op->flags = access.is_signed ? TS_OP_SIGNED : 0;
    op->vector = access.is_vector ? 1 + register_or_sp(word, low) : 0;
    if (access.is_narrow && name != NONE)
        ts_emit_extend(out, name, name, 4, false);
    return op;
}

static bool emit_at_base(uint32_t word, unsigned low, struct access access, int64_t offset,
                         struct ts_instruction *out)
{
    emit_access(word, low, access, base_of(word), NONE, 0, offset, out);
    return true;
}

static void move_base(uint32_t word, int64_t offset, struct ts_instruction *out)
{
    ts_emit_add(out, base_of(word), base_of(word), offset);
}

static void emit_unknown_store(uint32_t word, unsigned size, struct ts_instruction *out)
{
    ts_emit_sized(out, TS_OP_STORE, NONE, base_of(word), 0, size);
}

/* The architecture does not say what happens when the base is both moved and accessed. */
static bool is_base(uint32_t word, unsigned low, struct access access)
{
    return !access.is_vector && source_at(word, low) == base_of(word);
}

/* From the size and opc fields of a single load or store. The size is 0 if they are unallocated. */
static struct access single_access(uint32_t word)
{
    unsigned size = 1u << ts_field(word, 31, 30), opc = ts_field(word, 23, 22);
    if (bit_at(word, 26))
        return (struct access){.size = opc < 2     ? size
                                       : size == 1 ? 16
                                                   : 0,
                               .is_load = opc & 1,
                               .is_vector = true};
    return (struct access){.size = opc == 3 && size >= 4 ? 0 : size,
                           .is_load = opc != 0,
                           .is_signed = opc >= 2,
                           .is_narrow = opc == 3,
                           .is_prefetch = opc == 2 && size == 8};
}

static int64_t unscaled_offset(uint32_t word)
{
    return ts_sign_extend(ts_field(word, 20, 12), 9);
}

/* The two bits that say how a single load or store, or a pair, uses its offset. */
enum { POST_INDEX = 1, PRE_INDEX = 3 };

static bool decode_unscaled(uint32_t word, struct access access, struct ts_instruction *out)
{
    enum { UNPRIVILEGED = 2 };
    unsigned form = ts_field(word, 11, 10);
    int64_t offset = unscaled_offset(word);
    bool moves = form == POST_INDEX || form == PRE_INDEX;
    if (form == PRE_INDEX)
        move_base(word, offset, out);
    emit_at_base(word, 0, access, moves ? 0 : offset, out);
    if (form == POST_INDEX)
        move_base(word, offset, out);
    return !(form && access.is_prefetch) && !(form == UNPRIVILEGED && access.is_vector) &&
           !(moves && is_base(word, 0, access));
}

/* ldadd and its like, swp and ldapr. */
static bool decode_atomic(uint32_t word, struct ts_instruction *out)
{
    struct access load = {.size = 1u << ts_field(word, 31, 30), .is_load = true};
    if (matches(word, 0x3ffffc00, 0x38bfc000))
        return emit_at_base(word, 0, load, 0, out);
    emit_unknown_store(word, load.size, out);
    return !bit_at(word, 26) && ts_field(word, 15, 12) <= 8 && forget_target(word, out);
}

/* ldraa and ldrab */
static bool decode_authenticated(uint32_t word, struct ts_instruction *out)
{
    struct access load = {.size = 8, .is_load = true};
    int64_t offset = ts_sign_extend(bit_at(word, 22) << 9 | ts_field(word, 20, 12), 10) * 8;
    bool moves = bit_at(word, 11);
    if (moves)
        move_base(word, offset, out);
    emit_at_base(word, 0, load, moves ? 0 : offset, out);
    return matches(word, 0xc4000000, 0xc0000000) && !(moves && is_base(word, 0, load));
}

static bool decode_single(uint32_t word, struct ts_instruction *out)
{
    enum { ATOMIC, REGISTER_OFFSET = 2 };
    struct access access = single_access(word);
    if (bit_at(word, 24))
        return access.size &&
               emit_at_base(word, 0, access, ts_field(word, 21, 10) * access.size, out);
    if (!bit_at(word, 21))
        return access.size && decode_unscaled(word, access, out);
    if (ts_field(word, 11, 10) == ATOMIC)
        return decode_atomic(word, out);
    if (ts_field(word, 11, 10) != REGISTER_OFFSET)
        return decode_authenticated(word, out);
    unsigned index = extended_source(word, out);
    int32_t scale = bit_at(word, 12) ? (int32_t)access.size : 1;
    emit_access(word, 0, access, base_of(word), index, index == NONE ? 0 : scale, 0, out);
    return access.size && bit_at(word, 14);
}

static void emit_pair(uint32_t word, struct access access, int64_t offset,
                      struct ts_instruction *out)
{
    /* ldp x0, x1, [x0] needs its base until the end. */
    bool second_first = access.is_load && is_base(word, 0, access);
    if (second_first)
        emit_at_base(word, 10, access, offset + access.size, out);
    emit_at_base(word, 0, access, offset, out);
    if (!second_first)
        emit_at_base(word, 10, access, offset + access.size, out);
}

static bool decode_pair(uint32_t word, struct ts_instruction *out)
{
    unsigned opc = ts_field(word, 31, 30), form = ts_field(word, 24, 23);
    struct access access = {.is_load = bit_at(word, 22), .is_vector = bit_at(word, 26)};
    bool is_special = !access.is_vector && opc == 1; /* ldpsw and stgp */
    bool sets_tag = is_special && !access.is_load;
    access.size = access.is_vector ? 4u << opc : opc == 2 || sets_tag ? 8 : 4;
    access.is_signed = is_special && access.is_load;
    int64_t offset = ts_sign_extend(ts_field(word, 21, 15), 7) * (sets_tag ? 16 : access.size);
    bool moves = form == POST_INDEX || form == PRE_INDEX;
    if (form == PRE_INDEX)
        move_base(word, offset, out);
    emit_pair(word, access, moves ? 0 : offset, out);
    if (form == POST_INDEX)
        move_base(word, offset, out);
    return opc != 3 && !(is_special && form == 0) &&
           !(moves && (is_base(word, 0, access) || is_base(word, 10, access))) &&
           !(access.is_load && register_or_sp(word, 0) == register_or_sp(word, 10));
}

static bool decode_literal(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    unsigned opc = ts_field(word, 31, 30);
    bool is_vector = bit_at(word, 26);
    struct access load = {.size = is_vector ? 4u << opc : 4u << (opc & 1),
                          .is_load = true,
                          .is_vector = is_vector,
                          .is_signed = !is_vector && opc == 2,
                          .is_prefetch = opc == 3};
    uint64_t literal = address + ts_sign_extend(ts_field(word, 23, 5), 19) * 4;
    emit_access(word, 0, load, NONE, NONE, 0, (int64_t)literal, out)->flags |= TS_OP_PC_RELATIVE;
    return !(is_vector && opc == 3);
}

/* ldxr, stlxp, ldar, cas, casp and their like. */
static bool decode_exclusive(uint32_t word, struct ts_instruction *out)
{
    struct access access = {.size = 1u << ts_field(word, 31, 30), .is_load = bit_at(word, 22)};
    bool is_ordered = bit_at(word, 23), is_pair = bit_at(word, 21);
    bool has_second = register_or_sp(word, 10) != 31, has_status = register_or_sp(word, 16) != 31;
    if (is_pair && (is_ordered || access.size < 4)) {
        emit_unknown_store(word, is_ordered ? access.size : access.size * 8, out);
        ts_emit_unknown(out, target_at(word, 16));
        if (!is_ordered)
            ts_emit_unknown(out, target_at(word | 1u << 16, 16));
        return !has_second && (is_ordered || !(bit_at(word, 16) || bit_at(word, 0)));
    }
    if (!is_ordered && !access.is_load) { /* It may fail, and store nothing. */
        emit_unknown_store(word, access.size << is_pair, out);
        ts_emit_unknown(out, target_at(word, 16));
        return is_pair || !has_second;
    }
    if (is_pair)
        emit_pair(word, access, 0, out);
    else
        emit_at_base(word, 0, access, 0, out);
    return !has_status && (is_pair ? source_at(word, 0) != source_at(word, 10) : !has_second);
}

/* The bytes that ld1 to ld4 or st1 to st4 move. 0 for an unallocated encoding. */
static unsigned structure_size(uint32_t word)
{
    unsigned size = ts_field(word, 11, 10);
    if (!bit_at(word, 24)) {
        static const uint8_t registers[16] = {4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2};
        return bit_at(word, 21) ? 0 : registers[ts_field(word, 15, 12)] * (8u << bit_at(word, 30));
    }
    unsigned count = (bit_at(word, 13) << 1 | bit_at(word, 21)) + 1;
    switch (ts_field(word, 15, 14)) {
    case 0:
        return count;
    case 1:
        return size & 1 ? 0 : count * 2;
    case 2:
        return size == 0 ? count * 4 : size == 1 && !bit_at(word, 12) ? count * 8 : 0;
    default: /* ld1r */
        return bit_at(word, 22) && !bit_at(word, 12) ? count << size : 0;
    }
}

static bool decode_structures(uint32_t word, struct ts_instruction *out)
{
    struct access access = {
        .size = structure_size(word), .is_load = bit_at(word, 22), .is_vector = true};
    emit_at_base(word, 0, access, 0, out);
    unsigned step = source_at(word, 16);
    if (bit_at(word, 23))
        ts_emit(out, TS_OP_ADD, base_of(word), base_of(word), step, step != NONE,
                step == NONE ? access.size : 0);
    return access.size && !bit_at(word, 31) && (bit_at(word, 23) || step == 0);
}

/* stg, stzg, st2g, stz2g, ldg and their forms for whole blocks. */
static bool decode_tags(uint32_t word, struct ts_instruction *out)
{
    unsigned opc = ts_field(word, 23, 22), form = ts_field(word, 11, 10);
    int64_t offset = unscaled_offset(word) * 16;
    if (form == 0) {
        if (opc == 0)
            emit_unknown_store(word, 0, out);
        return (opc == 1 || offset == 0) && (opc % 2 == 0 || forget_target(word, out));
    }
    if (opc & 1)
        ts_emit_sized(out, TS_OP_STORE, NONE, base_of(word), form == POST_INDEX ? 0 : offset,
                      opc == 1 ? 16 : 32);
    if (form == POST_INDEX || form == PRE_INDEX)
        move_base(word, offset, out);
    return true;
}

/* cpy and set, which are memcpy and memset in three steps. */
static bool decode_memory_operation(uint32_t word, struct ts_instruction *out)
{
    enum { SET = 3 };
    ts_emit_sized(out, TS_OP_STORE, NONE, source_at(word, 0), 0, 0);
    ts_emit_unknown(out, target_at(word, 5));
    if (ts_field(word, 23, 22) != SET)
        ts_emit_unknown(out, target_at(word, 16));
    out->spoiled_flags = 1;
    return ts_field(word, 31, 30) == 0 && forget_target(word, out);
}

bool ts_aarch64_decode_memory(uint32_t word, uint64_t address, struct ts_instruction *out)
{
    switch (ts_field(word, 29, 28)) {
    case 3:
        return decode_single(word, out);
    case 2:
        return decode_pair(word, out);
    case 0:
        if (bit_at(word, 26))
            return decode_structures(word, out);
        return !bit_at(word, 24) && decode_exclusive(word, out);
    default:
        break;
    }
    if (!bit_at(word, 24))
        return decode_literal(word, address, out);
    if (matches(word, 0xff200000, 0xd9200000))
        return decode_tags(word, out);
    if (matches(word, 0x00200c00, 0x00000400))
        return decode_memory_operation(word, out);
    struct access access = single_access(word); /* ldapur and stlur */
    return matches(word, 0x04200c00, 0) && access.size && !access.is_prefetch &&
           emit_at_base(word, 0, access, unscaled_offset(word), out);
}
