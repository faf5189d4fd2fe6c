#include "core/isa/vector_use.h"

struct vector_form {
    uint32_t mask, value;
};

static bool is_form(uint32_t word, uint32_t mask, uint32_t value)
{
    return (word & mask) == value;
}

static bool is_any_form(uint32_t word, const struct vector_form *forms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_form(word, forms[i].mask, forms[i].value))
            return true;
    return false;
}

static bool has_bit(uint32_t word, unsigned bit)
{
    return ts_field(word, bit, bit);
}

/* The mask of the register whose number is in the five bits from `low`. */
static uint32_t register_at(uint32_t word, unsigned low)
{
    return (uint32_t)TS_BIT(ts_field(word, low + 4, low));
}

static void add_move(struct ts_vector_use *out, uint32_t to, uint32_t from)
{
    out->written |= to;
    out->copied_in |= to;
    out->copied_out |= from;
}

/* The first operation that accesses vector registers, or op_count. */
static unsigned first_vector_op(const struct ts_instruction *instruction)
{
    unsigned op = 0;
    while (op < instruction->op_count && !instruction->ops[op].vector)
        op++;
    return op;
}

/* How much of each register an access moves, and in what order. */
enum layout { WHOLE, INTERLEAVED, PART };

/* Bit n of `list` stands for register `first + n`. Whole ones lie `spacing` bytes apart. */
static void add_accesses(const struct ts_instruction *instruction, unsigned op, unsigned first,
                         uint32_t list, unsigned spacing, enum layout layout,
                         struct ts_vector_use *out)
{
    if (op == instruction->op_count)
        return;
    bool loads = instruction->ops[op].kind == TS_OP_LOAD;
    unsigned offset = 0;
    TS_EACH_BIT (n, list) {
        unsigned vector = (first + (unsigned)n) % TS_VECTOR_COUNT;
        uint32_t bit = (uint32_t)TS_BIT(vector);
        out->written |= loads ? bit : 0;
        if (layout == INTERLEAVED)
            add_move(out, loads ? bit : 0, loads ? 0 : bit);
        if (layout == WHOLE && out->access_count < TS_VECTOR_COUNT)
            out->accesses[out->access_count++] =
                (struct ts_vector_access){(uint8_t)vector, (uint8_t)op, (uint8_t)offset};
        offset += spacing;
    }
}

/* Operations that move one register each, whole if they are of 8 to `widest` bytes. */
static void add_plain_accesses(const struct ts_instruction *instruction, unsigned widest,
                               enum layout otherwise, struct ts_vector_use *out)
{
    for (unsigned i = 0; i < instruction->op_count; i++) {
        const struct ts_op *op = &instruction->ops[i];
        if (op->vector && op->vector <= TS_VECTOR_COUNT)
            add_accesses(instruction, i, op->vector - 1U, 1, 0,
                         op->size >= TS_VECTOR_SLOT_SIZE && op->size <= widest ? WHOLE : otherwise,
                         out);
    }
}

/* ld1 to ld4 and st1 to st4. */
static void aarch64_structure(uint32_t word, const struct ts_instruction *instruction,
                              struct ts_vector_use *out)
{
    static const uint8_t lists[16] = {
        [0] = 15, [2] = 15, [4] = 7, [6] = 7, [7] = 1, [8] = 3, [10] = 3};
    enum { REPLICATES = 3, WORD_OR_DOUBLE = 2 };
    unsigned op = first_vector_op(instruction), first = ts_field(word, 4, 0);
    bool is_quad = has_bit(word, 30);
    if (!has_bit(word, 24)) {
        add_accesses(instruction, op, first, lists[ts_field(word, 15, 12)], is_quad ? 16 : 8,
                     has_bit(word, 13) ? WHOLE : INTERLEAVED, out);
        return;
    }
    unsigned count = (ts_field(word, 13, 13) << 1 | has_bit(word, 21)) + 1;
    unsigned width = ts_field(word, 15, 14);
    if (!is_quad || width == REPLICATES) /* Otherwise the lane is in the high half. */
        add_accesses(instruction, op, first, (uint32_t)TS_BIT(count) - 1, TS_VECTOR_SLOT_SIZE,
                     width == WORD_OR_DOUBLE && has_bit(word, 10) ? WHOLE : PART, out);
}

