/* PowerPC loads and stores with a displacement, and POWER10's prefixed instructions. */
#include "core/isa/ppc.h"

enum { LMW = 46, STMW = 47, QUADWORD = 16, FIRST_VECTOR = 32 };

/* For struct ts_op: 0 for a general register. */
static unsigned vector_number(const struct ppc_decoder *decoder, unsigned flags)
{
    if (!(flags & (PPC_FLOAT | PPC_VECTOR | PPC_EITHER)))
        return 0;
    bool high = flags & PPC_VECTOR || (flags & PPC_EITHER && ppc_bit(decoder, 0));
    return 1 + ppc_rt(decoder) + (high ? FIRST_VECTOR : 0);
}

/* `where` has the address's fields. */
static bool move_data(struct ppc_decoder *decoder, struct ppc_access access, unsigned data,
                      struct ts_op where)
{
    struct ts_instruction *out = decoder->out;
    bool stores = access.flags & PPC_STORE;
    where.kind = stores ? TS_OP_STORE : TS_OP_LOAD;
    where.size = access.size;
    where.vector = (uint8_t)vector_number(decoder, access.flags);
    where.target = (uint8_t)(where.vector || access.flags & PPC_OPAQUE ? TS_NO_REGISTER : data);
    where.flags |= access.flags & PPC_SIGNED ? TS_OP_SIGNED : 0;
    out->ops[out->op_count++] = where;
    if (where.vector)
        return true;
    bool pair = access.size == QUADWORD;
    if (!stores && access.flags & PPC_OPAQUE) {
        ts_emit_unknown(out, data);
        if (pair)
            ts_emit_unknown(out, data + 1);
    }
    return !(pair && data % 2) && (access.size <= 4 || decoder->word_size > 4);
}

bool ts_ppc_access(struct ppc_decoder *decoder, struct ppc_access access, unsigned index,
                   int64_t offset)
{
    struct ts_instruction *out = decoder->out;
    unsigned data = ppc_rt(decoder), base = ppc_base(decoder);
    int32_t scale = index != TS_NO_REGISTER;
    if (access.flags & PPC_UPDATE) {
        bool is_base = data == base && !vector_number(decoder, access.flags);
        if (base == TS_NO_REGISTER || (is_base && !(access.flags & PPC_STORE)))
            return false;
        /* stwu r1, -16(r1) makes room first, so that nothing is ever seen to lie below sp. */
        if (is_base) {
            ts_emit_move(out, TS_TEMP1, data);
            data = TS_TEMP1;
        }
        ts_emit(out, TS_OP_ADD, base, base, index, scale, offset);
    } else if (access.flags & PPC_ALIGNED) {
        ts_emit(out, TS_OP_ADD, TS_TEMP1, base, index, scale, offset);
        ts_emit(out, TS_OP_AND, TS_TEMP1, TS_TEMP1, TS_NO_REGISTER, 0, -(int64_t)access.size);
        base = TS_TEMP1;
    } else if (base == TS_NO_REGISTER && scale) {
        base = index;
    } else {
        return move_data(
            decoder, access, data,
            (struct ts_op){
                .a = (uint8_t)base, .b = (uint8_t)index, .scale = scale, .immediate = offset});
    }
    return move_data(decoder, access, data,
                     (struct ts_op){.a = (uint8_t)base, .b = TS_NO_REGISTER});
}

/* lmw and stmw move the low words of RT to r31. */
static bool access_multiple(struct ppc_decoder *decoder, bool stores)
{
    int64_t offset = ts_sign_extend(decoder->word, 16);
    for (unsigned reg = ppc_rt(decoder); reg < 32; reg++, offset += 4)
        ts_emit_sized(decoder->out, stores ? TS_OP_STORE : TS_OP_LOAD, reg, ppc_base(decoder),
                      offset, 4);
    return stores || ppc_ra(decoder) < ppc_rt(decoder);
}

