/* PowerPC's primary opcode 31: arithmetic on registers, and indexed loads and stores. */
#include "core/isa/ppc.h"

enum { EXTENDED_OPCODES = 1024 };

/* By extended opcode. */
static const struct ppc_access accesses[EXTENDED_OPCODES] = {
    [87] = {1, 0},                                      /* lbzx */
    [119] = {1, PPC_UPDATE},                            /* lbzux */
    [279] = {2, 0},                                     /* lhzx */
    [311] = {2, PPC_UPDATE},                            /* lhzux */
    [343] = {2, PPC_SIGNED},                            /* lhax */
    [375] = {2, PPC_SIGNED | PPC_UPDATE},               /* lhaux */
    [23] = {4, 0},                                      /* lwzx */
    [55] = {4, PPC_UPDATE},                             /* lwzux */
    [341] = {4, PPC_SIGNED},                            /* lwax */
    [373] = {4, PPC_SIGNED | PPC_UPDATE},               /* lwaux */
    [21] = {8, 0},                                      /* ldx */
    [53] = {8, PPC_UPDATE},                             /* ldux */
    [215] = {1, PPC_STORE},                             /* stbx */
    [247] = {1, PPC_STORE | PPC_UPDATE},                /* stbux */
    [407] = {2, PPC_STORE},                             /* sthx */
    [439] = {2, PPC_STORE | PPC_UPDATE},                /* sthux */
    [151] = {4, PPC_STORE},                             /* stwx */
    [183] = {4, PPC_STORE | PPC_UPDATE},                /* stwux */
    [149] = {8, PPC_STORE},                             /* stdx */
    [181] = {8, PPC_STORE | PPC_UPDATE},                /* stdux */
    [790] = {2, PPC_OPAQUE},                            /* lhbrx */
    [534] = {4, PPC_OPAQUE},                            /* lwbrx */
    [532] = {8, PPC_OPAQUE},                            /* ldbrx */
    [918] = {2, PPC_STORE | PPC_OPAQUE},                /* sthbrx */
    [662] = {4, PPC_STORE | PPC_OPAQUE},                /* stwbrx */
    [660] = {8, PPC_STORE | PPC_OPAQUE},                /* stdbrx */
    [52] = {1, 0},                                      /* lbarx */
    [116] = {2, 0},                                     /* lharx */
    [20] = {4, 0},                                      /* lwarx */
    [84] = {8, 0},                                      /* ldarx */
    [276] = {16, PPC_OPAQUE},                           /* lqarx */
    [694] = {1, PPC_STORE | PPC_OPAQUE},                /* stbcx. */
    [726] = {2, PPC_STORE | PPC_OPAQUE},                /* sthcx. */
    [150] = {4, PPC_STORE | PPC_OPAQUE},                /* stwcx. */
    [214] = {8, PPC_STORE | PPC_OPAQUE},                /* stdcx. */
    [182] = {16, PPC_STORE | PPC_OPAQUE},               /* stqcx. */
    [535] = {4, PPC_FLOAT},                             /* lfsx */
    [567] = {4, PPC_FLOAT | PPC_UPDATE},                /* lfsux */
    [599] = {8, PPC_FLOAT},                             /* lfdx */
    [631] = {8, PPC_FLOAT | PPC_UPDATE},                /* lfdux */
    [855] = {4, PPC_FLOAT},                             /* lfiwax */
    [887] = {4, PPC_FLOAT},                             /* lfiwzx */
    [791] = {16, PPC_FLOAT},                            /* lfdpx */
    [663] = {4, PPC_FLOAT | PPC_STORE},                 /* stfsx */
    [695] = {4, PPC_FLOAT | PPC_STORE | PPC_UPDATE},    /* stfsux */
    [727] = {8, PPC_FLOAT | PPC_STORE},                 /* stfdx */
    [759] = {8, PPC_FLOAT | PPC_STORE | PPC_UPDATE},    /* stfdux */
    [983] = {4, PPC_FLOAT | PPC_STORE},                 /* stfiwx */
    [919] = {16, PPC_FLOAT | PPC_STORE},                /* stfdpx */
    [7] = {1, PPC_VECTOR},                              /* lvebx */
    [39] = {2, PPC_VECTOR | PPC_ALIGNED},               /* lvehx */
    [71] = {4, PPC_VECTOR | PPC_ALIGNED},               /* lvewx */
    [103] = {16, PPC_VECTOR | PPC_ALIGNED},             /* lvx */
    [359] = {16, PPC_VECTOR | PPC_ALIGNED},             /* lvxl */
    [135] = {1, PPC_VECTOR | PPC_STORE},                /* stvebx */
    [167] = {2, PPC_VECTOR | PPC_STORE | PPC_ALIGNED},  /* stvehx */
    [199] = {4, PPC_VECTOR | PPC_STORE | PPC_ALIGNED},  /* stvewx */
    [231] = {16, PPC_VECTOR | PPC_STORE | PPC_ALIGNED}, /* stvx */
    [487] = {16, PPC_VECTOR | PPC_STORE | PPC_ALIGNED}, /* stvxl */
    [781] = {1, PPC_EITHER},                            /* lxsibzx */
    [813] = {2, PPC_EITHER},                            /* lxsihzx */
    [12] = {4, PPC_EITHER},                             /* lxsiwzx */
    [76] = {4, PPC_EITHER},                             /* lxsiwax */
    [524] = {4, PPC_EITHER},                            /* lxsspx */
    [588] = {8, PPC_EITHER},                            /* lxsdx */
    [364] = {4, PPC_EITHER},                            /* lxvwsx */
    [332] = {8, PPC_EITHER},                            /* lxvdsx */
    [13] = {1, PPC_EITHER},                             /* lxvrbx */
    [45] = {2, PPC_EITHER},                             /* lxvrhx */
    [77] = {4, PPC_EITHER},                             /* lxvrwx */
    [109] = {8, PPC_EITHER},                            /* lxvrdx */
    [268] = {16, PPC_EITHER},                           /* lxvx */
    [876] = {16, PPC_EITHER},                           /* lxvb16x */
    [812] = {16, PPC_EITHER},                           /* lxvh8x */
    [780] = {16, PPC_EITHER},                           /* lxvw4x */
    [844] = {16, PPC_EITHER},                           /* lxvd2x */
    [333] = {32, PPC_FLOAT},                            /* lxvpx */
    [909] = {1, PPC_EITHER | PPC_STORE},                /* stxsibx */
    [941] = {2, PPC_EITHER | PPC_STORE},                /* stxsihx */
    [140] = {4, PPC_EITHER | PPC_STORE},                /* stxsiwx */
    [652] = {4, PPC_EITHER | PPC_STORE},                /* stxsspx */
    [716] = {8, PPC_EITHER | PPC_STORE},                /* stxsdx */
    [141] = {1, PPC_EITHER | PPC_STORE},                /* stxvrbx */
    [173] = {2, PPC_EITHER | PPC_STORE},                /* stxvrhx */
    [205] = {4, PPC_EITHER | PPC_STORE},                /* stxvrwx */
    [237] = {8, PPC_EITHER | PPC_STORE},                /* stxvrdx */
    [396] = {16, PPC_EITHER | PPC_STORE},               /* stxvx */
    [1004] = {16, PPC_EITHER | PPC_STORE},              /* stxvb16x */
    [940] = {16, PPC_EITHER | PPC_STORE},               /* stxvh8x */
    [908] = {16, PPC_EITHER | PPC_STORE},               /* stxvw4x */
    [972] = {16, PPC_EITHER | PPC_STORE},               /* stxvd2x */
    [461] = {32, PPC_FLOAT | PPC_STORE},                /* stxvpx */
};