static void aarch64_simd(uint32_t word, const struct ts_instruction *instruction,
                         struct ts_vector_use *out)
{
    static const struct vector_form spare_low_half[] = {
        {0xffffcc00, 0x9eaf0000}, /* fmov v0.d[1], x0 */
        {0xdf3ffc00, 0x4e212800}, /* xtn2, sqxtun2 */
        {0xdf3fdc00, 0x4e214800}, /* sqxtn2, uqxtn2, fcvtn2 */
        {0xdf20dc00, 0x4e204000}, /* addhn2 and its like */
    };
    uint32_t d = register_at(word, 0), n = register_at(word, 5);
    bool inserts = is_form(word, 0xffe0fc00, 0x4e001c00) || is_form(word, 0xffe08400, 0x6e000400);
    bool narrows_high = is_form(word, 0xdf80e400, 0x4f008400) && ts_field(word, 22, 19); /* shrn2 */
    bool from_general = is_form(word, 0xfffffc00, 0x9e670000) ||
                        is_form(word, 0xffeffc00, 0x4e081c00) ||
                        is_form(word, 0xfffffc00, 0x9eaf0000);
    bool to_general =
        is_form(word, 0xfffffc00, 0x9e660000) || is_form(word, 0xfffffc00, 0x4e083c00);
    bool moves = is_form(word, 0xfffffc00, 0x1e604000) ||                                 /* fmov */
                 (is_form(word, 0xbfe0fc00, 0x0ea01c00) && n == register_at(word, 16)) || /* mov */
                 is_form(word, 0xffef8400, 0x6e080400) || is_form(word, 0xffeffc00, 0x5e080400);
    if (narrows_high || (inserts && has_bit(word, 20)) ||
        is_any_form(word, spare_low_half, TS_COUNT(spare_low_half)))
        d = 0;
    out->general_copied_out |= from_general ? n : 0;
    if (from_general || to_general || moves)
        add_move(out, to_general ? 0 : d, from_general ? 0 : n);
    else if (!instruction->op_count && !instruction->spoiled_flags)
        out->written |= d;
}

/* z8 holds d8. The slots of these have no fixed place, so they count as copies. */
static void aarch64_sve(uint32_t word, const struct ts_instruction *instruction,
                        struct ts_vector_use *out)
{
    static const struct vector_form write_no_vector[] = {
        {0xff20e000, 0x05204000}, /* Permutations of predicates */
        {0xff20e000, 0x45208000}, /* match */
        {0xff204000, 0x65004000}, /* Floating-point comparisons */
        {0xff3ce000, 0x65102000}, /* The same with zero */
        {0xff000000, 0x24000000}, /* Integer comparisons */
    };
    uint32_t d = register_at(word, 0);
    bool is_immediate = is_form(word, 0xff20c000, 0x2520c000);
    bool loads_contiguous = is_form(word, 0xfe000000, 0xa4000000);
    if (is_form(word, 0xffc0e000, 0xe5804000) || is_form(word, 0xfe00c000, 0xe400c000))
        add_move(out, 0, d); /* str and st1 */
    else if (is_form(word, 0xffc0e000, 0x85804000) || loads_contiguous)
        add_move(out, d, 0);
    else if (!has_bit(word, 31) && !instruction->op_count &&
             (is_immediate || !is_form(word, 0xff000000, 0x25000000)) &&
             !is_any_form(word, write_no_vector, TS_COUNT(write_no_vector)))
        out->written |= d;
}

void ts_aarch64_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out)
{
    enum { QUAD = 16 };
    uint32_t word = (uint32_t)ts_load(in->bytes, 4, false);
    if (is_form(word, 0xbe000000, 0x0c000000))
        aarch64_structure(word, in->decoded, out);
    else if (is_form(word, 0x0e000000, 0x0c000000))
        add_plain_accesses(in->decoded, QUAD, PART, out);
    else if (is_form(word, 0x0e000000, 0x0e000000))
        aarch64_simd(word, in->decoded, out);
    else if (is_form(word, 0x1e000000, 0x04000000))
        aarch64_sve(word, in->decoded, out);
}

/* An ARM register field has four bits from `low`, and one more at `extra`. */
static unsigned arm_double(uint32_t word, unsigned low, unsigned extra)
{
    return ts_field(word, extra, extra) << 4 | ts_field(word, low + 3, low);
}

static unsigned arm_single(uint32_t word, unsigned low, unsigned extra)
{
    return ts_field(word, low + 3, low) << 1 | has_bit(word, extra);
}

