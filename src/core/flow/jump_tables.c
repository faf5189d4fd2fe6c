#include "core/flow/jump_tables.h"

enum { MAX_ENTRIES = 4096, MAX_COMPUTED_ENTRIES = 256 };

/* Whether a term depends on nothing but the image. */
static bool is_closed(const struct ts_terms *terms, uint32_t number)
{
    const struct ts_term *term = ts_compound(terms, number);
    if (!term)
        return number <= TS_TERM_ADDRESS;
    if (term->operand.bound || !is_closed(terms, term->base) ||
        !is_closed(terms, term->operand.term))
        return false;
    /* A word that the loader fills may lead to a table. Any other variable is an index. */
    uint64_t pointer;
    return term->kind != TS_OP_LOAD || !ts_is_constant(term->operand) ||
           (term->size * 8U == terms->word_bits &&
            ts_image_pointer(terms->image, ts_address_of(terms, term->operand), &pointer) &&
            ts_image_segment(terms->image, pointer));
}

/* Whether a term is a loaded word, but for a mode bit. */
static bool is_pointer(const struct ts_terms *terms, const struct ts_term *term)
{
    if (term->kind == TS_OP_OR)
        term = term->operand.offset ? NULL : ts_compound(terms, term->operand.term);
    return term && term->kind == TS_OP_LOAD;
}

bool ts_jump_table_open(const struct ts_terms *terms, struct ts_value destination,
                        struct ts_jump_table *out)
{
    struct ts_value value = destination;
    const struct ts_term *term, *outermost = ts_compound(terms, value.term);
    bool loaded = false;
    if (!outermost || is_closed(terms, value.term))
        return false;
    while ((term = ts_compound(terms, value.term))) {
        bool is_load = term->kind == TS_OP_LOAD;
        if (is_load && ts_is_constant(term->operand))
            break;
        if (loaded ? is_load || value.bound : value.bound && !(value.bound & TS_LOOSE_BOUND))
            break;
        loaded |= is_load;
        if (!is_closed(terms, term->base)) {
            if (term->operand.bound || !is_closed(terms, term->operand.term))
                return false;
            value = (struct ts_value){.term = term->base};
            continue;
        }
        value = term->operand;
        if (loaded && term->kind == TS_OP_ADD && term->scale != 1)
            break;
    }
    uint32_t bound = value.bound & ~TS_LOOSE_BOUND;
    *out = (struct ts_jump_table){
        .terms = terms,
        .destination = destination,
        .index = value,
        .limit = bound ? bound : MAX_ENTRIES,
        .proved = bound && bound == value.bound,
        .of_pointers = !destination.offset && is_pointer(terms, outermost),
    };
    return loaded || (bound && bound <= MAX_COMPUTED_ENTRIES);
}

static bool read_entry(struct ts_jump_table *table, const struct ts_term *load, uint64_t address,
                       uint64_t *out)
{
    const struct ts_image *image = table->terms->image;
    const struct ts_segment *segment = ts_image_segment(image, address);
    if (!is_closed(table->terms, load->operand.term)) {
        table->entry_address = address;
        table->entry_size = load->size;
    }
    if (load->size == image->abi->word_size && segment && segment->writable)
        return ts_image_pointer(image, address, out);
    if (!ts_image_read(image, address, load->size, out))
        return false;
    *out = ts_term_compute(table->terms, load, *out);
    return true;
}

static bool evaluate(struct ts_jump_table *table, struct ts_value value, uint32_t index,
                     uint64_t *out)
{
    const struct ts_terms *terms = table->terms;
    const struct ts_term *term = ts_compound(terms, value.term);
    uint64_t number = 0, base;
    if (value.term == table->index.term) {
        number = index - (uint64_t)table->index.offset;
    } else if (term) {
        if (!evaluate(table, term->operand, index, &number))
            return false;
        if (term->kind == TS_OP_LOAD) {
            if (!read_entry(table, term, number, &number))
                return false;
        } else if (term->kind == TS_OP_ADD) {
            if (!evaluate(table, (struct ts_value){.term = term->base}, index, &base))
                return false;
            number = base + number * (uint64_t)term->scale;
        } else {
            number = ts_term_compute(terms, term, number);
        }
    } else if (!ts_is_constant(value)) {
        return false;
    }
    *out = ts_zero_extend(number + (uint64_t)value.offset, terms->word_bits);
    return true;
}

bool ts_jump_table_entry(struct ts_jump_table *table, uint32_t index, uint64_t *destination)
{
    return evaluate(table, table->destination, index, destination);
}

bool ts_value_slot(const struct ts_terms *terms, struct ts_value value, uint64_t *slot)
{
    const struct ts_term *term = ts_compound(terms, value.term);
    if (!term || term->kind != TS_OP_LOAD || value.offset || !ts_is_constant(term->operand))
        return false;
    *slot = ts_address_of(terms, term->operand);
    return true;
}