enum kind {
    UNALLOCATED,
    NOTHING, /* Changes no general register, condition or memory. */
    RT,      /* RT becomes unknown. */
    RA,
    RT_RECORDS, /* Likewise, and bit 0 asks for cr0 to be set. */
    RA_RECORDS,
    FIELD, /* Sets the field BF. */
    FIELDS,
    CR0,
    ADD,
    SUBTRACT,
    NEGATE,
    AND,
    OR,
    EXTEND,
    SHIFT_WORD,
    SHIFT_DOUBLEWORD,
    EXTEND_AND_SHIFT,
    COMPARE,
    TRAP,
    FROM_SPECIAL,
    TO_SPECIAL,
    LOAD_STRING,
    STORE_SOME, /* Stores at RA as many bytes as a register or field says. */
    ATOMIC_LOAD,
    CLEAR_BLOCK,
    STORE_HASH,
};

#define OR_WITH_OVERFLOW(opcode, kind) [opcode] = (kind), [(opcode) + 512] = (kind)

/* clang-format off */
static const uint8_t kinds[EXTENDED_OPCODES] = {
    /* add, addc */
    OR_WITH_OVERFLOW(266, ADD), OR_WITH_OVERFLOW(10, ADD),
    /* subf, subfc */
    OR_WITH_OVERFLOW(40, SUBTRACT), OR_WITH_OVERFLOW(8, SUBTRACT),
    /* neg */
    OR_WITH_OVERFLOW(104, NEGATE),
    /* subfe, adde, subfze, addze, subfme, addme, mulld, mullw, divdeu, divweu, divde, divwe, divdu,
     * divwu, divd, divw, mulhdu, mulhwu, mulhd, mulhw */
    OR_WITH_OVERFLOW(136, RT_RECORDS), OR_WITH_OVERFLOW(138, RT_RECORDS),
    OR_WITH_OVERFLOW(200, RT_RECORDS), OR_WITH_OVERFLOW(202, RT_RECORDS),
    OR_WITH_OVERFLOW(232, RT_RECORDS), OR_WITH_OVERFLOW(234, RT_RECORDS),
    OR_WITH_OVERFLOW(233, RT_RECORDS), OR_WITH_OVERFLOW(235, RT_RECORDS),
    OR_WITH_OVERFLOW(393, RT_RECORDS), OR_WITH_OVERFLOW(395, RT_RECORDS),
    OR_WITH_OVERFLOW(425, RT_RECORDS), OR_WITH_OVERFLOW(427, RT_RECORDS),
    OR_WITH_OVERFLOW(457, RT_RECORDS), OR_WITH_OVERFLOW(459, RT_RECORDS),
    OR_WITH_OVERFLOW(489, RT_RECORDS), OR_WITH_OVERFLOW(491, RT_RECORDS), [9] = RT_RECORDS,
    [11] = RT_RECORDS, [73] = RT_RECORDS, [75] = RT_RECORDS,
    /* mfcr, mfmsr, mftb, addg6s, addex, modud, moduw, modsd, modsw, darn, setb, setbc, setbcr,
     * setnbc, setnbcr */
    [19] = RT, [83] = RT, [371] = RT, [74] = RT, [170] = RT, [265] = RT, [267] = RT, [777] = RT,
    [779] = RT, [755] = RT, [128] = RT, [384] = RT, [416] = RT, [448] = RT, [480] = RT,
    /* and, andc */
    [28] = AND, [60] = AND,
    /* or */
    [444] = OR,
    /* extsb, extsh, extsw */
    [954] = EXTEND, [922] = EXTEND, [986] = EXTEND,
    /* srawi */
    [824] = SHIFT_WORD,
    /* sradi, sradi */
    [826] = SHIFT_DOUBLEWORD, [827] = SHIFT_DOUBLEWORD,
    /* extswsli, extswsli */
    [890] = EXTEND_AND_SHIFT, [891] = EXTEND_AND_SHIFT,
    /* nor, eqv, xor, orc, nand, slw, sld, srw, srd, sraw, srad, cntlzw, cntlzd, cnttzw, cnttzd */
    [124] = RA_RECORDS, [284] = RA_RECORDS, [316] = RA_RECORDS, [412] = RA_RECORDS,
    [476] = RA_RECORDS, [24] = RA_RECORDS, [27] = RA_RECORDS, [536] = RA_RECORDS,
    [539] = RA_RECORDS, [792] = RA_RECORDS, [794] = RA_RECORDS, [26] = RA_RECORDS,
    [58] = RA_RECORDS, [538] = RA_RECORDS, [570] = RA_RECORDS,
    /* popcntb, popcntw, popcntd, prtyw, prtyd, brh, brw, brd, cntlzdm, cnttzdm, pdepd, pextd,
     * cfuged, bpermd, cdtbcd, cbcdtd, cmpb, mfvsrd, mfvsrwz, mfvsrld */
    [122] = RA, [378] = RA, [506] = RA, [154] = RA, [186] = RA, [219] = RA, [155] = RA, [187] = RA,
    [59] = RA, [571] = RA, [156] = RA, [188] = RA, [220] = RA, [252] = RA, [282] = RA, [314] = RA,
    [508] = RA, [51] = RA, [115] = RA, [307] = RA,
    /* cmp, cmpl */
    [0] = COMPARE, [32] = COMPARE,
    /* cmprb, cmpeqb, mcrxr, mcrxrx, tcheck */
    [192] = FIELD, [224] = FIELD, [512] = FIELD, [576] = FIELD, [718] = FIELD,
    /* tbegin., tend., tsr., tabortwc., tabortdc., tabortwci., tabortdci., tabort. */
    [654] = CR0, [686] = CR0, [750] = CR0, [782] = CR0, [814] = CR0, [846] = CR0, [878] = CR0,
    [910] = CR0,
    /* mtcrf */
    [144] = FIELDS,
    /* tw, td */
    [4] = TRAP, [68] = TRAP,
    /* mfspr */
    [339] = FROM_SPECIAL,
    /* mtspr */
    [467] = TO_SPECIAL,
    /* lswi */
    [597] = LOAD_STRING,
    /* stswx, stswi, stxvl, stxvll, stwat, stdat */
    [661] = STORE_SOME, [725] = STORE_SOME, [397] = STORE_SOME, [429] = STORE_SOME,
    [710] = STORE_SOME, [742] = STORE_SOME,
    /* lwat, ldat */
    [582] = ATOMIC_LOAD, [614] = ATOMIC_LOAD,
    /* dcbz */
    [1014] = CLEAR_BLOCK,
    /* hashst, hashstp */
    [722] = STORE_HASH, [658] = STORE_HASH,
    /* mtvsrd, mtvsrwa, mtvsrwz, mtvsrws, mtvsrdd, xxsetaccz, lvsl, lvsr, lxvl, lxvll, hashchk,
     * hashchkp, mtmsr, mtmsrd, sync, eieio, wait, icbt, icbi, dcbst, dcbf, dcbtst, dcbt, dcba, dst,
     * dstst, dss */
    [179] = NOTHING, [211] = NOTHING, [243] = NOTHING, [403] = NOTHING, [435] = NOTHING,
    [177] = NOTHING, [6] = NOTHING, [38] = NOTHING, [269] = NOTHING, [301] = NOTHING,
    [754] = NOTHING, [690] = NOTHING, [146] = NOTHING, [178] = NOTHING, [598] = NOTHING,
    [854] = NOTHING, [30] = NOTHING, [22] = NOTHING, [982] = NOTHING, [54] = NOTHING,
    [86] = NOTHING, [246] = NOTHING, [278] = NOTHING, [758] = NOTHING, [342] = NOTHING,
    [374] = NOTHING, [822] = NOTHING,
};
/* clang-format on */

