/* PowerPC's floating-point, AltiVec and VSX arithmetic. Only a few of these write a general
 * register or a condition. Where one encoding of a group sets a field, all of it is said to. */
#include "core/isa/ppc.h"

enum { FLOAT_FIELD = 1, VECTOR_FIELD = 6 };

static bool is_among(unsigned opcode, const uint16_t *opcodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (opcodes[i] == opcode)
            return true;
    return false;
}

static bool vector_writes_rt(const struct ppc_decoder *decoder)
{
    enum { MADDHD = 48, MADDHDU, MADDLD = 51, VGNB = 1228, VCLZLSBB = 1538, VEXPANDBM = 1602 };
    /* vextublx, vextuhlx, vextuwlx, vextubrx, vextuhrx, vextuwrx */
    static const uint16_t extractions[] = {1549, 1613, 1677, 1805, 1869, 1933};
    /* Under vexpandbm, RA chooses vextractbm and its like, and vcntmbb and its like. */
    const uint64_t to_general = TS_BITS(8, 12) | TS_BITS(24, 31);
    unsigned opcode = ppc_field(decoder, 10, 0), column = ppc_field(decoder, 5, 0);
    return column == MADDHD || column == MADDHDU || column == MADDLD || opcode == VGNB ||
           is_among(opcode | 1, extractions, TS_COUNT(extractions)) ||
           (opcode == VCLZLSBB && ppc_ra(decoder) <= 1) ||
           (opcode == VEXPANDBM && to_general >> ppc_ra(decoder) & 1);
}

bool ts_ppc_vector(struct ppc_decoder *decoder)
{
    enum { VCMPUQ = 257, VCMPSQ = 321, DECIMAL = 1 };
    const uint64_t unallocated = TS_BITS(16, 19) | TS_BIT(50) | TS_BITS(52, 58);
    const uint64_t unallocated_sums =
        TS_BIT(7) | TS_BIT(11) | TS_BIT(15) | TS_BIT(23) | TS_BIT(27) | TS_BIT(31);
    const uint64_t may_record = TS_BITS(6, 7) | TS_BIT(13); /* vcmpequb., vstribl. */
    unsigned opcode = ppc_field(decoder, 10, 0), column = ppc_field(decoder, 5, 0);
    if (vector_writes_rt(decoder))
        ts_emit_unknown(decoder->out, ppc_rt(decoder));
    else if (opcode == VCMPUQ || opcode == VCMPSQ)
        ppc_spoil(decoder, ppc_result_field(decoder));
    else if (column == DECIMAL || (may_record >> column & 1 && ppc_bit(decoder, 10)))
        ppc_spoil(decoder, VECTOR_FIELD);
    return !((column ? unallocated >> column : unallocated_sums >> ppc_field(decoder, 10, 6)) & 1);
}

bool ts_ppc_vector_scalar(struct ppc_decoder *decoder)
{
    enum { XSXEXPDP = 347, XVTLSBB = 475, SELECT = 3 };
    /* xscmpudp, xscmpodp, xscmpexpdp, xstdivdp, xvtdivsp, xvtdivdp */
    static const uint16_t tests_of_two[] = {35, 43, 59, 61, 93, 125};
    /* xstsqrtdp, xvtsqrtsp, xvtsqrtdp, xststdcsp, xststdcdp */
    static const uint16_t tests_of_one[] = {106, 170, 234, 298, 362};
    /* xvcmpeqsp., xvcmpgtsp., xvcmpgesp., xvcmpnesp., and the same on doubles */
    static const uint16_t recording[] = {195, 203, 211, 219, 227, 235, 243, 251};
    unsigned of_two = ppc_field(decoder, 10, 3), of_one = ppc_field(decoder, 10, 2);
    if (ppc_field(decoder, 5, 4) == SELECT)
        return true;
    if (of_one == XSXEXPDP && ppc_ra(decoder) <= 1)
        ts_emit_unknown(decoder->out, ppc_rt(decoder));
    else if (is_among(of_two, tests_of_two, TS_COUNT(tests_of_two)) ||
             is_among(of_one, tests_of_one, TS_COUNT(tests_of_one)) ||
             (of_one == XVTLSBB && ppc_ra(decoder) == 2))
        ppc_spoil(decoder, ppc_result_field(decoder));
    else if (is_among(of_two, recording, TS_COUNT(recording)))
        ppc_spoil(decoder, VECTOR_FIELD);
    return true;
}

bool ts_ppc_floating_point(struct ppc_decoder *decoder)
{
    enum { DOUBLE = 63, COMPARISONS = 0 };
    /* fcmpu, fcmpo, mcrfs, ftdiv and ftsqrt; the decimal tests; those on quad precision. */
    static const uint16_t tests[] = {0,   32,  64,  128, 160, 130, 162, 194, 706,
                                     226, 738, 642, 674, 675, 132, 164, 644, 708};
    const uint64_t double_columns = TS_BIT(0) | TS_BITS(2, 8) | TS_BIT(12) | TS_BITS(14, 15) |
                                    TS_BIT(18) | TS_BITS(20, 26) | TS_BITS(28, 31);
    unsigned column = ppc_field(decoder, 5, 1);
    bool is_test = is_among(ppc_field(decoder, 10, 1), tests, TS_COUNT(tests));
    if (is_test)
        ppc_spoil(decoder, ppc_result_field(decoder));
    else if (ppc_bit(decoder, 0))
        ppc_spoil(decoder, FLOAT_FIELD);
    /* Single precision shares its opcode with the matrix unit, which fills the gaps. */
    if (ppc_field(decoder, 31, 26) != DOUBLE)
        return column > 1;
    return column == COMPARISONS ? is_test : double_columns >> column & 1;
}