/* By primary opcode, the forms with all 16 bits of displacement. */
static const struct ppc_access plain_forms[64] = {
    [32] = {4, 0},                                  /* lwz */
    [33] = {4, PPC_UPDATE},                         /* lwzu */
    [34] = {1, 0},                                  /* lbz */
    [35] = {1, PPC_UPDATE},                         /* lbzu */
    [36] = {4, PPC_STORE},                          /* stw */
    [37] = {4, PPC_STORE | PPC_UPDATE},             /* stwu */
    [38] = {1, PPC_STORE},                          /* stb */
    [39] = {1, PPC_STORE | PPC_UPDATE},             /* stbu */
    [40] = {2, 0},                                  /* lhz */
    [41] = {2, PPC_UPDATE},                         /* lhzu */
    [42] = {2, PPC_SIGNED},                         /* lha */
    [43] = {2, PPC_SIGNED | PPC_UPDATE},            /* lhau */
    [44] = {2, PPC_STORE},                          /* sth */
    [45] = {2, PPC_STORE | PPC_UPDATE},             /* sthu */
    [48] = {4, PPC_FLOAT},                          /* lfs */
    [49] = {4, PPC_FLOAT | PPC_UPDATE},             /* lfsu */
    [50] = {8, PPC_FLOAT},                          /* lfd */
    [51] = {8, PPC_FLOAT | PPC_UPDATE},             /* lfdu */
    [52] = {4, PPC_FLOAT | PPC_STORE},              /* stfs */
    [53] = {4, PPC_FLOAT | PPC_STORE | PPC_UPDATE}, /* stfsu */
    [54] = {8, PPC_FLOAT | PPC_STORE},              /* stfd */
    [55] = {8, PPC_FLOAT | PPC_STORE | PPC_UPDATE}, /* stfdu */
};

/* The forms whose displacement gives up its low bits, those of `mask`, to the opcode. */
static const struct {
    uint8_t opcode, mask, match;
    struct ppc_access access;
} short_forms[] = {
    {58, 3, 0, {8, 0}},                         /* ld */
    {62, 3, 0, {8, PPC_STORE}},                 /* std */
    {62, 3, 1, {8, PPC_STORE | PPC_UPDATE}},    /* stdu */
    {58, 3, 1, {8, PPC_UPDATE}},                /* ldu */
    {58, 3, 2, {4, PPC_SIGNED}},                /* lwa */
    {61, 15, 1, {16, PPC_FLOAT}},               /* lxv */
    {61, 15, 9, {16, PPC_VECTOR}},              /* lxv */
    {61, 15, 5, {16, PPC_FLOAT | PPC_STORE}},   /* stxv */
    {61, 15, 13, {16, PPC_VECTOR | PPC_STORE}}, /* stxv */
    {57, 3, 0, {16, PPC_FLOAT}},                /* lfdp */
    {57, 3, 2, {8, PPC_VECTOR}},                /* lxsd */
    {57, 3, 3, {4, PPC_VECTOR}},                /* lxssp */
    {61, 3, 0, {16, PPC_FLOAT | PPC_STORE}},    /* stfdp */
    {61, 3, 2, {8, PPC_VECTOR | PPC_STORE}},    /* stxsd */
    {61, 3, 3, {4, PPC_VECTOR | PPC_STORE}},    /* stxssp */
    {56, 15, 0, {16, PPC_OPAQUE}},              /* lq */
    {62, 3, 2, {16, PPC_OPAQUE | PPC_STORE}},   /* stq */
    {6, 15, 0, {32, PPC_FLOAT}},                /* lxvp */
    {6, 15, 1, {32, PPC_FLOAT | PPC_STORE}},    /* stxvp */
};