static bool finish(struct ppc_decoder *decoder, unsigned result)
{
    if (ppc_bit(decoder, 0))
        ts_ppc_record(decoder, result);
    return true;
}

static bool sum(struct ppc_decoder *decoder, unsigned first, unsigned second, int32_t scale)
{
    ts_emit(decoder->out, TS_OP_ADD, ppc_rt(decoder), first, second, scale, 0);
    return finish(decoder, ppc_rt(decoder));
}

static bool logic(struct ppc_decoder *decoder, enum ts_op_kind kind, bool complement)
{
    unsigned target = ppc_ra(decoder), first = ppc_rt(decoder), second = ppc_rb(decoder);
    if (complement)
        ts_emit(decoder->out, kind, target, first, second, -1, -1);
    else if (first != second)
        ts_emit(decoder->out, kind, target, first, second, 1, 0);
    else
        ts_emit_move(decoder->out, target, first);
    return finish(decoder, target);
}

/* Extends the low `size` bytes of RS with their sign, and shifts them right, or left if `amount` is
 * negative. */
static bool extend_and_shift(struct ppc_decoder *decoder, unsigned size, int amount)
{
    unsigned target = ppc_ra(decoder), source = ppc_rt(decoder);
    if (size < decoder->word_size || !amount) {
        ts_emit_extend(decoder->out, target, source, size, true);
        source = target;
    }
    if (amount < 0)
        ts_emit_shift_left(decoder->out, target, source, (unsigned)-amount);
    else if (amount)
        ts_emit_shift_right(decoder->out, target, source, (unsigned)amount, true);
    return size <= decoder->word_size && finish(decoder, target);
}