/* The mask of a double, or of the quad that starts with it. */
static uint32_t arm_mask(unsigned first, bool is_quad)
{
    return (uint32_t)((is_quad ? UINT64_C(3) : 1) << first);
}

static bool arm_neon_writes_quad(uint32_t word)
{
    unsigned opcode = ts_field(word, 11, 8), minor = ts_field(word, 10, 6);
    bool q = has_bit(word, 6);
    if (!has_bit(word, 23))
        return q;
    if (has_bit(word, 4)) {
        bool shifts = ts_field(word, 21, 19) || has_bit(word, 7);
        return shifts && opcode >= 8 && opcode <= 10 ? opcode == 10 : q; /* vshrn, vshll */
    }
    if (ts_field(word, 21, 20) != 3 && !q) /* Long and wide, but for vaddhn and vsubhn. */
        return opcode != 4 && opcode != 6;
    if (ts_field(word, 21, 20) != 3) /* By a scalar: vmlal, vmlsl and vmull are long. */
        return (has_bit(word, 9) && opcode < 12) || has_bit(word, 24);
    if (!has_bit(word, 24) || opcode >= 12) /* vext, vdup */
        return q;
    if (opcode >= 8) /* vtbl */
        return false;
    if (ts_field(word, 17, 16) == 2 && ((minor >= 8 && minor <= 12) || minor == 24 || minor == 28))
        return minor == 12 || minor == 28; /* vmovn, vshll, and vcvt to and from halves */
    return q;
}

static void arm_neon_compute(uint32_t word, struct ts_vector_use *out)
{
    bool is_quad = arm_neon_writes_quad(word);
    uint32_t d = arm_mask(arm_double(word, 12, 22), is_quad);
    uint32_t m = arm_mask(arm_double(word, 0, 5), is_quad);
    if (is_form(word, 0xffb00f10, 0xf2200110) && arm_double(word, 16, 7) == arm_double(word, 0, 5))
        add_move(out, d, m);
    else if (is_form(word, 0xffb30f90, 0xf3b20000)) /* vswp */
        add_move(out, d | m, d | m);
    else /* vtrn, vuzp and vzip write both. */
        out->written |= d | (is_form(word, 0xffb30e10, 0xf3b20000) ? m : 0);
}

/* vld1 to vld4 and vst1 to vst4. */
static void arm_neon_access(uint32_t word, const struct ts_instruction *instruction,
                            struct ts_vector_use *out)
{
    static const uint8_t lists[16] = {0xf, 0x55, 0xf, 0xf, 0x7, 0x15, 0x7, 0x1, 0x3, 0x5, 0x3};
    const uint64_t plain_types = TS_BIT(2) | TS_BIT(6) | TS_BIT(7) | TS_BIT(10);
    enum { ALL_LANES = 3, EVERY_OTHER = 0x55 };
    unsigned op = first_vector_op(instruction), first = arm_double(word, 12, 22);
    unsigned type = ts_field(word, 11, 8);
    if (!has_bit(word, 23)) {
        add_accesses(instruction, op, first, lists[type], TS_VECTOR_SLOT_SIZE,
                     plain_types & TS_BIT(type) ? WHOLE : INTERLEAVED, out);
        return;
    }
    unsigned count = ts_field(word, 9, 8) + 1, width = ts_field(word, 11, 10);
    bool is_spaced = width && has_bit(word, width == 2 ? 6 : 5);
    uint32_t list = is_spaced ? EVERY_OTHER & (TS_BIT(2 * count) - 1) : TS_BIT(count) - 1;
    if (count == 1 && width == ALL_LANES && is_spaced)
        list = 3;
    add_accesses(instruction, op, first, list, 0, PART, out);
}

/* vldr, vstr, vldm and vstm. A double that is half moved may be saved by halves. */
static void arm_vfp_access(uint32_t word, const struct ts_instruction *instruction,
                           struct ts_vector_use *out)
{
    unsigned op = first_vector_op(instruction);
    if (op == instruction->op_count)
        return;
    unsigned halves = instruction->ops[op].size / 4U;
    unsigned first = has_bit(word, 8) && has_bit(word, 9) ? 2 * arm_double(word, 12, 22)
                                                          : arm_single(word, 12, 22);
    if (is_form(word, 0x0f00, 0x0b00))
        halves &= ~1U; /* fstmx pads. */
    unsigned count = (first % 2 + halves + 1) / 2;
    add_accesses(instruction, op, first / 2, (uint32_t)TS_BIT(count) - 1, TS_VECTOR_SLOT_SIZE,
                 (first | halves) % 2 ? INTERLEAVED : WHOLE, out);
}

