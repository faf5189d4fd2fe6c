#include "core/values/values.h"

#include "core/isa/operations.h"

enum { MAX_HEIGHT = 8, MAX_BOUND = 1 << 16 };

void ts_terms_init(struct ts_terms *terms, const struct ts_image *image, struct ts_arena *arena)
{
    *terms =
        (struct ts_terms){.image = image, .arena = arena, .word_bits = image->abi->word_size * 8};
}

static unsigned height_of(const struct ts_terms *terms, uint32_t term)
{
    const struct ts_term *compound = ts_compound(terms, term);
    return compound ? compound->height : 0;
}

static struct ts_value intern(struct ts_terms *terms, struct ts_term term, int64_t offset,
                              struct ts_value otherwise)
{
    unsigned base = height_of(terms, term.base), operand = height_of(terms, term.operand.term);
    term.height = (uint8_t)(1 + (base > operand ? base : operand));
    if (term.height > MAX_HEIGHT)
        return otherwise;

    uint64_t words[sizeof term / sizeof(uint64_t)], hash = 0;
    __builtin_memcpy(words, &term, sizeof words);
    for (size_t i = 0; i < TS_COUNT(words); i++)
        hash = ts_hash(hash, words[i]);
    uint32_t number = (uint32_t)ts_map_get(&terms->index, hash);
    if (!number) {
        struct ts_term *added = TS_APPEND(terms->arena, terms->list);
        if (!added)
            return otherwise;
        *added = term;
        number = TS_TERM_COMPOUND + terms->list.count - 1;
        ts_map_put(&terms->index, terms->arena, hash, number);
    } else if (__builtin_memcmp(ts_compound(terms, number), &term, sizeof term) != 0) {
        return otherwise;
    }
    return (struct ts_value){.offset = offset, .term = number};
}

