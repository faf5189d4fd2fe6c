#include "core/functions/pieces.h"

#include "core/image/tables.h"
#include "core/image/vectors.h"

struct listed_piece {
    struct listed_piece *next;
    struct ts_piece *piece;
};

bool ts_extents_open(struct ts_code *code)
{
    const struct ts_image *image = code->image;
    if (code->extents)
        return true;
    if (!ts_tables_open(image, code->cache, code->scratch, &code->tables) ||
        !(code->extents = TS_NEW(code->cache, struct ts_extents, 1)))
        return false;
    if (ts_environment_of(image) == &ts_bare_metal)
        code->extents->vector_table = ts_vector_table(image);
    struct ts_place *roots = code->extents->roots, place;
    roots[0] = image->entry;
    for (unsigned i = 0; i < TS_COUNT(image->initializers); i++)
        if (image->initializers[i] &&
            ts_image_function_pointer(image, image->initializers[i], &place))
            roots[i + 1] = place;
    return true;
}

static struct listed_piece *pieces_in_page(const struct ts_code *code, uint64_t page)
{
    return (struct listed_piece *)ts_map_get(&code->extents->swept, page);
}

struct ts_piece *ts_swept_at(const struct ts_code *code, uint64_t address)
{
    struct listed_piece *listed = pieces_in_page(code, address >> TS_PAGE_BITS);
    while (listed && !ts_range_holds(listed->piece->range, address))
        listed = listed->next;
    return listed ? listed->piece : NULL;
}

struct ts_piece *ts_swept_outermost(const struct ts_code *code, struct ts_range range, bool last)
{
    struct ts_piece *best = NULL;
    uint64_t low = range.start >> TS_PAGE_BITS, high = (range.end - 1) >> TS_PAGE_BITS;
    for (uint64_t i = 0; range.start < range.end && i <= high - low && !best; i++) {
        for (struct listed_piece *listed = pieces_in_page(code, last ? high - i : low + i); listed;
             listed = listed->next) {
            struct ts_piece *piece = listed->piece;
            if (piece->range.end > range.start && piece->range.start < range.end &&
                (!best || (piece->range.start > best->range.start) == last))
                best = piece;
        }
    }
    return best;
}

struct ts_piece *ts_swept_add(struct ts_code *code, struct ts_piece made)
{
    struct ts_piece *piece = ts_arena_take(code->cache, 1, sizeof *piece);
    if (!piece)
        return NULL;
    *piece = made;
    for (uint64_t page = made.range.start >> TS_PAGE_BITS;
         page <= (made.range.end - 1) >> TS_PAGE_BITS; page++) {
        struct listed_piece *listed = ts_arena_take(code->cache, 1, sizeof *listed);
        if (!listed)
            return NULL;
        *listed = (struct listed_piece){pieces_in_page(code, page), piece};
        if (!ts_map_put(&code->extents->swept, code->cache, page, (uintptr_t)listed))
            return NULL;
    }
    return piece;
}
