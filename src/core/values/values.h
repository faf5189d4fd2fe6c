/* Symbolic values: what is known of a register or a stack slot at some point in the code. */
#pragma once

#include "core/values/code.h"

/* A value is a term plus a constant. Values with equal terms differ by their offsets. */
struct ts_value {
    int64_t offset;
    uint32_t term;
    uint32_t bound; /* If not 0, the value is below this. May carry TS_LOOSE_BOUND. */
};

/* The bound comes from a mask or a width, so not every number below it need occur. */
#define TS_LOOSE_BOUND 0x80000000U

enum {
    TS_TERM_CONSTANT,
    TS_TERM_ADDRESS,     /* Also a constant, but one that was worked out from the pc. */
    TS_TERM_PUSHED_LINK, /* The return address that a call pushed. */
    TS_TERM_REGISTER,    /* Plus a register's number: its value where the analysis began. */
    TS_TERM_COMPOUND = TS_TERM_REGISTER + TS_MAX_REGISTERS, /* Plus an index in ts_terms. */
};

/* Terms with this bit are known only by where they were made. */
#define TS_TERM_OPAQUE 0x80000000U
/* With it: the analysis lost track, so the value may well equal one that it knows. */
#define TS_TERM_BLURRED 0x40000000U

/* TS_OP_ADD is base + operand * scale. The others apply to the operand alone: TS_OP_AND, TS_OP_OR
 * and TS_OP_SHIFT_RIGHT by `scale`, TS_OP_EXTEND and TS_OP_LOAD with `size`. */
struct ts_term {
    struct ts_value operand;
    int64_t scale;
    uint32_t base;
    uint8_t kind; /* enum ts_op_kind */
    uint8_t size;
    bool is_signed;
    uint8_t height;
};

/* The compound terms of one analysis, each held once. */
struct ts_terms {
    const struct ts_image *image;
    struct ts_arena *arena;
    TS_LIST(struct ts_term) list;
    struct ts_map index;
    unsigned word_bits;
};

void ts_terms_init(struct ts_terms *terms, const struct ts_image *image, struct ts_arena *arena);

static inline struct ts_value ts_constant(int64_t number)
{
    return (struct ts_value){.offset = number};
}

static inline struct ts_value ts_initial(unsigned reg)
{
    return (struct ts_value){.term = TS_TERM_REGISTER + reg};
}

static inline bool ts_is_constant(struct ts_value value)
{
    return value.term <= TS_TERM_ADDRESS;
}

static inline bool ts_is_initial(struct ts_value value)
{
    return value.term >= TS_TERM_PUSHED_LINK && value.term < TS_TERM_COMPOUND;
}

static inline bool ts_is_blurred(struct ts_value value)
{
    return value.term >= (TS_TERM_OPAQUE | TS_TERM_BLURRED);
}

static inline bool ts_same(struct ts_value a, struct ts_value b)
{
    return a.term == b.term && a.offset == b.offset;
}

/* Why an opaque value was made: each cause has a name for every register at every site. */
enum ts_cause { TS_CAUSE_COMPUTED, TS_CAUSE_CLOBBERED, TS_CAUSE_JOINED, TS_CAUSE_PREDICATED };
enum { TS_REGISTER_BITS = 6, TS_CAUSE_BITS = 2 };

static inline struct ts_value ts_opaque(uint32_t site, enum ts_cause cause, unsigned reg)
{
    uint32_t name =
        ((site << TS_CAUSE_BITS | cause) << TS_REGISTER_BITS) | reg % TS_BIT(TS_REGISTER_BITS);
    return (struct ts_value){.term = TS_TERM_OPAQUE |
                                     (cause == TS_CAUSE_COMPUTED ? 0 : TS_TERM_BLURRED) | name};
}

/* If a value is what a callee left in a register, the site of the call. Otherwise 0. */
static inline uint32_t ts_left_by_call(struct ts_value value)
{
    uint32_t name = value.term % TS_TERM_BLURRED;
    return ts_is_blurred(value) &&
                   (name >> TS_REGISTER_BITS) % TS_BIT(TS_CAUSE_BITS) == TS_CAUSE_CLOBBERED &&
                   name % TS_BIT(TS_REGISTER_BITS) < TS_MAX_REGISTERS
               ? name >> (TS_REGISTER_BITS + TS_CAUSE_BITS)
               : 0;
}

/* NULL for a term that is not compound. */
static inline const struct ts_term *ts_compound(const struct ts_terms *terms, uint32_t term)
{
    return term - TS_TERM_COMPOUND < terms->list.count ? &terms->list.items[term - TS_TERM_COMPOUND]
                                                       : NULL;
}

static inline struct ts_value ts_plus(const struct ts_terms *terms, struct ts_value value,
                                      int64_t number)
{
    if (!number)
        return value;
    uint64_t sum = (uint64_t)value.offset + (uint64_t)number;
    return (struct ts_value){.offset = ts_sign_extend(sum, terms->word_bits), .term = value.term};
}

/* A constant as an address. */
static inline uint64_t ts_address_of(const struct ts_terms *terms, struct ts_value value)
{
    return ts_zero_extend((uint64_t)value.offset, terms->word_bits);
}

/* Each of these gives `otherwise` for a result that is not worth describing. */

/* a + b * scale */
struct ts_value ts_sum(struct ts_terms *terms, struct ts_value a, struct ts_value b, int64_t scale,
                       struct ts_value otherwise);

/* Any other operation, as `term` describes it. A load is from
 * memory as it was where the analysis began. */
struct ts_value ts_apply(struct ts_terms *terms, struct ts_term term, struct ts_value otherwise);

/* What a term that is no sum or load makes of a number. */
uint64_t ts_term_compute(const struct ts_terms *terms, const struct ts_term *term, uint64_t number);