static int64_t times(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static bool is_scaled(const struct ts_terms *terms, struct ts_value value)
{
    const struct ts_term *term = ts_compound(terms, value.term);
    return term && term->kind == TS_OP_ADD && term->base == TS_TERM_CONSTANT;
}

/* Whether adding this constant to `index` may be the start of a table lookup. Firmware lies at
 * addresses that are also ordinary numbers, so there the index has to look like one. */
static bool may_be_table(const struct ts_terms *terms, struct ts_value constant,
                         struct ts_value index)
{
    const struct ts_image *image = terms->image;
    if (constant.term == TS_TERM_ADDRESS)
        return true;
    uint64_t address = ts_address_of(terms, constant);
    const struct ts_segment *segment =
        image->position_independent || !address ? NULL : ts_image_segment(image, address);
    return segment && index.term != ts_initial(image->abi->sp).term &&
           (address >= MAX_BOUND ||
            (segment->executable && (index.bound || is_scaled(terms, index))));
}

struct ts_value ts_sum(struct ts_terms *terms, struct ts_value a, struct ts_value b, int64_t scale,
                       struct ts_value otherwise)
{
    if (scale == 1 && ts_is_constant(b) && (!ts_is_constant(a) || b.term == TS_TERM_ADDRESS)) {
        struct ts_value constant = b;
        b = a;
        a = constant;
    }
    if (ts_is_constant(b))
        return ts_plus(terms, a, times(b.offset, scale));
    if (scale == 1 && ts_is_constant(a) && !may_be_table(terms, a, b))
        return ts_plus(terms, b, a.offset);
    if (scale == -1 && a.term == b.term)
        return ts_plus(terms, ts_constant(a.offset), times(b.offset, -1));

    /* Gather like terms, so that `sub sp, n` and `add sp, n` cancel. */
    const struct ts_term *left = ts_compound(terms, a.term), *right = ts_compound(terms, b.term);
    if (right && right->kind == TS_OP_ADD && right->base == TS_TERM_CONSTANT && !b.bound) {
        a = ts_plus(terms, a, times(b.offset, scale));
        scale = times(scale, right->scale);
        b = right->operand;
    }
    if (left && left->kind == TS_OP_ADD && ts_same(left->operand, b)) {
        a.term = left->base;
        scale = (int64_t)((uint64_t)scale + (uint64_t)left->scale);
    }
    if (!scale)
        return (struct ts_value){.offset = a.offset, .term = a.term};
    if (scale == 1 && a.term >= TS_TERM_OPAQUE && b.term >= TS_TERM_OPAQUE)
        return otherwise;
    struct ts_term sum = {.kind = TS_OP_ADD, .base = a.term, .operand = b, .scale = scale};
    return intern(terms, sum, a.offset, otherwise);
}

uint64_t ts_term_compute(const struct ts_terms *terms, const struct ts_term *term, uint64_t number)
{
    struct ts_op op = {.kind = term->kind == TS_OP_LOAD ? TS_OP_EXTEND : term->kind,
                       .flags = term->is_signed ? TS_OP_SIGNED : 0,
                       .size = term->size,
                       .immediate = term->scale};
    return ts_op_compute(&op, number, 0, terms->word_bits);
}

static struct ts_value loosely_below(struct ts_value value, uint64_t bound)
{
    if (bound && bound <= MAX_BOUND)
        value.bound = (uint32_t)bound | TS_LOOSE_BOUND;
    return value;
}

static struct ts_value mask(struct ts_terms *terms, struct ts_term term, struct ts_value otherwise)
{
    uint64_t bits = ts_zero_extend((uint64_t)term.scale, terms->word_bits);
    uint32_t bound = term.operand.bound & ~TS_LOOSE_BOUND;
    if (!bits)
        return ts_constant(0);
    if (bound && bound - 1 <= bits && !(bits & (bits + 1)))
        return term.operand;
    if (is_scaled(terms, term.operand) && bits >= MAX_BOUND)
        return intern(terms, term, 0, otherwise); /* The second half of `rldic r9, r3, 2, 30`. */
    if (bits >= MAX_BOUND)
        return otherwise;
    unsigned zeros = (unsigned)__builtin_ctzll(bits);
    return ts_sum(terms, ts_constant(0), loosely_below(otherwise, (bits >> zeros) + 1),
                  (int64_t)TS_BIT(zeros), otherwise);
}

static struct ts_value extend(struct ts_terms *terms, struct ts_term term,
                              struct ts_value otherwise)
{
    struct ts_value value = term.operand;
    const struct ts_term *inner = ts_compound(terms, value.term);
    uint32_t bound = value.bound & ~TS_LOOSE_BOUND;
    if (term.size * 8U >= terms->word_bits)
        return value;
    if (inner && inner->kind == TS_OP_LOAD && term.is_signed)
        return intern(terms, term, 0, otherwise);
    if (bound && bound <= TS_BIT(term.size * 8U - term.is_signed) && !ts_is_initial(value))
        return value;
    if (ts_is_initial(value)) {
        /* No longer the register's value, but still the same index. */
        struct ts_value extended = intern(terms, term, 0, otherwise);
        extended.bound = value.bound;
        if (bound || term.size >= 4)
            return extended;
    }
    /* Half a word of something opaque serves only as an index, where the upper half is moot. */
    if (term.size >= 4)
        return inner ? intern(terms, term, 0, otherwise) : value;
    return term.is_signed ? otherwise : loosely_below(otherwise, TS_BIT(term.size * 8U));
}

static struct ts_value load(struct ts_terms *terms, struct ts_term term, struct ts_value otherwise)
{
    uint64_t address = ts_address_of(terms, term.operand), number;
    /* A literal. Anything narrower is data, and would only make a loop over it look straight. */
    if (ts_is_constant(term.operand) && term.size >= sizeof(uint32_t) &&
        ts_image_is_constant(terms->image, address) && !ts_image_import(terms->image, address) &&
        ts_image_read(terms->image, address, term.size, &number))
        return ts_plus(terms, ts_constant(0), (int64_t)ts_term_compute(terms, &term, number));
    term.operand.bound = 0;
    return intern(terms, term, 0, otherwise);
}

struct ts_value ts_apply(struct ts_terms *terms, struct ts_term term, struct ts_value otherwise)
{
    if (term.kind == TS_OP_LOAD)
        return load(terms, term, otherwise);
    if (ts_is_constant(term.operand)) {
        uint64_t number = ts_term_compute(terms, &term, (uint64_t)term.operand.offset);
        uint32_t kind = term.kind == TS_OP_SHIFT_RIGHT ? TS_TERM_CONSTANT : term.operand.term;
        return ts_plus(terms, (struct ts_value){.term = kind}, (int64_t)number);
    }
    if (term.kind == TS_OP_AND)
        return mask(terms, term, otherwise);
    if (term.kind == TS_OP_EXTEND)
        return extend(terms, term, otherwise);
    if (term.kind == TS_OP_OR) /* `orr r3, r3, #1; bx r3` */
        return ts_compound(terms, term.operand.term) && term.scale == TS_MODE_POINTER_BIT
                   ? intern(terms, term, 0, otherwise)
                   : otherwise;
    if (is_scaled(terms, term.operand))
        return intern(terms, term, 0, otherwise); /* `slli a0, a0, 32; srli a0, a0, 30` */
    unsigned bits_left = terms->word_bits - term.scale % terms->word_bits;
    return term.is_signed || bits_left == 64 ? otherwise
                                             : loosely_below(otherwise, TS_BIT(bits_left));
}