/* The register that mfspr or mtspr names, if it is one that we follow. */
static unsigned special_register(const struct ppc_decoder *decoder)
{
    enum { SPR_LR = 8, SPR_CTR = 9 };
    unsigned number = ppc_rb(decoder) << 5 | ppc_ra(decoder);
    return number == SPR_LR ? PPC_LR : number == SPR_CTR ? PPC_CTR : TS_NO_REGISTER;
}

static bool move_special(struct ppc_decoder *decoder, unsigned target, unsigned source)
{
    if (source == TS_NO_REGISTER)
        ts_emit_unknown(decoder->out, target);
    else if (target != TS_NO_REGISTER)
        ts_emit_move(decoder->out, target, source);
    return !ppc_bit(decoder, 0);
}

static bool unknown(struct ppc_decoder *decoder, unsigned target)
{
    ts_emit_unknown(decoder->out, target);
    return true;
}

static bool store_unknown(struct ppc_decoder *decoder, unsigned base, int64_t offset, unsigned size)
{
    ts_emit_sized(decoder->out, TS_OP_STORE, TS_NO_REGISTER, base, offset, size);
    return true;
}

static bool load_string(struct ppc_decoder *decoder)
{
    unsigned bytes = ppc_rb(decoder) ? ppc_rb(decoder) : 32;
    for (unsigned i = 0; i * 4 < bytes; i++)
        ts_emit_unknown(decoder->out, (ppc_rt(decoder) + i) % 32);
    return true;
}