static void arm_vfp_compute(uint32_t word, struct ts_vector_use *out)
{
    bool is_double = ts_field(word, 9, 8) == 3, is_always = ts_field(word, 31, 28) == 15;
    if (is_form(word, 0x00b00040, 0x00b00040)) {
        unsigned operation = ts_field(word, 19, 16);
        if (!is_always && (operation == 4 || operation == 5)) /* vcmp */
            return;
        if (!is_always && !operation && !has_bit(word, 7))
            add_move(
                out, 0,
                arm_mask(is_double ? arm_double(word, 0, 5) : arm_single(word, 0, 5) / 2, false));
        if (is_always ? operation >= 12
                      : operation == 3 || operation == 9 || operation == 12 || operation == 13)
            is_double = false; /* To an integer or a half. */
        else if (!is_always && operation == 7 && has_bit(word, 7))
            is_double = !is_double;
    }
    uint32_t d =
        arm_mask(is_double ? arm_double(word, 12, 22) : arm_single(word, 12, 22) / 2, false);
    out->written |= d;
    out->copied_in |= out->copied_out ? d : 0;
}

/* vmov and vdup, between general and vector registers. */
static void arm_transfer(uint32_t word, struct ts_vector_use *out)
{
    bool is_pair = !has_bit(word, 25), is_double = has_bit(word, 8);
    uint32_t vectors;
    if (is_pair && !is_double)
        vectors = arm_mask(arm_single(word, 0, 5) / 2, has_bit(word, 5));
    else if (is_pair)
        vectors = arm_mask(arm_double(word, 0, 5), false);
    else if (is_double)
        vectors = arm_mask(arm_double(word, 16, 7), is_form(word, 0x00b00000, 0x00a00000));
    else if (ts_field(word, 23, 21)) /* vmrs, vmsr */
        return;
    else
        vectors = arm_mask(arm_single(word, 16, 7) / 2, false);
    if (has_bit(word, 20)) {
        add_move(out, 0, vectors);
        return;
    }
    add_move(out, vectors, 0);
    out->general_copied_out |=
        TS_BIT(ts_field(word, 15, 12)) | (is_pair ? TS_BIT(ts_field(word, 19, 16)) : 0);
}

/* The ARM encoding of a Thumb instruction, if it is one of VFP or NEON. */
static uint32_t arm_word_of_thumb(const struct ts_encoded_instruction *in)
{
    if (in->decoded->length != 4)
        return 0;
    uint32_t word =
        (uint32_t)(ts_load(in->bytes, 2, false) << 16 | ts_load(in->bytes + 2, 2, false));
    if (is_form(word, 0xef000000, 0xef000000))
        return 0xf2000000 | ts_field(word, 28, 28) << 24 | ts_field(word, 23, 0);
    if (is_form(word, 0xff100000, 0xf9000000))
        return 0xf4000000 | ts_field(word, 23, 0);
    return is_form(word, 0xec000000, 0xec000000) ? word : 0;
}

void ts_arm_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out)
{
    uint32_t word = in->mode & TS_MODE_POINTER_BIT ? arm_word_of_thumb(in)
                                                   : (uint32_t)ts_load(in->bytes, 4, false);
    bool is_always = ts_field(word, 31, 28) == 15;
    if (is_form(word, 0xfe000000, 0xf2000000))
        arm_neon_compute(word, out);
    else if (is_form(word, 0xff100000, 0xf4000000))
        arm_neon_access(word, in->decoded, out);
    else if (is_form(word, 0x0f000e10, 0x0e000a00) || is_form(word, 0x0f000f10, 0x0e000900))
        arm_vfp_compute(word, out);
    else if (is_always && (is_form(word, 0xfd000a00, 0xfc000800) && ts_field(word, 11, 8) != 9))
        out->written |= arm_mask(arm_double(word, 12, 22), has_bit(word, 6)); /* vsdot, vcmla */
    else if (is_always)
        return;
    else if (is_form(word, 0x0fe00ed0, 0x0c400a10) || is_form(word, 0x0f000e10, 0x0e000a10))
        arm_transfer(word, out);
    else if (is_form(word, 0x0e000e00, 0x0c000a00))
        arm_vfp_access(word, in->decoded, out);
}