bool ts_ppc_displaced(struct ppc_decoder *decoder)
{
    unsigned opcode = ppc_field(decoder, 31, 26);
    int64_t offset = ts_sign_extend(decoder->word, 16);
    if (plain_forms[opcode].size)
        return ts_ppc_access(decoder, plain_forms[opcode], TS_NO_REGISTER, offset);
    if (opcode == LMW || opcode == STMW)
        return access_multiple(decoder, opcode == STMW);
    for (size_t i = 0; i < TS_COUNT(short_forms); i++)
        if (short_forms[i].opcode == opcode &&
            (offset & short_forms[i].mask) == short_forms[i].match)
            return ts_ppc_access(decoder, short_forms[i].access, TS_NO_REGISTER,
                                 offset - short_forms[i].match);
    return false;
}

/* By the suffix's primary opcode, the accesses that exist only with a prefix. */
static const struct ppc_access eight_byte_forms[64] = {
    [41] = {4, PPC_SIGNED},              /* plwa */
    [42] = {8, PPC_VECTOR},              /* plxsd */
    [43] = {4, PPC_VECTOR},              /* plxssp */
    [46] = {8, PPC_VECTOR | PPC_STORE},  /* pstxsd */
    [47] = {4, PPC_VECTOR | PPC_STORE},  /* pstxssp */
    [50] = {16, PPC_FLOAT},              /* plxv */
    [51] = {16, PPC_VECTOR},             /* plxv */
    [54] = {16, PPC_FLOAT | PPC_STORE},  /* pstxv */
    [55] = {16, PPC_VECTOR | PPC_STORE}, /* pstxv */
    [56] = {16, PPC_OPAQUE},             /* plq */
    [57] = {8, 0},                       /* pld */
    [58] = {32, PPC_FLOAT},              /* plxvp */
    [60] = {16, PPC_OPAQUE | PPC_STORE}, /* pstq */
    [61] = {8, PPC_STORE},               /* pstd */
    [62] = {32, PPC_FLOAT | PPC_STORE},  /* pstxvp */
};

bool ts_ppc_prefixed(struct ppc_decoder *decoder, uint32_t prefix)
{
    enum { EIGHT_BYTE_ACCESS, EIGHT_BYTE_COMPUTE, MODIFIED_ACCESS, MODIFIED_COMPUTE };
    enum { PADDI = 14, XXSPLTI = 32, XXEVAL = 34, MATRIX = 59, PNOP = 0x07000000 };
    unsigned type = ts_field(prefix, 25, 24), opcode = ppc_field(decoder, 31, 26);
    if (type == MODIFIED_COMPUTE) {
        decoder->out->flags |= prefix == PNOP ? TS_PADDING : 0;
        return prefix == PNOP || (ts_field(prefix, 23, 20) == 9 && opcode == MATRIX);
    }
    if (type == EIGHT_BYTE_COMPUTE)
        return !ts_field(prefix, 23, 16) && opcode >= XXSPLTI && opcode <= XXEVAL;

    bool relative = ts_field(prefix, 20, 20);
    if (ts_field(prefix, 23, 21) || ts_field(prefix, 19, 18) || (relative && ppc_ra(decoder)))
        return false;
    uint64_t offset = (uint64_t)ts_field(prefix, 17, 0) << 16 | ppc_field(decoder, 15, 0);
    struct ts_op where = {.a = (uint8_t)ppc_base(decoder),
                          .b = TS_NO_REGISTER,
                          .flags = relative ? TS_OP_PC_RELATIVE : 0,
                          .immediate = (int64_t)((uint64_t)ts_sign_extend(offset, 34) +
                                                 (relative ? decoder->address : 0))};
    if (type == MODIFIED_ACCESS && opcode == PADDI) {
        ts_emit_add(decoder->out, ppc_rt(decoder), where.a, where.immediate)->flags = where.flags;
        return true;
    }
    struct ppc_access access = (type == MODIFIED_ACCESS ? plain_forms : eight_byte_forms)[opcode];
    return access.size && !(access.flags & PPC_UPDATE) &&
           move_data(decoder, access, ppc_rt(decoder), where);
}