/* stswx and dcbz add RB to RA. How long a cache block is, and so where it starts, varies. */
static bool store_indexed(struct ppc_decoder *decoder)
{
    ts_emit(decoder->out, TS_OP_STORE, TS_NO_REGISTER, ppc_base(decoder), ppc_rb(decoder), 1, 0);
    return true;
}

static bool decode_kind(struct ppc_decoder *decoder, unsigned opcode)
{
    enum { CMP = 0, ANDC = 60, STSWX = 661, EXTSH = 922, EXTSB = 954, HASH_REACH = 512 };
    unsigned rt = ppc_rt(decoder), ra = ppc_ra(decoder), rb = ppc_rb(decoder);
    int long_shift = (int)(ppc_field(decoder, 1, 1) << 5 | rb);
    switch ((enum kind)kinds[opcode]) {
    case UNALLOCATED:
        break;
    case NOTHING:
        return true;
    case RT:
        return unknown(decoder, rt) && !ppc_bit(decoder, 0);
    case RA:
        return unknown(decoder, ra);
    case RT_RECORDS:
        return unknown(decoder, rt) && finish(decoder, rt);
    case RA_RECORDS:
        return unknown(decoder, ra) && finish(decoder, ra);
    case FIELD:
        return ppc_spoil(decoder, ppc_result_field(decoder));
    case FIELDS:
        TS_EACH_BIT (bit, ppc_field(decoder, 19, 12))
            ppc_spoil(decoder, 7 - (unsigned)bit);
        return true;
    case CR0:
        return ppc_spoil(decoder, 0);
    case ADD:
        return sum(decoder, ra, rb, 1);
    case SUBTRACT:
        return sum(decoder, rb, ra, -1);
    case NEGATE:
        return !rb && sum(decoder, TS_NO_REGISTER, ra, -1);
    case AND:
        return logic(decoder, TS_OP_AND, opcode == ANDC);
    case OR:
        return logic(decoder, TS_OP_OR, false);
    case EXTEND:
        return !rb && extend_and_shift(decoder, opcode == EXTSB ? 1 : opcode == EXTSH ? 2 : 4, 0);
    case SHIFT_WORD:
        return extend_and_shift(decoder, 4, (int)rb);
    case SHIFT_DOUBLEWORD:
        return extend_and_shift(decoder, 8, long_shift);
    case EXTEND_AND_SHIFT:
        return decoder->word_size > 4 && extend_and_shift(decoder, 4, -long_shift);
    case COMPARE:
        return ts_ppc_compare(decoder, rb, 0, opcode == CMP) && !ppc_bit(decoder, 0);
    case TRAP:
        return ts_ppc_trap_if(decoder, ra == rb);
    case FROM_SPECIAL:
        return move_special(decoder, rt, special_register(decoder));
    case TO_SPECIAL:
        return move_special(decoder, special_register(decoder), rt);
    case LOAD_STRING:
        return load_string(decoder);
    case STORE_SOME:
        return opcode == STSWX ? store_indexed(decoder)
                               : store_unknown(decoder, ppc_base(decoder), 0, 0);
    case ATOMIC_LOAD:
        return store_unknown(decoder, ppc_base(decoder), 0, 0) && unknown(decoder, rt);
    case CLEAR_BLOCK:
        return store_indexed(decoder);
    case STORE_HASH:
        return store_unknown(decoder, ra,
                             (int64_t)(ppc_field(decoder, 0, 0) << 5 | rt) * 8 - HASH_REACH, 8);
    }
    return false;
}

bool ts_ppc_extended(struct ppc_decoder *decoder)
{
    enum { ISEL = 15, RESERVING_LOAD = 20, CONDITIONAL_STORE = 22 };
    unsigned opcode = ppc_field(decoder, 10, 1), column = ppc_field(decoder, 5, 1);
    struct ppc_access access = accesses[opcode];
    if (column == ISEL)
        return unknown(decoder, ppc_rt(decoder));
    if (!access.size)
        return decode_kind(decoder, opcode);
    if (column == CONDITIONAL_STORE && access.flags & PPC_STORE)
        ppc_spoil(decoder, 0);
    else if (ppc_bit(decoder, 0) && !(access.flags & PPC_EITHER) && column != RESERVING_LOAD)
        return false;
    return ts_ppc_access(decoder, access, ppc_rb(decoder), 0);
}