void ts_ppc_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out)
{
    enum { EXTENDED = 31, SINGLE = 59, VECTOR_SCALAR = 60, DOUBLE = 63, FIRST_ARITHMETIC = 18 };
    enum { FMR = 72, MFVSRD = 51, MTVSRD = 179, XXLOR = 146 };
    /* frsp, fctiw, fneg, fabs, fnabs, fcpsgn, the roundings and conversions, and mffs. */
    static const uint16_t others[] = {12,  14,  15,  40,  264, 136, 8,   392, 424, 456,
                                      488, 814, 815, 846, 942, 943, 974, 142, 143, 583};
    uint32_t word = (uint32_t)ts_load(in->bytes, 4, in->abi->big_endian);
    uint32_t t = register_at(word, 21), b = register_at(word, 11);
    unsigned primary = ts_field(word, 31, 26), extended = ts_field(word, 10, 1);
    bool is_float = primary == SINGLE || primary == DOUBLE, is_low_half = !has_bit(word, 0);
    add_plain_accesses(in->decoded, TS_VECTOR_SLOT_SIZE, INTERLEAVED, out);
    if (primary == DOUBLE && extended == FMR) {
        add_move(out, t, b);
    } else if (primary == VECTOR_SCALAR && extended >> 2 == XXLOR) {
        add_move(out, is_low_half ? t : 0, has_bit(word, 1) ? 0 : b);
    } else if (primary == EXTENDED && extended == MTVSRD) {
        add_move(out, is_low_half ? t : 0, 0);
        out->general_copied_out |= register_at(word, 16);
    } else if (primary == EXTENDED && extended == MFVSRD) {
        add_move(out, 0, is_low_half ? t : 0);
    } else if (primary == VECTOR_SCALAR) {
        out->written |=
            is_low_half && !in->decoded->spoiled_flags && !in->decoded->op_count ? t : 0;
    } else if (is_float) {
        bool writes = ts_field(word, 5, 1) >= FIRST_ARITHMETIC;
        for (size_t i = 0; i < TS_COUNT(others); i++)
            writes |= extended == others[i];
        out->written |= writes ? t : 0;
    }
}

/* With a single-precision ABI, 4 bytes are the whole register, so those count as copies. */
void ts_riscv_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out)
{
    enum { SIGN_INJECTION = 4, COMPARE = 20, TO_INTEGER = 24, MOVE_OUT = 28, MOVE_IN = 30 };
    add_plain_accesses(in->decoded, TS_VECTOR_SLOT_SIZE, INTERLEAVED, out);
    if (in->decoded->length != 4)
        return;
    uint32_t word = (uint32_t)ts_load(in->bytes, 4, false);
    uint32_t d = register_at(word, 7), s = register_at(word, 15);
    unsigned operation = ts_field(word, 31, 27);
    if (is_form(word, 0x73, 0x43)) /* fmadd and its like */
        out->written |= d;
    if (!is_form(word, 0x7f, 0x53) || operation == COMPARE || operation == TO_INTEGER)
        return;
    if (operation == MOVE_OUT) {
        add_move(out, 0, s);
    } else if (operation == MOVE_IN) {
        add_move(out, d, 0);
        out->general_copied_out |= s;
    } else if (operation == SIGN_INJECTION && !ts_field(word, 14, 12) &&
               s == register_at(word, 20)) {
        add_move(out, d, s);
    } else {
        out->written |= d;
    }
}

/* No vector register is kept, but one may keep a general register: movd and movq. */
void ts_x86_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out)
{
    enum { MOVD = 0x6e, ESCAPE = 0x0f, REX = 0x40, VEX3 = 0xc4, VEX2 = 0xc5, EVEX = 0x62 };
    const uint8_t *bytes = in->bytes, *end = bytes + in->decoded->length;
    if (end - bytes < 3 || end[-2] != MOVD || ts_field(end[-1], 7, 6) != 3)
        return;
    bool is_high = false;
    if (*bytes == VEX3 || *bytes == EVEX)
        is_high = !has_bit(bytes[1], 5);
    else if (end[-3] == ESCAPE)
        is_high = end - bytes > 3 && is_form(end[-4], 0xf1, REX | 1);
    else if (*bytes != VEX2)
        return;
    out->general_copied_out |= TS_BIT(ts_field(end[-1], 2, 0) + (is_high ? 8 : 0));
}
