/* The compact form of a rule, for the fast paths and for firmware's tables. A walk by compact rules
 * follows only sp and one frame register. Each user packs them as it sees fit. */
#pragma once

#include "core/image/rule.h"
#include "core/isa/abi.h"

enum ts_compact_form {
    TS_COMPACT_ROOT,     /* There is no caller. */
    TS_COMPACT_SP,       /* cfa = sp + offset */
    TS_COMPACT_FRAME,    /* cfa = frame + offset: alloca, or a frame pointer */
    TS_COMPACT_AT_SP,    /* cfa = *(sp + offset): a realigned stack */
    TS_COMPACT_AT_FRAME, /* cfa = *(frame + offset): likewise, with alloca */
};

enum ts_compact_where {
    TS_COMPACT_LOST,        /* It cannot be had, or not in a way that this form can say. */
    TS_COMPACT_IN_REGISTER, /* value = register number `at` */
    TS_COMPACT_IN_FRAME,    /* value = *(cfa + at) */
};

/* Where one of the caller's values is. */
struct ts_compact_place {
    uint8_t where; /* enum ts_compact_where */
    int32_t at;
};

/* Offsets are in bytes, and are multiples of the word size. The caller's sp is the CFA. */
struct ts_compact_rule {
    uint8_t form; /* enum ts_compact_form */
    int32_t offset;
    struct ts_compact_place return_address; /* Never lost, but at a root. */
    struct ts_compact_place frame;
};

/* `frame_register` is the one that the walk follows. False for a rule that has no compact form,
 * such as that of a signal frame or of a switch of stacks. */
bool ts_rule_compact(const struct ts_abi *abi, const struct ts_rule *rule, unsigned frame_register,
                     struct ts_compact_rule *out);

/* Where a rule that has a compact form leaves the caller's value of any register. */
struct ts_compact_place ts_compact_place_of(const struct ts_abi *abi, const struct ts_rule *rule,
                                            unsigned reg);

static inline bool ts_compact_uses_frame(enum ts_compact_form form)
{
    return form == TS_COMPACT_FRAME || form == TS_COMPACT_AT_FRAME;
}

static inline bool ts_compact_loads_cfa(enum ts_compact_form form)
{
    return form == TS_COMPACT_AT_SP || form == TS_COMPACT_AT_FRAME;
}

/* Whether the caller's value of `reg` is still in it. */
static inline bool ts_compact_is_kept(struct ts_compact_place place, unsigned reg)
{
    return place.where == TS_COMPACT_IN_REGISTER && place.at == (int32_t)reg;
}
